// Parses what precedes the data in a GGUF file. Arrays, such as the vocabulary, are stepped over.
import {Buffer} from 'node:buffer';
import {volume} from '../../core/box.js';
import type {GgufValue} from '../../core/checkpoint.js';
import {UserError, corrupt, incomplete} from '../../core/errors.js';
import {type GgmlTypeName, ggmlBytes, ggmlTypeNames, ggmlTypes} from '../../core/ggml-types.js';
import {limits, requireShape, requireWithin} from '../../core/limits.js';
import {grouped} from '../../core/text.js';
import type {ByteSource} from '../../storage/byte-source.js';
import {refuseLfsPointer} from '../codecs/signatures.js';
import {type GgufValueType, aligned, defaultAlignment, magic, valueTypes} from './layout.js';

/** `shape` is in torch's order, and `offset` counts from the start of the file. */
export type GgufEntry = {name: string; type: GgmlTypeName; shape: number[]; offset: number};

export type GgufHeader = {
	metadata: Map<string, GgufValue>;
	entries: GgufEntry[];
	/** Where the last tensor ends, without its padding and with it. */
	end: number;
	paddedEnd: number;
};

const blockBytes = 2 ** 18;
const mostAxes = 4;
const mostKeys = 2 ** 16;

const scalars: Record<Exclude<GgufValueType, 'string' | 'array'>, [number, (bytes: Buffer) => number | boolean]> = {
	u8: [1, bytes => bytes.readUInt8()],
	i8: [1, bytes => bytes.readInt8()],
	u16: [2, bytes => bytes.readUInt16LE()],
	i16: [2, bytes => bytes.readInt16LE()],
	u32: [4, bytes => bytes.readUInt32LE()],
	i32: [4, bytes => bytes.readInt32LE()],
	f32: [4, bytes => Number(bytes.readFloatLE().toPrecision(7))],
	bool: [1, bytes => bytes[0] !== 0],
	u64: [8, bytes => Number(bytes.readBigUInt64LE())],
	i64: [8, bytes => Number(bytes.readBigInt64LE())],
	f64: [8, bytes => bytes.readDoubleLE()],
};

export function readGgufHeader(source: ByteSource): GgufHeader {
	const {path} = source;
	refuseLfsPointer(source);
	const cursor = new Cursor(source);
	if (cursor.take(4).toString('latin1') !== magic) {
		throw corrupt(path, 'does not begin as a GGUF file does.');
	}

	const version = cursor.number('u32');
	if (version !== 2 && version !== 3) {
		const message = `${path} is GGUF of version ${version}, but ckptop reads only little-endian versions 2 and 3.`;
		throw new UserError('unsupported-version', message, {path, version});
	}

	const tensorCount = cursor.count('tensors', limits.tensors);
	const metadata = new Map<string, GgufValue>();
	for (let left = cursor.count('keys', mostKeys); left > 0; left--) {
		const key = cursor.string();
		if (metadata.has(key)) {
			throw corrupt(path, `has the key ${key} twice.`);
		}

		metadata.set(key, cursor.value());
	}

	const entries = Array.from({length: tensorCount}, () => readEntry(cursor, path));
	return {metadata, ...placeData(entries, {path, headerBytes: cursor.at, alignment: alignmentOf(metadata, path)})};
}

function readEntry(cursor: Cursor, path: string): GgufEntry {
	const name = cursor.string();
	const rank = cursor.number('u32');
	requireWithin(path, `dimensions for ${name}`, rank, mostAxes);
	const shape = requireShape(path, name, Array.from({length: rank}, () => cursor.number('u64')).toReversed());
	const code = cursor.number('u32');
	const type = ggmlTypeNames.find(each => ggmlTypes[each].code === code);
	if (type === undefined) {
		const message = `${path} stores ${name} in the type number ${code}, which ckptop does not know.`;
		throw new UserError('unsupported-version', message, {path, tensor: name});
	}

	if ((shape.at(-1) ?? 1) % ggmlTypes[type].values !== 0) {
		throw corrupt(path, `gives ${name} rows that are not whole blocks of ${type}.`, name);
	}

	return {name, type, shape, offset: cursor.number('u64')};
}

function alignmentOf(metadata: GgufHeader['metadata'], path: string): number {
	const alignment = metadata.get('general.alignment') ?? defaultAlignment;
	if (typeof alignment !== 'number' || alignment < 1 || !Number.isInteger(Math.log2(alignment))) {
		throw corrupt(path, 'has an alignment that is not a power of two.');
	}

	return alignment;
}

/** The tensors must lie in the header's order, with nothing but padding between them. */
function placeData(
	entries: GgufEntry[],
	{path, headerBytes, alignment}: {path: string; headerBytes: number; alignment: number},
): Omit<GgufHeader, 'metadata'> {
	const start = aligned(headerBytes, alignment);
	const names = new Set<string>();
	let end = headerBytes;
	for (const {name, type, shape, offset} of entries) {
		const expected = aligned(end, alignment) - start;
		if (names.has(name)) {
			throw corrupt(path, `has the tensor ${name} twice.`, name);
		}

		if (offset !== expected) {
			throw corrupt(path, `puts ${name} at ${grouped(offset)}, and not at ${grouped(expected)}.`, name);
		}

		names.add(name);
		end = start + offset + ggmlBytes(type, volume(shape));
	}

	const placed = entries.map(entry => ({...entry, offset: start + entry.offset}));
	return {entries: placed, end, paddedEnd: aligned(end, alignment)};
}

class Cursor {
	at = 0;
	private readonly source: ByteSource;
	private block: Buffer = Buffer.alloc(0);
	private blockStart = 0;

	constructor(source: ByteSource) {
		this.source = source;
	}

	take(length: number): Buffer {
		const from = this.at;
		this.skip(length);
		if (this.at > this.blockStart + this.block.length) {
			this.block = this.source.read(from, Math.min(Math.max(length, blockBytes), this.source.size - from));
			this.blockStart = from;
		}

		return this.block.subarray(from - this.blockStart, this.at - this.blockStart);
	}

	number(type: 'u32' | 'u64'): number {
		const [width, read] = scalars[type];
		return read(this.take(width)) as number;
	}

	count(what: string, limit: number): number {
		const count = this.number('u64');
		requireWithin(this.source.path, what, count, limit);
		return count;
	}

	string(): string {
		return this.take(this.count('bytes for a string', limits.headerBytes)).toString();
	}

	value(): GgufValue {
		const type = this.type();
		if (type === 'string' || type === 'array') {
			return type === 'string' ? this.string() : this.array();
		}

		const [width, read] = scalars[type];
		return read(this.take(width));
	}

	private array(): GgufValue {
		const type = this.type();
		const length = this.count('items in an array', limits.headerBytes);
		if (type === 'array') {
			throw corrupt(this.source.path, 'has an array of arrays, which llama.cpp does not read.');
		}

		if (type === 'string') {
			for (let index = 0; index < length; index++) {
				this.skip(this.count('bytes for a string', limits.headerBytes));
			}
		} else {
			this.skip(length * scalars[type][0]);
		}

		return {type, length};
	}

	private type(): GgufValueType {
		const code = this.number('u32');
		const type = valueTypes[code];
		if (type === undefined) {
			throw corrupt(this.source.path, `has metadata of the unknown type ${code}.`);
		}

		return type;
	}

	private skip(length: number): void {
		this.at += length;
		if (this.at > this.source.size) {
			throw incomplete(this.source.path, 'ends inside its GGUF header. It was cut short.');
		}
	}
}
