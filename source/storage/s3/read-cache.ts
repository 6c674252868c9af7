// One thread's reads from buckets. The bucket thread downloads straight into a ring of shared memory, ahead of need.
import {isMainThread} from 'node:worker_threads';
import {tolerate} from '../../core/tolerate.js';
import type {ExpectedRead} from '../storage.js';
import {call, startCall} from './bridge.js';
import type {BucketObject} from './messages.js';
import {type ByteRange, longestRequest, planRequests, shortestRequest} from './read-plan.js';

type Block = {
	object: BucketObject;
	offset: number;
	data: Uint8Array;
	/** Blocks until the download has ended, and throws if it failed. */
	wait: () => void;
	/** The plan that asked for it, if one did, and its place in that. */
	planned?: {plan: ByteRange[]; index: number};
	/** How many bytes just before it were fetched in one forward run. */
	runBytes: number;
};

const mebibyte = 2 ** 20;
const ringBytesOfAllWorkers = 32 * mebibyte;
const smallestRing = 8 * mebibyte;
const mostBlocks = 1024;
const mostRequestsAhead = 32;
// Reads this long are tensor data. Shorter ones are headers, and start no read-ahead.
const bulkReadBytes = 256 * 1024;
const glanceBytes = 8 * 1024;

export class ReadCache {
	private ring: Uint8Array | undefined;
	private threads = isMainThread ? Infinity : 4;
	/** Oldest first, which is also their order around the ring. */
	private readonly blocks: Block[] = [];
	private plan: ByteRange[] = [];
	/** How many ranges of the plan have been requested, and how many the reader has reached. */
	private requested = 0;
	private reached = 0;
	private readonly plannedObjects = new Map<string, BucketObject | undefined>();

	expect(reads: ExpectedRead[], threads: number): void {
		this.threads = isMainThread ? this.threads : threads;
		this.plan = planRequests(reads, this.memory().length);
		this.requested = 0;
		this.reached = 0;
		this.plannedObjects.clear();
		this.followPlan();
	}

	/** Returns how many bytes it read, which may be fewer than asked for. */
	read(object: BucketObject, target: Uint8Array, position: number): number {
		if (position >= object.size) {
			return 0;
		}

		const block = this.blockAt(object, position) ?? this.fetchMissing(object, position, target.length);
		try {
			block.wait();
		} catch (error) {
			// It stays in the ring, but is never found again.
			block.object = {...object, etag: ''};
			throw error;
		}

		const found = block.data.subarray(position - block.offset, position - block.offset + target.length);
		target.set(found);
		if (block.planned?.plan === this.plan) {
			// A look at the end of a long block is for a zip's directory, well before the reader gets there.
			const isGlance = position - block.offset > Math.max(block.data.length / 2, glanceBytes);
			this.reached = isGlance ? this.reached : Math.max(this.reached, block.planned.index + 1);
			this.followPlan();
		} else if (target.length >= bulkReadBytes && !block.planned) {
			this.followRun(block);
		}

		return found.length;
	}

	private memory(): Uint8Array {
		const bytes = Math.max(smallestRing, Math.floor(ringBytesOfAllWorkers / Math.max(2, this.threads)));
		this.ring ??= new Uint8Array(new SharedArrayBuffer(bytes));
		return this.ring;
	}

	/** Prefers the oldest block. A newer one may be far ahead in the plan, and would skip the ranges between. */
	private blockAt({url, etag}: BucketObject, position: number): Block | undefined {
		return this.blocks.find(({object, offset, data}) =>
			offset <= position && position < offset + data.length && object.url === url && object.etag === etag);
	}

	/** Fetches ahead into two thirds of the ring. The rest keeps recent blocks, which may be read again. */
	private followPlan(): void {
		let bytesAhead = this.plan.slice(this.reached, this.requested).reduce((sum, {length}) => sum + length, 0);
		while (this.requested < this.plan.length && this.requested - this.reached < mostRequestsAhead) {
			const {path, offset, length} = this.plan[this.requested]!;
			bytesAhead += length;
			if (bytesAhead > this.memory().length * 2 / 3) {
				return;
			}

			const object = this.plannedObject(path);
			if (object && offset < object.size) {
				const block = this.cover(object, offset, length);
				if (block.planned?.plan !== this.plan) {
					block.planned = {plan: this.plan, index: this.requested};
				}
			}

			this.requested++;
		}
	}

	private plannedObject(url: string): BucketObject | undefined {
		if (!this.plannedObjects.has(url)) {
			this.plannedObjects.set(url, call('lastSeen', url));
		}

		return this.plannedObjects.get(url);
	}

	/** A block that holds the whole range. An earlier one serves, unless it is about to give way. */
	private cover(object: BucketObject, offset: number, length: number): Block {
		const block = this.blockAt(object, offset);
		const isRecent = block !== undefined && this.blocks.indexOf(block) >= this.blocks.length / 2;
		const isWhole = isRecent && Math.min(offset + length, object.size) <= block.offset + block.data.length;
		return isWhole ? block : this.fetch(object, offset, length);
	}

	/** Reads ahead of an unannounced sequential read, such as a file's hash. The longer it runs, the further ahead. */
	private followRun({object, offset, data, runBytes}: Block): void {
		const start = offset + data.length;
		const end = Math.min(object.size, start + Math.min(runBytes, this.memory().length / 2));
		const step = Math.min(longestRequest, this.memory().length / 8);
		for (let position = start; position < end;) {
			const block = this.blockAt(object, position) ?? this.fetch(object, position, step);
			position = block.offset + block.data.length;
		}
	}

	private fetchMissing(object: BucketObject, position: number, wanted: number): Block {
		// A container's directory is at its end, and is read backwards.
		const offset = Math.min(position, Math.max(0, object.size - shortestRequest));
		const block = this.fetch(object, offset, Math.max(shortestRequest, Math.min(wanted, longestRequest)));
		const isAtEnd = offset === 0 || offset + shortestRequest === object.size;
		if (isAtEnd && wanted < bulkReadBytes) {
			// Whoever reads one rank's header will read the next ranks' too.
			for (const sibling of call('nextRanks', object.url)) {
				this.cover(sibling, offset === 0 ? 0 : Math.max(0, sibling.size - shortestRequest), shortestRequest);
			}
		}

		return block;
	}

	private fetch(object: BucketObject, offset: number, length: number): Block {
		const before = this.blockAt(object, offset - 1);
		const runBytes = before && !before.planned ? before.runBytes + before.data.length : 0;
		const data = this.allocate(Math.min(length, object.size - offset));
		const block = {object, offset, data, runBytes, wait: startCall('readRange', object, offset, data)};
		this.blocks.push(block);
		return block;
	}

	/** The next `length` bytes of the ring. The oldest blocks give way. */
	private allocate(length: number): Uint8Array {
		const ring = this.memory();
		const newest = this.blocks.at(-1)?.data;
		const free = newest ? newest.byteOffset + newest.length : 0;
		const start = free + length <= ring.length ? free : 0;
		const isInTheWay = ({data}: Block): boolean =>
			data.byteOffset < start + length && start < data.byteOffset + data.length;
		const lastInTheWay = this.blocks.findLastIndex(block => isInTheWay(block));
		const count = Math.max(lastInTheWay, this.blocks.length - mostBlocks) + 1;
		for (const block of this.blocks.splice(0, count)) {
			// A running download would overwrite the memory's next contents. Its failure no longer matters.
			tolerate(block.wait);
		}

		return ring.subarray(start, start + length);
	}
}
