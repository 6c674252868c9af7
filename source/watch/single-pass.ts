// Decides when a watcher that only does what is owed has finished.
import type {Row} from '../runs/rows.js';
import type {JobQueue} from './jobs/queue.js';
import type {WatcherOptions} from './watch.js';
import type {WatchedRun} from './watched-run.js';

export class SinglePass {
	private readonly queue: JobQueue;
	private readonly patience: number;
	/** Since when each job has been waiting, by its id. */
	private waitingSince = new Map<number, number>();

	constructor(queue: JobQueue, {stallAfter}: WatcherOptions) {
		this.queue = queue;
		this.patience = stallAfter * 1000;
	}

	isOver(runs: WatchedRun[], areDutiesIdle: boolean, now: number): boolean {
		this.giveUpOnWaiting(now);
		return areDutiesIdle && this.queue.active.length === 0 && runs.every(run => isSettled(run));
	}

	/** Nobody is there to free the memory or the disk space that a job waits for. */
	private giveUpOnWaiting(now: number): void {
		const waiting = this.queue.active.filter(({state}) => state === 'waiting');
		this.waitingSince = new Map(waiting.map(({id}) => [id, this.waitingSince.get(id) ?? now]));
		for (const {id} of waiting.filter(({id}) => now - this.waitingSince.get(id)! > this.patience)) {
			this.queue.giveUp(id);
		}
	}
}

function isSettled({scannedAt, scanner, snapshot, awaitsLog}: WatchedRun): boolean {
	const isRead = scanner.saves.every(({save, scannedAt, hasCurrentMetadata}) =>
		scannedAt > 0 && (hasCurrentMetadata || !save.fileSummary));
	return scannedAt > 0 && isRead && !awaitsLog && snapshot !== undefined
		&& !snapshot.rows.some(row => isAboutToCount(row));
}

/** A sound save that lacks its trainer's last file counts as being written for a moment longer. */
function isAboutToCount({status, save: {kind, metadata, verdict}}: Row): boolean {
	const isSound = metadata?.format !== undefined && metadata.problem === undefined && !verdict && kind !== 'staging';
	return status === 'queued' || status === 'verifying' || (status === 'writing' && isSound);
}
