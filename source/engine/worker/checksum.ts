import {type Hash, createHash} from 'node:crypto';
import {crc32} from 'node:zlib';
import type {Disk} from './disk.js';
import {bytesAt, windowBytes, withBuffer} from './memory.js';

/** A byte range and its digest: a number is a CRC-32, text a SHA-256. */
export type Expectation = {offset: number; length: number; digest: number | string};

/**
Hashes a byte range from the reads that pass through it. It reads any skipped bytes itself, so the result is right
for reads in any order, and costs no extra read when they go from start to end.
*/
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

	/** Hashes all that lies before `position`. Call it before reading there. */
	catchUp(position: number): void {
		const end = Math.min(position, this.end);
		while (this.position < end) {
			const length = Math.min(windowBytes, end - this.position);
			withBuffer(length, buffer => {
				const block = bytesAt(buffer, length);
				this.disk.read(this.path, block, this.position);
				this.update(block, this.position);
			});
			this.disk.addProgress(length);
		}
	}

	/** Call with what was read at `position`. */
	update(data: Uint8Array, position: number): void {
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
