import {Buffer} from 'node:buffer';
import {corrupt, incomplete} from '../../checkpoint/errors.js';
import {limits, requireWithin} from '../../checkpoint/limits.js';
import {plural} from '../../text/format.js';
import type {ByteSource} from '../../storage/byte-source.js';
import {overflow, signatures, sizes} from './layout.js';

export type ZipEntry = {
	name: string;
	isCompressed: boolean;
	crc: number;
	/** Where its data lies. */
	offset: number;
	length: number;
};

/** Lists a zip's entries, in the order of their data, without reading that. */
export function readZip(source: ByteSource): ZipEntry[] {
	const {count, offset, length} = findDirectory(source);
	requireWithin(source.path, 'zip entries', count, limits.zipEntries);
	requireWithin(source.path, 'bytes of zip directory', length, limits.pickleBytes);
	const directory = source.read(offset, length);
	const entries: ZipEntry[] = [];
	let at = 0;
	while (entries.length < count) {
		if (at + sizes.central > length || directory.readUInt32LE(at) !== signatures.central) {
			throw corrupt(source.path, 'has a damaged zip directory.');
		}

		const nameEnd = at + sizes.central + directory.readUInt16LE(at + 28);
		const extraEnd = nameEnd + directory.readUInt16LE(at + 30);
		const fields = [directory.readUInt32LE(at + 24), directory.readUInt32LE(at + 20), directory.readUInt32LE(at + 42)];
		const [, stored, header] = fields.includes(overflow) ? widened(fields, directory.subarray(nameEnd, extraEnd)) : fields;
		entries.push({
			name: directory.toString('utf8', at + sizes.central, nameEnd), isCompressed: directory.readUInt16LE(at + 10) !== 0, crc: directory.readUInt32LE(at + 16), offset: header!, length: stored!,
		});
		at = extraEnd + directory.readUInt16LE(at + 32);
	}

	entries.sort((a, b) => a.offset - b.offset);
	for (const [index, entry] of entries.entries()) {
		entry.offset = dataOffset(source, entry);
		if (entry.offset + entry.length > (entries[index + 1]?.offset ?? offset)) {
			throw corrupt(source.path, `has a zip entry, ${entry.name}, that runs into the next.`);
		}
	}

	return entries;
}

const endSignature = Buffer.from('PK\u0005\u0006', 'latin1');

function findDirectory(source: ByteSource): {count: number; offset: number; length: number} {
	const end = findEnd(source);
	const locator = end >= sizes.locator ? source.read(end - sizes.locator, sizes.locator) : undefined;
	if (locator?.readUInt32LE(0) !== signatures.locator) {
		const record = source.read(end, sizes.end);
		return {count: record.readUInt16LE(10), length: record.readUInt32LE(12), offset: record.readUInt32LE(16)};
	}

	const record = source.read(Number(locator.readBigUInt64LE(8)), sizes.end64);
	if (record.readUInt32LE(0) !== signatures.end64) {
		throw corrupt(source.path, 'has a damaged zip64 end record.');
	}

	return {count: Number(record.readBigUInt64LE(32)), length: Number(record.readBigUInt64LE(40)), offset: Number(record.readBigUInt64LE(48))};
}

// The end record is last but for a comment, which torch never writes, so a short read nearly always finds it.
function findEnd(source: ByteSource): number {
	for (const reach of [1024, sizes.end + 0xFF_FF]) {
		const from = Math.max(0, source.size - reach);
		const tail = source.read(from, source.size - from);
		const at = tail.lastIndexOf(endSignature);
		if (at === -1 || at + sizes.end > tail.length) {
			continue;
		}

		const excess = tail.length - (at + sizes.end + tail.readUInt16LE(at + 20));
		if (excess === 0) {
			return from + at;
		}

		// A real end record follows its locator or its directory. These four bytes may also be tensor data, in a cut file.
		const isReal = (at >= sizes.locator && tail.readUInt32LE(at - sizes.locator) === signatures.locator) || tail.readUInt32LE(at + 12) + tail.readUInt32LE(at + 16) === from + at;
		if (isReal && excess > 0) {
			throw corrupt(source.path, `has ${plural(excess, 'byte')} after the end of its zip.`);
		}
	}

	throw incomplete(source.path, 'has no zip end record. The save was cut short.');
}

// The zip64 extra field holds only the fields that overflowed, in a fixed order.
function widened(fields: number[], extra: Buffer): number[] {
	for (let at = 0; at + 4 <= extra.length; at += 4 + extra.readUInt16LE(at + 2)) {
		if (extra.readUInt16LE(at) === 1) {
			let next = at - 4;
			return fields.map(field => {
				next += field === overflow ? 8 : 0;
				return field === overflow && next + 8 <= extra.length ? Number(extra.readBigUInt64LE(next)) : field;
			});
		}
	}

	return fields;
}

// The padding that aligns the data is in the local header only.
function dataOffset(source: ByteSource, {name, offset}: ZipEntry): number {
	const header = source.read(offset, sizes.local);
	if (header.readUInt32LE(0) !== signatures.local) {
		throw corrupt(source.path, `has a damaged zip header for ${name}.`);
	}

	return offset + sizes.local + header.readUInt16LE(26) + header.readUInt16LE(28);
}
