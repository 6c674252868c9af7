import type {JobOptions} from '../jobs/command-line.js';
import type {AddedJob, JobRequest} from '../jobs/job.js';
import type {WatchSnapshot} from './snapshot.js';

export type WatcherOptions = JobOptions & {
	/** A run, or a directory of runs. It need not exist yet. */
	directory: string;
	/** In seconds. */
	stallAfter: number;
	verifyAll?: boolean;
	/** Rescans on a timer only, without filesystem events. */
	poll?: boolean;
	keptDir?: string;
	autoExport?: string;
	onOk?: string;
	onAlert?: string;
	metric?: string;
	mode?: 'min' | 'max';
};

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
	rescan: () => void;
	stop: () => void;
};
