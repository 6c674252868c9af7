import {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';
import {type Deferred, type Segment, segmentBytes} from '../../../engine/plan.js';
import {overflow, signatures, sizes, zip64Id} from './layout.js';

export type NewEntry = {name: string; content: Segment};

/** `offset` is that of its local header. */
type Entry = {name: Buffer; length: number; offset: number; crc: number};

const alignment = 64;
const zip64Version = 45;
const flags = {hasDescriptor: 0x08, isUtf8: 0x08_00};
const crcOffsets = {descriptor: 4, central: 16};

/**
An uncompressed zip with each entry's data aligned, as torch writes it.
Each CRC comes after its data, so the engine can compute it while writing, and never has to go back.
The engine knows a CRC by a number that is unique within its output; these count up from `firstCrc`.
*/
export function zipSegments(entries: NewEntry[], firstCrc = 0): Segment[] {
	const segments: Segment[] = [];
	const directory: Buffer[] = [];
	const directoryCrcs: Deferred[] = [];
	let offset = 0;
	let directoryLength = 0;
	const add = (segment: Segment): void => {
		segments.push(segment);
		offset += segmentBytes(segment);
	};

	for (const [index, {name, content}] of entries.entries()) {
		const length = segmentBytes(content);
		const knownCrc = content.kind === 'bytes' ? crc32(content.data) : 0;
		const entry = {name: Buffer.from(name), length, offset, crc: knownCrc};
		add({kind: 'bytes', data: localHeader(entry)});
		if (length > 0 && content.kind === 'bytes') {
			add(content);
			add({kind: 'bytes', data: descriptor(entry)});
		} else if (length > 0 && content.kind === 'copy') {
			const crc = firstCrc + index;
			add({...content, crc});
			add({kind: 'bytes', data: descriptor(entry), deferred: [{at: crcOffsets.descriptor, crc}]});
			directoryCrcs.push({at: directoryLength + crcOffsets.central, crc});
		}

		const header = centralHeader(entry);
		directory.push(header);
		directoryLength += header.length;
	}

	const data = Buffer.concat([...directory, endRecords(entries.length, offset, directoryLength)]);
	add({kind: 'bytes', data, deferred: directoryCrcs});
	return segments;
}

type Field = [bytes: 2 | 4 | 8, value: number];

const uint16 = (value: number): Field => [2, value];
const uint32 = (value: number): Field => [4, Math.min(value, overflow)];
const uint64 = (value: number): Field => [8, value];

/** Writes fields end to end. Their names only say what they are. */
function pack(record: Record<string, Field> | Field[]): Buffer {
	const fields = Object.values(record);
	const data = Buffer.alloc(fields.reduce((sum, [bytes]) => sum + bytes, 0));
	let at = 0;
	for (const [bytes, value] of fields) {
		data.writeUIntLE(value, at, Math.min(bytes, 6));
		at += bytes;
	}

	return data;
}

const needsZip64 = ({length, offset}: Entry): boolean => length >= overflow || offset >= overflow;

function zip64Extra(values: number[]): Buffer {
	const fields = values.map(value => uint64(value));
	return pack(values.length === 0 ? [] : [uint16(zip64Id), uint16(values.length * 8), ...fields]);
}

/** The fields that a local header and a central one have in common. */
function commonFields({name, length}: Entry, crc: number, statedLength: number): Record<string, Field> {
	return {
		versionNeeded: uint16(zip64Version),
		flags: uint16(flags.isUtf8 | (length > 0 ? flags.hasDescriptor : 0)),
		compression: uint16(0),
		modifiedAt: uint32(0),
		crc: uint32(crc),
		storedLength: uint32(statedLength),
		length: uint32(statedLength),
		nameLength: uint16(name.length),
	};
}

function localHeader(entry: Entry): Buffer {
	// A zip64 field here, even of zeros, tells a reader that the descriptor's lengths have 8 bytes.
	const extra = zip64Extra(needsZip64(entry) ? [0, 0] : []);
	const unpaddedEnd = entry.offset + sizes.local + entry.name.length + extra.length + 4;
	const padding = (alignment - (unpaddedEnd % alignment)) % alignment;
	// Torch pads with an extra field whose id is `FB`.
	const paddingField = Buffer.concat([Buffer.from('FB'), pack([uint16(padding)]), Buffer.alloc(padding, 'Z')]);
	const header = pack({
		signature: uint32(signatures.local),
		...commonFields(entry, 0, 0),
		extraLength: uint16(extra.length + paddingField.length),
	});
	return Buffer.concat([header, entry.name, extra, paddingField]);
}

function descriptor(entry: Entry): Buffer {
	const length = needsZip64(entry) ? uint64(entry.length) : uint32(entry.length);
	return pack({signature: uint32(signatures.descriptor), crc: uint32(entry.crc), storedLength: length, length});
}

function centralHeader(entry: Entry): Buffer {
	const {name, length, offset, crc} = entry;
	const extra = zip64Extra([length, length, offset].filter(value => value >= overflow));
	const header = pack({
		signature: uint32(signatures.central),
		versionMadeBy: uint16(zip64Version),
		...commonFields(entry, crc, length),
		extraLength: uint16(extra.length),
		commentLength: uint16(0),
		disk: uint16(0),
		internalAttributes: uint16(0),
		externalAttributes: uint32(0),
		headerOffset: uint32(offset),
	});
	return Buffer.concat([header, name, extra]);
}

/** `offset` and `length` are those of the central directory. */
function endRecords(count: number, offset: number, length: number): Buffer {
	const end64 = pack({
		signature: uint32(signatures.end64),
		remainingBytes: uint64(sizes.end64 - 12),
		versionMadeBy: uint16(zip64Version),
		versionNeeded: uint16(zip64Version),
		disks: uint64(0),
		entriesOnDisk: uint64(count),
		entries: uint64(count),
		length: uint64(length),
		offset: uint64(offset),
	});
	const locator = pack({
		signature: uint32(signatures.locator),
		disk: uint32(0),
		end64Offset: uint64(offset + length),
		diskCount: uint32(1),
	});
	const shortCount = uint16(Math.min(count, 0xFF_FF));
	const end = pack({
		signature: uint32(signatures.end),
		disks: uint32(0),
		entriesOnDisk: shortCount,
		entries: shortCount,
		length: uint32(length),
		offset: uint32(offset),
		commentLength: uint16(0),
	});
	return Buffer.concat([end64, locator, end]);
}
