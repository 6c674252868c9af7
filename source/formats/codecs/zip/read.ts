// Zip libraries inflate and stream. A checkpoint needs the opposite: the byte range of each entry, with none read.
import {Buffer} from 'node:buffer';
import {corrupt, incomplete} from '../../../core/errors.js';
import {limits, requireWithin} from '../../../core/limits.js';
import type {ByteSource} from '../../../storage/byte-source.js';
import {plural} from '../../../core/text.js';
import {overflow, signatures, sizes, zip64Id} from './layout.js';

export type ZipEntry = {
	name: string;
	isCompressed: boolean;
	crc: number;
	/** Where its data lies in the file. */
	offset: number;
	length: number;
};

/** An entry as the central directory lists it, which gives the place of its local header and not of its data. */
type ListedEntry = Omit<ZipEntry, 'offset'> & {headerOffset: number};

type Directory = {count: number; offset: number; length: number};

/** Lists a zip's entries, in the order in which their data lies. */
export function readZip(source: ByteSource): ZipEntry[] {
	const directory = findDirectory(source);
	const listed = readDirectory(source, directory).toSorted((a, b) => a.headerOffset - b.headerOffset);
	source.expect?.(listed.map(entry => entry.headerOffset));
	return listed.map((entry, index) => {
		const {name, isCompressed, crc, length} = entry;
		const offset = dataOffset(source, entry);
		if (offset + length > (listed[index + 1]?.headerOffset ?? directory.offset)) {
			throw corrupt(source.path, `has a zip entry, ${name}, that runs into the next.`);
		}

		return {name, isCompressed, crc, offset, length};
	});
}

function readDirectory(source: ByteSource, {count, offset, length}: Directory): ListedEntry[] {
	requireWithin(source.path, 'zip entries', count, limits.zipEntries);
	requireWithin(source.path, 'bytes of zip directory', length, limits.pickleBytes);
	const data = source.read(offset, length);
	const entries: ListedEntry[] = [];
	let at = 0;
	while (entries.length < count) {
		if (at + sizes.central > length || data.readUInt32LE(at) !== signatures.central) {
			throw corrupt(source.path, 'has a damaged zip directory.');
		}

		const nameEnd = at + sizes.central + data.readUInt16LE(at + 28);
		const extraEnd = nameEnd + data.readUInt16LE(at + 30);
		// The uncompressed length, the stored length and the header's offset.
		const fields = [data.readUInt32LE(at + 24), data.readUInt32LE(at + 20), data.readUInt32LE(at + 42)];
		const [, storedLength, headerOffset] = fields.includes(overflow)
			? withZip64Values(fields, data.subarray(nameEnd, extraEnd))
			: fields;
		entries.push({
			name: data.toString('utf8', at + sizes.central, nameEnd),
			isCompressed: data.readUInt16LE(at + 10) !== 0,
			crc: data.readUInt32LE(at + 16),
			headerOffset: headerOffset!,
			length: storedLength!,
		});
		const commentLength = data.readUInt16LE(at + 32);
		at = extraEnd + commentLength;
	}

	return entries;
}

function findDirectory(source: ByteSource): Directory {
	const end = findEndRecord(source);
	const locator = end >= sizes.locator ? source.read(end - sizes.locator, sizes.locator) : undefined;
	if (locator?.readUInt32LE(0) !== signatures.locator) {
		const record = source.read(end, sizes.end);
		return {count: record.readUInt16LE(10), length: record.readUInt32LE(12), offset: record.readUInt32LE(16)};
	}

	const record = source.read(readUint64(locator, 8), sizes.end64);
	if (record.readUInt32LE(0) !== signatures.end64) {
		throw corrupt(source.path, 'has a damaged zip64 end record.');
	}

	return {count: readUint64(record, 32), length: readUint64(record, 40), offset: readUint64(record, 48)};
}

const readUint64 = (data: Buffer, at: number): number => Number(data.readBigUInt64LE(at));

const endSignature = Buffer.from('PK\u0005\u0006', 'latin1');
const longestComment = 0xFF_FF;

// Only a comment can follow the end record. Torch writes none, so the first, short read nearly always finds it.
function findEndRecord(source: ByteSource): number {
	for (const tailLength of [1024, sizes.end + longestComment]) {
		const tailStart = Math.max(0, source.size - tailLength);
		const tail = source.read(tailStart, source.size - tailStart);
		const at = tail.lastIndexOf(endSignature);
		if (at === -1 || at + sizes.end > tail.length) {
			continue;
		}

		const trailingBytes = tail.length - (at + sizes.end + tail.readUInt16LE(at + 20));
		if (trailingBytes === 0) {
			return tailStart + at;
		}

		// In a truncated file, the signature may just be four bytes of a tensor.
		const followsLocator = at >= sizes.locator && tail.readUInt32LE(at - sizes.locator) === signatures.locator;
		const followsDirectory = tail.readUInt32LE(at + 12) + tail.readUInt32LE(at + 16) === tailStart + at;
		if (trailingBytes > 0 && (followsLocator || followsDirectory)) {
			throw corrupt(source.path, `has ${plural(trailingBytes, 'byte')} after the end of its zip.`);
		}
	}

	throw incomplete(source.path, 'has no zip end record. The save was cut short.');
}

/** Replaces each field that overflowed with its value from the zip64 extra field, which holds only those, in order. */
function withZip64Values(fields: number[], extra: Buffer): number[] {
	for (let at = 0; at + 4 <= extra.length; at += 4 + extra.readUInt16LE(at + 2)) {
		if (extra.readUInt16LE(at) !== zip64Id) {
			continue;
		}

		let next = at + 4;
		return fields.map(field => {
			if (field !== overflow || next + 8 > extra.length) {
				return field;
			}

			next += 8;
			return readUint64(extra, next - 8);
		});
	}

	return fields;
}

// Torch aligns the data with padding that only the local header records.
function dataOffset(source: ByteSource, {name, headerOffset, isCompressed}: ListedEntry): number {
	const header = source.read(headerOffset, sizes.local);
	// No checksum covers the method, so a flipped bit would pass for compression unless its two records were compared.
	if (header.readUInt32LE(0) !== signatures.local || (isCompressed && header.readUInt16LE(8) === 0)) {
		throw corrupt(source.path, `has a damaged zip header for ${name}.`);
	}

	return headerOffset + sizes.local + header.readUInt16LE(26) + header.readUInt16LE(28);
}
