import {diffCommand} from '../api/diff.js';
import {exportCommand} from '../api/export.js';
import {type Save, outputName, withoutExtension} from '../runs/save.js';
import {isActionDone, markActionDone} from '../runs/ledger/actions.js';
import {statAsync} from '../storage/async-files.js';
import {join} from '../storage/location.js';
import {jobArguments} from './jobs/arguments.js';
import {resultOf} from './jobs/child.js';
import type {Job} from './jobs/job.js';
import type {JobQueue} from './jobs/queue.js';
import type {WatcherOptions} from './watch.js';

/** `failure` is absent too if the job was cancelled. */
export type ExportOutcome = {destination?: string; failure?: string};

/** What identifies a save's weights in the record of automatic actions. */
export type Signatures = {
	current: string;
	/** Version 0.1 computed another signature, and recorded its actions under that. */
	earlier?: string;
};

/** Exports each save once. It never overwrites, and takes what is already there for its own work only on evidence. */
export class AutoExporter {
	private readonly queue: JobQueue;
	private readonly options: WatcherOptions;

	constructor(queue: JobQueue, options: WatcherOptions) {
		this.queue = queue;
		this.options = options;
	}

	async export(save: Save, signatures: Signatures, directory: string): Promise<ExportOutcome> {
		const destination = join(directory, outputName(save));
		const recorded = await recordedExport(save, signatures, directory);
		if (recorded !== undefined) {
			return {destination: recorded};
		}

		const job = await statAsync(destination) ? undefined : await this.runExport(save, destination);
		if (job?.state === 'cancelled' || (job?.state === 'failed' && !await statAsync(destination))) {
			return {failure: job.error};
		}

		// What was there already may be the work of a second ckptop, or of one whose records were deleted.
		if (job?.state !== 'done') {
			const comparison = await this.compare(save, destination);
			if (comparison.state === 'cancelled') {
				return {};
			}

			if (!showsSameWeights(comparison) && await recordedExport(save, signatures, directory) === undefined) {
				return {failure: `${destination} already exists, and does not hold its weights. It was left as it is.`};
			}
		}

		await markActionDone(save.path, ['export', destination, signatures.current]);
		return {destination};
	}

	private async runExport({name, path}: Save, destination: string): Promise<Job> {
		const values = {...this.options.exportOptions, src: path, dst: destination};
		const argv = jobArguments(exportCommand, values, this.options);
		return this.queue.add({kind: 'export', subject: name, argv, reads: [path], isAutomatic: true}).ended;
	}

	private async compare({name, path}: Save, destination: string): Promise<Job> {
		const argv = jobArguments(diffCommand, {a: path, b: destination}, this.options);
		const subject = `${name} → ${destination}`;
		return this.queue.add({kind: 'diff', subject, argv, reads: [path], isAutomatic: true}).ended;
	}
}

/** Where these weights were exported to, by the state directory. Version 0.1 put no step in the name of `last`. */
async function recordedExport(save: Save, signatures: Signatures, directory: string): Promise<string | undefined> {
	const {current, earlier = current} = signatures;
	const destinations = [outputName(save), withoutExtension(save.name)].map(name => join(directory, name));
	const actions = destinations.flatMap(destination =>
		[current, earlier].map(signature => ({destination, signature})));
	const areDone = await Promise.all(actions.map(async ({destination, signature}) =>
		isActionDone(save.path, ['export', destination, signature])));
	return actions[areDone.indexOf(true)]?.destination;
}

function showsSameWeights(job: Job): boolean {
	const comparison = resultOf(job, diffCommand);
	return comparison !== undefined
		&& comparison.compared > 0
		&& comparison.tensors.every(({equal}) => equal)
		&& comparison.only_in_b.length + comparison.mismatched.length === 0
		// An export leaves out an output layer that is tied to the embeddings.
		&& comparison.only_in_a.every(name => name.endsWith('lm_head.weight'));
}
