// The bucket thread's half of a transaction: the lock, the uploads, the commit, and undoing one that was cut off.
import pMap from 'p-map';
import {FileError, codeOf} from '../../../core/errors.js';
import {plural} from '../../../core/text.js';
import {isWithin} from '../../location.js';
import {heartbeatMilliseconds} from '../../transaction.js';
import type {PendingUpload, PlannedUpload, StartedUpload} from '../messages.js';
import {expireListings} from './listings.js';
import {Lock} from './lock.js';
import {abortUploads, completeUpload, isCompleted} from './multipart.js';
import {concurrency, deleteObject} from './objects.js';
import {Uploads} from './uploads.js';

/** Without a `lock`, the uploads can be handed over, but not committed. */
export type Beginning = {destination: string; lock?: string; planned: PlannedUpload[]; reusesParts?: boolean};

export class BucketTransaction {
	readonly uploads: Uploads;
	private readonly destination: string;
	private readonly lock: Lock | undefined;
	private readonly reusesParts: boolean;
	private heartbeat: NodeJS.Timeout | undefined;
	private phase: 'writing' | 'committing' | 'done' = 'writing';

	constructor({destination, lock, planned, reusesParts = false}: Beginning) {
		this.reusesParts = reusesParts;
		this.destination = destination;
		this.uploads = new Uploads(planned);
		this.lock = lock === undefined ? undefined : new Lock(lock, destination);
	}

	async begin(): Promise<void> {
		const earlier = this.reusesParts ? await this.lock?.takeOver() : undefined;
		if (!earlier) {
			await this.lock?.acquire();
		}

		await this.uploads.start(earlier?.filter(({target}) => isWithin(target, this.destination)));
		await this.lock?.renew(this.uploads.started);
		this.heartbeat = setInterval(() => {
			this.lock?.renew(this.uploads.started).catch((error: unknown) => {
				// After any other failure there are many more chances before the lock is taken for dead.
				if (codeOf(error) === 'destination-locked') {
					this.uploads.cancel(error);
				}
			});
		}, heartbeatMilliseconds);
	}

	async handOver(): Promise<PendingUpload[]> {
		const pending = await this.uploads.finish();
		this.phase = 'done';
		return pending;
	}

	/** Completes the uploads for `targets`, the last of them only after all the others. */
	async commit(targets: string[], adopted: PendingUpload[]): Promise<void> {
		const byTarget = new Map([...adopted, ...await this.uploads.finish()].map(upload => [upload.target, upload]));
		const missing = targets.find(target => !byTarget.has(target));
		if (missing !== undefined) {
			throw new FileError('ENOENT', `Nothing was uploaded for ${missing}.`, {path: missing});
		}

		await this.lock!.renew(this.uploads.started);
		this.phase = 'committing';
		const ordered = targets.map(target => byTarget.get(target)!);
		await completeAll(ordered.slice(0, -1));
		await completeAll(ordered.slice(-1));
		this.phase = 'done';
	}

	async keep(): Promise<void> {
		clearInterval(this.heartbeat);
		this.uploads.cancel(new FileError('ECANCELED', `Writing ${this.destination} was interrupted.`));
		try {
			await this.lock?.renew(this.uploads.started, {isGivenUp: true});
		} finally {
			this.lock?.abandon();
		}
	}

	/** Adopted uploads are left as they are, so that the commit can be tried again. */
	async discard(): Promise<void> {
		clearInterval(this.heartbeat);
		this.uploads.cancel(new FileError('ECANCELED', `Writing ${this.destination} was cancelled.`));
		try {
			if (this.phase !== 'done') {
				await (this.phase === 'committing' ? undo : abortUploads)(this.uploads.started);
			}

			await this.lock?.release();
		} finally {
			this.lock?.abandon();
			expireListings([this.destination]);
		}
	}
}

/** Even after a failure, it settles only when no request is running that could still make an object appear. */
async function completeAll(uploads: PendingUpload[]): Promise<void> {
	const failures: unknown[] = [];
	await pMap(uploads, async upload => {
		if (failures.length === 0) {
			await completeUpload(upload).catch((error: unknown) => failures.push(error));
		}
	}, {concurrency});
	if (failures.length > 0) {
		throw failures[0];
	}
}

/** Deletes the objects that came from these uploads, and returns how many. A result that is whole stays. */
async function undo(uploads: StartedUpload[]): Promise<number> {
	// First, so that a writer which was only suspended can complete no more of them.
	await abortUploads(uploads);
	const states = await pMap(uploads, async upload => isCompleted(upload), {concurrency});
	const completed = states.every(Boolean) ? [] : uploads.filter((_, index) => states[index]);
	await pMap(completed, async ({target}) => deleteObject(target), {concurrency});
	return completed.length;
}

/** Returns what to tell users. */
export async function recover(lockUrl: string, destination: string): Promise<string[]> {
	const lock = new Lock(lockUrl, destination);
	try {
		const uploads = await lock.takeOver();
		if (!uploads) {
			return [];
		}

		// A lock that was copied here with its directory speaks of another destination.
		const removed = await undo(uploads.filter(({target}) => isWithin(target, destination)));
		await lock.release();
		expireListings([destination, lockUrl]);
		const note = `Removed ${plural(removed, 'file')} that an interrupted job had left in ${destination}.`;
		return removed > 0 ? [note] : [];
	} finally {
		lock.abandon();
	}
}
