import type {CommandValues} from '../api/define/command-line.js';
import type {exportCommand} from '../api/export.js';
import type {KeptWork} from '../output/kept-work.js';
import type {MetricChoice} from '../runs/ranking.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {type DutyOptions, hasDuties} from './duties/options.js';
import type {JobOptions} from './jobs/arguments.js';
import type {AddedJob, Fate, JobRequest} from './jobs/job.js';
import type {WatchSnapshot} from './snapshot.js';

export type WatcherOptions = JobOptions & MetricChoice & DutyOptions & {
	/** A run, or a directory of runs. It need not exist yet. */
	directory: string;
	/** In seconds. */
	stallAfter: number;
	verifyAll?: boolean;
	/** `structure` reads no tensor data unless a user asks. */
	verify?: 'full' | 'structure';
	/** Rescans on a timer only, without filesystem events. */
	poll?: boolean;
	keptDir?: string;
	/** For each automatic export and average. */
	exportOptions?: Omit<CommandValues<typeof exportCommand>, 'best' | 'latest'>;
	onAlert?: string[];
	/** Jobs may be left running when it stops, and those that others have left are followed. */
	jobsOutlive?: boolean;
};

/** A duty that is not done. `name` and `path` are those of its save, which may have left the run. */
export type OwedSummary = {label: string; name: string; path: string; failure: string | undefined};

/** Downloads cost money, so saves in a bucket get only the structural check, unless an option needs more. */
export function verifiesFully(options: WatcherOptions): boolean {
	const {directory, verify, verifyAll} = options;
	const needsVerdicts = verifyAll === true || hasDuties(options);
	return verify === undefined ? needsVerdicts || !capabilitiesOf(directory).isRemote : verify === 'full';
}

/** All that the app needs of a watcher. The functions are bound, so they can be passed around on their own. */
export type Watch = {
	readonly options: WatcherOptions;
	/** Undefined until the directory has been listed. It returns the same object until something changes. */
	getSnapshot: () => WatchSnapshot | undefined;
	/** Calls `listener` after each new snapshot. Returns the function that unsubscribes. */
	subscribe: (listener: () => void) => () => void;
	/** Verifies a save again, whatever its stored verdict says. */
	verify: (savePath: string) => void;
	addJob: (request: JobRequest) => AddedJob;
	cancelJob: (id: number) => void;
	/** Tries a job again that has failed or was cancelled. False if there is nothing left to try. */
	retryJob: (id: number) => boolean;
	/** What would be left for the next watcher, oldest first. */
	getOwed: () => OwedSummary[];
	rescan: () => void;
	/** Removes what an interrupted conversion has kept. */
	discardKeptWork: (work: KeptWork) => void;
	/** By default, its own jobs are interrupted. Only the first call decides. */
	stop: (fate?: Fate) => void;
};
