// The uploads of one staging directory, and the few buffers through which all their parts pass.
import {Buffer} from 'node:buffer';
import {createHash, randomUUID} from 'node:crypto';
import {setMaxListeners} from 'node:events';
import pMap from 'p-map';
import {FileError} from '../../../core/errors.js';
import {changedError} from '../../errors.js';
import type {
	BucketObject, FilledPart, PartBuffer, PartTally, PendingUpload, PlannedUpload, StartedUpload,
} from '../messages.js';
import {
	type StoredPart, type UploadPart, abortUploads, copyPart, listParts, startUpload, uploadPart,
} from './multipart.js';
import {concurrency, headObject} from './objects.js';

type StagedFile = PlannedUpload & {
	partSize: number;
	upload?: StartedUpload;
	/** The bytes that have been handed over, whether or not the server has them yet. */
	received: number;
	etags: string[];
	/** The parts that the server has, from this writer or an interrupted one. */
	stored: Map<number, StoredPart>;
	sending: Set<Promise<void>>;
};

const mebibyte = 2 ** 20;
// S3's limits. Small parts keep the most connections busy for a given amount of memory.
const smallestPart = 5 * mebibyte;
const mostParts = 10_000;
const bufferBytes = 40 * mebibyte;
// The server copies without our memory, so the parts can be large.
const smallestCopiedPart = 128 * mebibyte;

/** All parts but the last are of one size, as R2 demands. */
function partSizeOf(size: number, smallest: number): number {
	return Math.max(smallest, Math.ceil(size / mostParts / mebibyte) * mebibyte);
}

export class Uploads {
	readonly files = new Map<string, StagedFile>();
	private readonly buffers: SharedArrayBuffer[];
	private readonly freeBuffers: number[];
	private readonly waiting: Array<() => void> = [];
	private reusedBytes = 0;
	/** The first failure stops every part, and is the reason that every later call gives. */
	private readonly stop = new AbortController();

	constructor(planned: PlannedUpload[]) {
		let largestPart = smallestPart;
		for (const file of planned) {
			const partSize = partSizeOf(file.size, smallestPart);
			largestPart = Math.max(largestPart, partSize);
			this.files.set(file.staged, {
				...file, partSize, received: 0, etags: [], stored: new Map(), sending: new Set(),
			});
		}

		const count = Math.max(1, Math.floor(bufferBytes / largestPart));
		this.buffers = Array.from({length: count}, () => new SharedArrayBuffer(largestPart));
		this.freeBuffers = [...this.buffers.keys()];
		setMaxListeners(0, this.stop.signal);
	}

	get started(): StartedUpload[] {
		return [...this.files.values()].flatMap(file => file.upload ?? []);
	}

	tally(): PartTally {
		const parts = [...this.files.values()].flatMap(file => [...file.stored.values()]);
		return {stored: parts.reduce((sum, {size}) => sum + size, 0), reused: this.reusedBytes};
	}

	/** It reuses `earlier` uploads. Even after a failure, it settles only when `started` is complete. */
	async start(earlier: StartedUpload[] = []): Promise<void> {
		const tag = randomUUID();
		const byTarget = new Map([...this.files.values()].map(file => [file.target, file]));
		await pMap(earlier, async upload => {
			const file = byTarget.get(upload.target);
			const stored = file && await listParts(upload).catch(() => undefined);
			if (stored) {
				Object.assign(file, {upload, stored});
			} else {
				await abortUploads([upload]).catch(this.cancel.bind(this));
			}
		}, {concurrency});
		await pMap([...this.files.values()].filter(file => !file.upload), async file => {
			try {
				file.upload = this.stop.signal.aborted ? undefined : await startUpload(file.target, tag);
			} catch (error) {
				this.cancel(error);
			}
		}, {concurrency});
		this.stop.signal.throwIfAborted();
	}

	/** Waits until a buffer is free, which is what holds the workers back to the speed of the network. */
	async takeBuffer(): Promise<PartBuffer> {
		while (this.freeBuffers.length === 0 && !this.stop.signal.aborted) {
			// eslint-disable-next-line no-await-in-loop -- Another thread may take the buffer first.
			await new Promise<void>(resolve => {
				this.waiting.push(resolve);
			});
		}

		this.stop.signal.throwIfAborted();
		const index = this.freeBuffers.pop()!;
		return {index, memory: this.buffers[index]!};
	}

	/** Returns at once. `settle` tells how it went. */
	sendPart(staged: string, {bufferIndex, number, length, md5}: FilledPart): void {
		const file = this.files.get(staged)!;
		const body = new Uint8Array(this.buffers[bufferIndex]!, 0, length);
		// A part's ETag is its MD5, except under some kinds of encryption. There, every part is sent again.
		const had = file.stored.get(number)?.etag;
		const isThere = had?.replaceAll('"', '') === Buffer.from(md5, 'base64').toString('hex');
		this.reusedBytes += isThere ? length : 0;
		const stored = isThere ? Promise.resolve(had) : uploadPart(this.partOf(file, number), body, md5);
		const sending = stored.then(etag => {
			file.stored.set(number, {etag, size: length});
			file.etags[number - 1] = etag;
			this.freeBuffers.push(bufferIndex);
			this.waiting.shift()?.();
		}).catch((error: unknown) => {
			this.cancel(error);
		}).finally(() => {
			file.sending.delete(sending);
		});
		file.sending.add(sending);
		file.received += length;
	}

	async copy(source: BucketObject, staged: string): Promise<void> {
		const file = this.files.get(staged)!;
		if (source.size !== file.size) {
			throw changedError(source.url);
		}

		const partSize = partSizeOf(file.size, smallestCopiedPart);
		const offsets = Array.from({length: Math.ceil(file.size / partSize)}, (_, index) => index * partSize);
		const copyFrom = async (offset: number, index: number): Promise<string> =>
			copyPart(this.partOf(file, index + 1), source, offset, Math.min(partSize, file.size - offset));
		const before = await headObject(source.url);
		if (before?.etag !== source.etag) {
			throw changedError(source.url);
		}

		file.etags = await pMap(offsets, copyFrom, {concurrency: 4});
		// The time shows a source that was replaced and then put back. Nothing shows until the upload is completed.
		const after = await headObject(source.url);
		if (after?.etag !== before.etag || after.modifiedAt !== before.modifiedAt) {
			throw changedError(source.url);
		}

		file.received = file.size;
	}

	/** Waits for the parts of a file that have been handed over so far. */
	async settle(staged: string): Promise<void> {
		await Promise.all(this.files.get(staged)!.sending);
		this.stop.signal.throwIfAborted();
	}

	async finish(): Promise<PendingUpload[]> {
		return pMap(this.files.values(), async file => {
			await this.settle(file.staged);
			if (file.received !== file.size) {
				const message = `Only ${file.received} of the ${file.size} bytes of ${file.target} were written.`;
				throw new FileError('ECHANGED', message, {path: file.target});
			}

			// An upload needs at least one part.
			if (file.size === 0) {
				const md5 = createHash('md5').digest('base64');
				file.etags = [await uploadPart(this.partOf(file, 1), new Uint8Array(), md5)];
			}

			return {...file.upload!, etags: file.etags};
		}, {concurrency});
	}

	cancel(reason: unknown): void {
		this.stop.abort(reason);
		for (const wake of this.waiting.splice(0)) {
			wake();
		}
	}

	private partOf(file: StagedFile, number: number): UploadPart {
		return {upload: file.upload!, number, signal: this.stop.signal};
	}
}
