// How outputs reach their destination: all of them, or none. local/staging.ts and s3/transaction.ts each begin one.
import {UserError} from '../core/errors.js';
import {hostId, isAlive} from './host/processes.js';

/** A file or directory that has been staged, by its path within the staging directory, and where it belongs. */
export type Placement = {staged: string; target: string};

/** While it lasts, no other ckptop can begin one for the same destination. */
export type Transaction = {
	/** The staging directory. Nothing that is written below it shows at the destination before the commit. */
	path: string;
	/** Puts the staged outputs in place. The last placement appears last. */
	commit: (placements: Placement[]) => Promise<void>;
	/** Ends the transaction, and undoes a commit that did not finish. Call it after a commit too. */
	discard: () => void;
};

/** The process that holds a destination. */
export type LockHolder = {host: string; pid: number};

/** A holder sends a heartbeat at this interval, and counts as dead after `longestSilence` without one. */
export const heartbeatMilliseconds = 10_000;
const longestSilence = 600_000;

/** Not for this process itself. A process on another host can be judged only by its heartbeat. */
export function isHolderAlive({host, pid}: LockHolder, silentMilliseconds: number): boolean {
	return silentMilliseconds <= longestSilence && (host !== hostId() || isAlive(pid));
}

export function lockedError(destination: string, {host, pid}: LockHolder): UserError {
	const holder = `process ${pid}${host === hostId() ? '' : ' on another host'}`;
	const message = `Another ckptop (${holder}) is writing ${destination}. Wait for it, or choose another destination.`;
	return new UserError('destination-locked', message, {path: destination, pid});
}

/** The directory, within a staging directory, in which the outputs are written. */
export const outputDirectory = 'output';

/** How the name of every staging directory begins. */
export const stagingPrefix = '.ckptop-staging-';
