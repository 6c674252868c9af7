import {type Hash, createHash} from 'node:crypto';
import {crc32} from 'node:zlib';
import type {Disk} from './disk.js';
import {buffers, bytesAt, windowBytes} from './kernels.js';

/** A byte range and its digest: a number is a CRC-32, text a SHA-256. */
export type Expectation = {offset: number; length: number; digest: number | string};

/** Hashes a range as others read it. What they skip it reads itself, so the sum is right in any order, and free in a good one. */
export class Checksum {
	readonly algorithm: 'CRC-32' | 'SHA-256';
	private readonly disk: Disk;
	private readonly path: string;
	private readonly end: number;
	private readonly expected: number | string;
	private readonly hash: Hash | undefined;
	private position: number;
	private crc = 0;

	constructor(disk: Disk, path: string, {offset, length, digest}: Expectation) {
		this.disk = disk;
		this.path = path;
		this.position = offset;
		this.end = offset + length;
		this.expected = digest;
		this.hash = typeof digest === 'string' ? createHash('sha256') : undefined;
		this.algorithm = this.hash ? 'SHA-256' : 'CRC-32';
	}

	/** Call before reading at `position`. Overwrites `buffers.scratch`. */
	catchUp(position: number): void {
		while (this.position < Math.min(position, this.end)) {
			const block = bytesAt(buffers.scratch, Math.min(windowBytes, Math.min(position, this.end) - this.position));
			this.disk.read(this.path, block, this.position);
			this.disk.addProgress(block.length);
			this.take(block, this.position);
		}
	}

	/** Call with what was read at `position`. */
	take(data: Uint8Array, position: number): void {
		const end = Math.min(position + data.length, this.end);
		if (end > this.position) {
			const fresh = data.subarray(this.position - position, end - position);
			if (this.hash) {
				this.hash.update(fresh);
			} else {
				this.crc = crc32(fresh, this.crc);
			}

			this.position = end;
		}
	}

	isRight(): boolean {
		this.catchUp(this.end);
		return (this.hash?.digest('hex') ?? this.crc) === this.expected;
	}
}
