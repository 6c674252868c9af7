import {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';
import {
	type BytesSegment, type CopySegment, type Deferred, type Segment, segmentBytes,
} from '../../engine/plan.js';
import {overflow, signatures, sizes} from './layout.js';

export type NewEntry = {name: string; content: BytesSegment | CopySegment};

const alignment = 64;
const version = 45;
const hasDescriptor = 0x08;
const isUtf8 = 0x08_00;

type Field = [bytes: 2 | 4 | 8, value: number];

/** A stored zip with each entry's data aligned, as torch writes it. CRCs follow their data, so the file can be written and hashed front to back. */
export function zipSegments(entries: NewEntry[]): Segment[] {
	const segments: Segment[] = [];
	const directory: Buffer[] = [];
	const directoryCrcs: Deferred[] = [];
	let offset = 0;
	let directoryLength = 0;
	const add = (segment: Segment): void => {
		segments.push(segment);
		offset += segmentBytes(segment);
	};

	for (const [index, {name: text, content}] of entries.entries()) {
		const name = Buffer.from(text);
		const length = segmentBytes(content);
		const entry = {
			name, length, offset, crc: content.kind === 'bytes' ? crc32(content.data) : 0,
		};
		add({kind: 'bytes', data: localHeader(entry)});
		if (length > 0) {
			const isDeferred = content.kind === 'copy';
			add(isDeferred ? {...content, crc: index} : content);
			add({kind: 'bytes', data: descriptor(entry), deferred: isDeferred ? [{at: 4, crc: index}] : undefined});
			directoryCrcs.push(...(isDeferred ? [{at: directoryLength + 16, crc: index}] : []));
		}

		directory.push(centralHeader(entry));
		directoryLength += directory.at(-1)!.length;
	}

	add({kind: 'bytes', data: Buffer.concat([...directory, endRecords(entries.length, offset, directoryLength)]), deferred: directoryCrcs});
	return segments;
}

type Entry = {name: Buffer; length: number; offset: number; crc: number};

const isLarge = ({length, offset}: Entry): boolean => length >= overflow || offset >= overflow;
const flagsOf = ({length}: Entry): number => isUtf8 | (length > 0 ? hasDescriptor : 0);
const narrow = (value: number): Field => [4, Math.min(value, overflow)];
const zip64Extra = (values: number[]): Buffer => pack(values.length === 0 ? [] : [[2, 1], [2, values.length * 8], ...values.map((value): Field => [8, value])]);

function localHeader(entry: Entry): Buffer {
	// Its presence tells a reader that the descriptor's sizes have 8 bytes.
	const extra = zip64Extra(isLarge(entry) ? [0, 0] : []);
	const unpadded = entry.offset + sizes.local + entry.name.length + extra.length + 4;
	const padding = (alignment - (unpadded % alignment)) % alignment;
	return Buffer.concat([
		pack([[4, signatures.local], [2, version], [2, flagsOf(entry)], [2, 0], [4, 0], [4, 0], [4, 0], [4, 0], [2, entry.name.length], [2, extra.length + 4 + padding]]),
		entry.name,
		extra,
		Buffer.from('FB'),
		pack([[2, padding]]),
		Buffer.alloc(padding, 'Z'),
	]);
}

function descriptor(entry: Entry): Buffer {
	const size: Field = [isLarge(entry) ? 8 : 4, entry.length];
	return pack([[4, signatures.descriptor], [4, entry.crc], size, size]);
}

function centralHeader(entry: Entry): Buffer {
	const {name, length, offset, crc} = entry;
	const extra = zip64Extra([length, length, offset].filter(value => value >= overflow));
	return Buffer.concat([
		pack([[4, signatures.central], [2, version], [2, version], [2, flagsOf(entry)], [2, 0], [4, 0], [4, crc], narrow(length), narrow(length)]),
		pack([[2, name.length], [2, extra.length], [2, 0], [2, 0], [2, 0], [4, 0], narrow(offset)]),
		name,
		extra,
	]);
}

function endRecords(count: number, offset: number, length: number): Buffer {
	const shortCount: Field = [2, Math.min(count, 0xFF_FF)];
	return Buffer.concat([
		pack([[4, signatures.end64], [8, sizes.end64 - 12], [2, version], [2, version], [4, 0], [4, 0], [8, count], [8, count], [8, length], [8, offset]]),
		pack([[4, signatures.locator], [4, 0], [8, offset + length], [4, 1]]),
		pack([[4, signatures.end], [2, 0], [2, 0], shortCount, shortCount, narrow(length), narrow(offset), [2, 0]]),
	]);
}

function pack(fields: Field[]): Buffer {
	const data = Buffer.alloc(fields.reduce((sum, [bytes]) => sum + bytes, 0));
	let at = 0;
	for (const [bytes, value] of fields) {
		data.writeUIntLE(value, at, Math.min(bytes, 6));
		at += bytes;
	}

	return data;
}
