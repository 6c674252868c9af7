import type {Child, Outcome} from './outcome.js';
import type {Throughput} from './throughput.js';

export {hasEnded} from '../../runs/ledger/job-records.js';

export type JobRequest = {
	kind: 'verify' | 'export' | 'reshard' | 'average' | 'merge' | 'diff' | 'history'
		| 'pin' | 'unpin' | 'delete' | 'hook';
	/** What it works on, as shown to the user. */
	subject: string;
	/** The ckptop command line, without the program's name. */
	argv: string[];
	/** The paths of the saves that it reads. */
	reads: readonly string[];
	/** The watcher started it, not the user. */
	isAutomatic?: boolean;
	/** The id of the duty that it does, by which a later watcher adopts it. */
	duty?: string;
	/** For a hook, whose `argv` is empty: the user's command, and the file with all that it has printed. */
	shellCommand?: string;
	logFile?: string;
	/** An earlier pane left it running, so nothing here holds it back. */
	isFollowed?: boolean;
	/** Starts work that is no ckptop command of this process. */
	start?: (update: (changes: Partial<Job>) => void) => Work;
};

/** What a job needs of whatever does it. */
export type Work = Pick<Child, 'outcome' | 'cancel'> & Partial<Child>;

/** What becomes of unfinished jobs when the watcher stops. Those that are interrupted keep their work. */
export type Fate = 'cancel' | 'interrupt' | 'leave';

/** A job at one moment. The queue replaces the object whenever the job changes. */
export type Job = Readonly<JobRequest & Outcome & {
	id: number;
	/** A `queued` job is behind another one. A `waiting` job is held back for the `reason`. */
	state: 'queued' | 'waiting' | 'running' | 'paused' | 'cancelling' | 'done' | 'failed' | 'cancelled';
	/** Why it waits, is paused or was cancelled. */
	reason?: string;
	phase?: string;
	throughput?: Throughput;
	/** The end of what a hook has printed. It may hold any characters. */
	output?: string;
}>;

export type AddedJob = {
	id: number;
	/** Resolves to the job's final state, and never rejects. */
	ended: Promise<Job>;
};

export const isWriter = ({kind}: JobRequest): boolean => !['verify', 'diff', 'history', 'hook'].includes(kind);

export const isConversion = (job: JobRequest): boolean =>
	isWriter(job) && !['pin', 'unpin', 'delete'].includes(job.kind);

/** The watcher pins and deletes in an order of its own, which only a watcher can keep. */
export const canOutlive = (job: JobRequest): boolean => job.isAutomatic ? isConversion(job) : isWriter(job);

/** Whether a job that failed with this error code could succeed once memory or disk space is freed. */
export function lacksHeadroom(errorCode: string | undefined): boolean {
	return errorCode === 'not-enough-memory' || errorCode === 'not-enough-disk';
}
