// Checksums of what a worker writes, by which a later run proves that kept output is still what was written.
import {crc32} from 'node:zlib';
import {widthOf} from '../../core/dtypes.js';
import type {FilePosition, WrittenRange} from '../steps.js';
import type {Disk} from './disk.js';
import {bytesAt, windowBytes, withBuffer} from './memory.js';
import {type ScannedValues, fingerprintOf} from './scan.js';

/** Writes that follow each other share a range, which keeps the journal small. */
export class WrittenRanges {
	private readonly ranges: WrittenRange[] = [];
	private ofBytes: WrittenRange | undefined;
	private ofValues: WrittenRange | undefined;

	/** For headers and scales, which are small, and may lie outside the memory that the kernels see. */
	addBytes(to: FilePosition, data: Uint8Array): void {
		if (data.length > 0) {
			this.ofBytes = endsAt(this.ofBytes, to) ? this.ofBytes! : this.begin(to);
			this.ofBytes.checksum = crc32(data, this.ofBytes.checksum);
			this.ofBytes.length += data.length;
		}
	}

	/** It may grow the memory, and writes zeros after the values. */
	addValues(to: FilePosition, values: ScannedValues): void {
		const length = values.count * widthOf(values.dtype);
		if (length > 0) {
			const last = this.ofValues;
			const follows = endsAt(last, to) && last!.length % last!.blockBytes! === 0 && length <= last!.blockBytes!;
			this.ofValues = follows ? last! : this.begin(to, length);
			this.ofValues.checksum = fingerprintOf(values, this.ofValues.checksum);
			this.ofValues.length += length;
		}
	}

	/** Returns the ranges since the last call. */
	take(): WrittenRange[] {
		this.ofBytes = undefined;
		this.ofValues = undefined;
		return this.ranges.splice(0);
	}

	private begin({path, at}: FilePosition, blockBytes?: number): WrittenRange {
		const range: WrittenRange = {kind: 'written', path, at, length: 0, blockBytes, checksum: 0};
		this.ranges.push(range);
		return range;
	}
}

const endsAt = (range: WrittenRange | undefined, {path, at}: FilePosition): boolean =>
	range?.path === path && range.at + range.length === at;

export function isAsWritten({path, at, length, blockBytes, checksum}: WrittenRange, disk: Disk): boolean {
	const stride = blockBytes ?? windowBytes;
	let found = 0;
	withBuffer(stride, pointer => {
		for (let done = 0; done < length; done += stride) {
			const count = Math.min(stride, length - done);
			disk.read(path, bytesAt(pointer, count), at + done);
			disk.addProgress(count);
			found = blockBytes === undefined
				? crc32(bytesAt(pointer, count), found)
				: fingerprintOf({dtype: 'U8', pointer, count}, found);
		}
	});
	return found === checksum;
}
