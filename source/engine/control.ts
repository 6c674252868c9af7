import {UserError} from '../core/errors.js';

export type Progress = {
	/** What is being done, such as `export` or `confirm tie`. Each phase counts from 0. */
	phase: string;
	/** Bytes. */
	done: number;
	total: number;
};

/** How a caller limits, pauses and cancels long work, and follows its progress. */
export type Control = {
	jobs: number;
	/** Bytes read per second, over all workers. */
	maxRate?: number;
	signal?: AbortSignal;
	onProgress?: (progress: Progress) => void;
	/** Polled. While it answers true, the workers wait with their files closed. */
	isPaused?: () => boolean;
};

/** The signal that ended a command, if one did. */
export function signalThatEnded(abort: AbortSignal | undefined): unknown {
	return abort?.reason instanceof UserError ? abort.reason.fields['signal'] : undefined;
}

/** SIGTERM and SIGHUP come from a scheduler, a shutdown or a lost terminal. Anything else is someone cancelling. */
export function isInterrupted(abort: AbortSignal | undefined): boolean {
	const signal = signalThatEnded(abort);
	return signal === 'SIGTERM' || signal === 'SIGHUP';
}
