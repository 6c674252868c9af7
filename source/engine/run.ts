import {Buffer} from 'node:buffer';
import {DamageError, FileError, type Problem} from '../core/errors.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {makeDirectory, requireUnchanged, statOf, syncAll, writeFile} from '../storage/files.js';
import * as path from '../storage/location.js';
import type {Control, Progress} from './control.js';
import {Flusher} from './flusher.js';
import {type Journal, isForJournal} from './journal.js';
import {type Output, type Plan, deferredIn, isManifest, outputBytes, planBytes} from './plan.js';
import {runTasks} from './pool.js';
import {remainingTasks} from './remaining-steps.js';
import {schedule} from './schedule.js';
import {type ReadPlan, withStatistics} from './statistics.js';
import {type WorkerFinding, counter} from './steps.js';

export type RunPlanOptions = {
	/** The name of the work, for progress. */
	phase: string;
	/** Where the outputs go. */
	directory?: string;
	/** Outputs whose SHA-256 is wanted. */
	hashed?: Set<string>;
	/** What it holds is not done again, but its findings are heard again. It gets the steps of this run too. */
	journal?: Journal;
	onFinding?: (finding: WorkerFinding) => void;
	/** Without this, the first problem ends the run. */
	onProblem?: (problem: Problem) => void;
};

type WriteOptions = RunPlanOptions & {directory: string};

// Stays well inside a limit of 256 descriptors, however many inputs and workers there are.
const openFilesInAll = 96;

/** Writes a plan's outputs into `directory` and puts them on the disk. */
export async function writePlan(plan: Plan, control: Control, options: WriteOptions): Promise<void> {
	const outputs = plan.outputs.filter(output => !isManifest(output));
	const digests = await writeOutputs({...plan, outputs}, control, {...options, hashed: hashedOutputs(plan)});
	await writeManifests(plan, options.directory, digests);
	// While this process was suspended, another may have taken its staging directory for abandoned and cleared it.
	for (const output of plan.outputs) {
		const file = path.join(options.directory, output.name);
		if (statOf(file)?.size !== outputBytes(output)) {
			throw new FileError('ECHANGED', `${file} was changed or removed while it was being written.`, {path: file});
		}
	}
}

/** The outputs whose SHA-256 a manifest records. */
export function hashedOutputs(plan: Plan): Set<string> {
	const deferred = plan.outputs.flatMap(output => deferredIn(output));
	return new Set(deferred.filter(value => 'sha256' in value).map(value => value.sha256));
}

/** Writes outputs that are not manifests, and returns the SHA-256 of those in `options.hashed`. */
export async function writeOutputs(plan: Plan, control: Control, options: WriteOptions): Promise<Map<string, string>> {
	const files = plan.outputs.map(output => path.join(options.directory, output.name));
	for (const {name} of plan.outputs.filter(output => !options.journal?.begun.has(output.name))) {
		const file = path.join(options.directory, name);
		makeDirectory(path.dirname(file));
		writeFile(file, new Uint8Array());
	}

	const digests = new Map<string, string>();
	await runPlan(plan, control, {
		...options,
		onFinding(finding) {
			if (finding.kind === 'sha256') {
				digests.set(finding.name, finding.digest);
			}

			options.onFinding?.(finding);
		},
	});
	await syncAll(files);
	return digests;
}

/** The last step: writes the manifests with the other outputs' digests in them, and syncs every directory. */
export async function writeManifests(plan: Plan, directory: string, digests: Map<string, string>): Promise<void> {
	const unsynced = new Set<string>();
	for (const output of plan.outputs) {
		const file = path.join(directory, output.name);
		if (isManifest(output)) {
			makeDirectory(path.dirname(file));
			writeFile(file, withDigests(output, digests));
			unsynced.add(file);
		}

		for (let parent = path.dirname(file); parent.length >= directory.length; parent = path.dirname(parent)) {
			unsynced.add(parent);
		}
	}

	await syncAll([...unsynced]);
}

/** Does a plan's reading and writing on the workers. It fails if an input has changed since it was opened. */
export async function runPlan(plan: Plan, control: Control, options: RunPlanOptions): Promise<void> {
	const {phase, directory = '', hashed = new Set(), journal, onFinding, onProblem} = options;
	const measured = await withStatistics(plan, measuringWith(control, journal));
	journal?.nextStage();
	const {tasks, bytes, files} = schedule(measured, directory, hashed, control.jobs);
	// A part of a split plan may have waited in Slurm's queue for hours.
	requireUnchanged(plan.share ? files : []);
	const counters = newCounters();
	const failure = new AbortController();
	const flusher = new Flusher(counters, journal, error => {
		failure.abort(error);
	});
	const signal = control.signal ? AbortSignal.any([control.signal, failure.signal]) : failure.signal;

	const report = reporterOf(counters, control, {phase, total: bytes});
	const handleFinding = (finding: WorkerFinding): void => {
		if (isForJournal(finding)) {
			return;
		}

		if (finding.kind !== 'problem') {
			onFinding?.(finding);
		} else if (onProblem) {
			onProblem(finding.problem);
		} else {
			throw new DamageError(finding.problem);
		}
	};

	const wantsWrittenRanges = journal !== undefined;
	const openFiles = Math.max(2, Math.floor(openFilesInAll / control.jobs));
	for (const finding of journal?.findings ?? []) {
		handleFinding(finding);
	}

	const skip = (spared: number): void => {
		Atomics.add(counters, counter.progress, BigInt(spared));
	};

	// A run that continues would seem to leap from 0, at a speed that it does not have.
	if (journal?.isEmpty !== false) {
		report();
	}

	const timers = [setInterval(report, 100), setInterval(flusher.poll.bind(flusher), 10)];
	try {
		await runTasks(journal ? remainingTasks(tasks, journal, skip) : tasks, {
			signal,
			usesBuckets: [{path: directory}, ...files].some(each => capabilitiesOf(each.path).isRemote),
			setup: {counters, maxRate: control.maxRate, openFiles, workers: control.jobs, wantsWrittenRanges},
			onBatch(steps) {
				const release = flusher.track(steps);
				return findings => {
					release();
					for (const finding of findings) {
						handleFinding(finding);
					}

					journal?.add(steps, findings);
					flusher.poll();
				};
			},
		});
	} catch (error) {
		// A wrong checksum in a file that is being rewritten, or rotated away, is not damage.
		requireUnchanged(signal.aborted ? [] : files);
		throw error;
	} finally {
		for (const timer of timers) {
			clearInterval(timer);
		}

		await flusher.settle();
	}

	signal.throwIfAborted();
	requireUnchanged(files);
	const kept = plan.outputs.length > 0 ? journal?.keptBytes ?? 0 : 0;
	const written = Number(Atomics.load(counters, counter.written)) + kept;
	if (written !== planBytes(plan)) {
		throw new Error(`The plan holds ${planBytes(plan)} bytes, but ${written} were written.`);
	}

	control.onProgress?.({phase, done: bytes, total: bytes});
}

export const newCounters = (): BigInt64Array =>
	new BigInt64Array(new SharedArrayBuffer(8 * Object.keys(counter).length));

/** Returns what tells the workers whether to pause, and the caller how far they are. */
export function reporterOf(counters: BigInt64Array, control: Control, {phase, total}: Omit<Progress, 'done'>) {
	return (): void => {
		Atomics.store(counters, counter.paused, control.isPaused?.() ? 1n : 0n);
		control.onProgress?.({phase, done: Math.min(total, Number(Atomics.load(counters, counter.progress))), total});
	};
}

/** How the measuring stage reads. */
export const measuringWith = (control: Control, journal?: Journal): ReadPlan => async (plan, onFinding) =>
	runPlan(plan, control, {phase: 'measure', journal, onFinding});

function withDigests(output: Output, digests: Map<string, string>): Buffer {
	return Buffer.concat(output.segments.map(segment => {
		if (segment.kind !== 'bytes') {
			throw new Error(`${output.name} holds both hashes and tensors.`);
		}

		const data = Buffer.from(segment.data);
		for (const value of segment.deferred ?? []) {
			const digest = 'sha256' in value ? digests.get(value.sha256) : undefined;
			if (digest === undefined) {
				throw new Error(`A hash that ${output.name} needs was not taken.`);
			}

			data.write(digest, value.at, 'latin1');
		}

		return data;
	}));
}
