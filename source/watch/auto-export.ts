import {diffCommand} from '../api/diff.js';
import {exportCommand} from '../api/export.js';
import type {Duties, Duty} from '../runs/ledger/duties.js';
import {type Save, outputName} from '../runs/save.js';
import {statAsync} from '../storage/async-files.js';
import {join} from '../storage/location.js';
import {jobArguments} from './jobs/arguments.js';
import {resultOf} from './jobs/child.js';
import type {Job} from './jobs/job.js';
import type {JobQueue} from './jobs/queue.js';
import type {WatcherOptions} from './watch.js';

/** `failure` is absent too if the job was cancelled. */
export type ExportOutcome = {destination?: string; failure?: string};

/** Exports each save once. It never overwrites, and takes what is already there for its own work only on evidence. */
export class AutoExporter {
	private readonly queue: JobQueue;
	private readonly options: WatcherOptions;

	constructor(queue: JobQueue, options: WatcherOptions) {
		this.queue = queue;
		this.options = options;
	}

	async export(save: Save, duties: Duties, directory: string): Promise<ExportOutcome> {
		const destination = join(directory, outputName(save));
		const duty: Duty = {kind: 'export', target: directory};
		const recorded = await duties.outcomeOf(duty);
		if (recorded) {
			return recorded;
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

			if (!showsSameWeights(comparison) && !await duties.outcomeOf(duty)) {
				return {failure: `${destination} already exists, and does not hold its weights. It was left as it is.`};
			}
		}

		// With no usable state directory, a later watcher finds the export by comparing.
		await duties.record(duty, {destination}).catch(() => false);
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

function showsSameWeights(job: Job): boolean {
	const comparison = resultOf(job, diffCommand);
	return comparison !== undefined
		&& comparison.compared > 0
		&& comparison.tensors.every(({equal}) => equal)
		&& comparison.only_in_b.length + comparison.mismatched.length === 0
		// An export leaves out an output layer that is tied to the embeddings.
		&& comparison.only_in_a.every(name => name.endsWith('lm_head.weight'));
}
