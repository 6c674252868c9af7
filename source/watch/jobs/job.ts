import type {Outcome} from './child.js';
import type {Throughput} from './throughput.js';

export type JobRequest = {
	kind: 'verify' | 'export' | 'reshard' | 'average' | 'diff' | 'history' | 'pin' | 'unpin' | 'delete';
	/** What it works on, as shown to the user. */
	subject: string;
	/** The ckptop command line, without the program's name. */
	argv: string[];
	/** The paths of the saves that it reads. */
	reads: readonly string[];
	/** The watcher started it, not the user. */
	isAutomatic?: boolean;
};

/** A job at one moment. The queue replaces the object whenever the job changes. */
export type Job = Readonly<JobRequest & Outcome & {
	id: number;
	/** A `queued` job is behind another one. A `waiting` job is held back for the `reason`. */
	state: 'queued' | 'waiting' | 'running' | 'paused' | 'cancelling' | 'done' | 'failed' | 'cancelled';
	/** Why it waits, is paused or was cancelled. */
	reason?: string;
	phase?: string;
	throughput?: Throughput;
}>;

export type AddedJob = {
	id: number;
	/** Resolves to the job's final state, and never rejects. */
	ended: Promise<Job>;
};

export const hasEnded = ({state}: Job): boolean => state === 'done' || state === 'failed' || state === 'cancelled';

export const isWriter = ({kind}: JobRequest): boolean => kind !== 'verify' && kind !== 'diff' && kind !== 'history';

/** Whether a job that failed with this error code could succeed once memory or disk space is freed. */
export function lacksHeadroom(errorCode: string | undefined): boolean {
	return errorCode === 'not-enough-memory' || errorCode === 'not-enough-disk';
}
