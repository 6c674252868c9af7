import {Buffer} from 'node:buffer';
import {
	type Dtype, dtypes, isDtype, shapeInValues,
} from '../checkpoint/dtypes.js';
import {UserError, corrupt, incomplete} from '../checkpoint/errors.js';
import {
	isCount, limits, requireShape, requireWithin,
} from '../checkpoint/limits.js';
import {bytesOf} from '../checkpoint/pieces.js';
import {formatShape, grouped} from '../text/format.js';
import type {ByteSource} from '../storage/byte-source.js';
import type {CopySegment, MeanSegment, Output} from '../engine/plan.js';
import {asRecord, isRecord, requireShallow} from './json.js';
import {refuseLfsPointer} from './signatures.js';

export type TensorHeader = {name: string; dtype: Dtype; shape: number[]};

export type Safetensors = {
	/** In the order of their data. `offset` counts from the start of the file. */
	entries: Array<TensorHeader & {offset: number}>;
	metadata: Record<string, unknown>;
	/** How long the header says that the file is. */
	size: number;
};

/** Reads the header and proves that its tensors tile the data. The file's length is left to `requireLength`, so that a cut file can still be described. */
export function readSafetensors(source: ByteSource): Safetensors {
	const {path, size} = source;
	refuseLfsPointer(source);
	if (size < 8) {
		throw incomplete(path, `is ${size} bytes, too short for a header. The save was cut short.`);
	}

	const length = Number(source.read(0, 8).readBigUInt64LE());
	requireWithin(path, 'bytes of header', length, limits.headerBytes);
	if (8 + length > size) {
		throw incomplete(path, `is ${grouped(size)} bytes, but its header alone is ${grouped(8 + length)}. The save was cut short.`);
	}

	const {__metadata__: metadata, ...tensors} = parseHeader(source.read(8, length), path);
	const entries = Object.entries(tensors).map(([name, entry]) => readEntry(path, name, entry, 8 + length)).toSorted((a, b) => (a.offset - b.offset) || (bytesOf(a) - bytesOf(b)));
	let end = 8 + length;
	for (const entry of entries) {
		if (entry.offset !== end) {
			throw corrupt(path, `has ${entry.offset > end ? 'a gap' : 'an overlap'} in its data before ${entry.name}.`, entry.name);
		}

		end += bytesOf(entry);
	}

	return {entries, metadata: asRecord(metadata), size: end};
}

export function requireLength({path, size}: {path: string; size: number}, expected: number, authority: string): void {
	const statement = `is ${grouped(size)} bytes, but ${authority} says ${grouped(expected)}.`;
	if (size !== expected) {
		throw size < expected ? incomplete(path, `${statement} The save was cut short.`) : corrupt(path, statement);
	}
}

/** The header that the reference writer would make, and the tensors in the order in which their data must follow. */
export function layOutSafetensors<Entry extends TensorHeader>(tensors: Entry[], metadata?: Record<string, string>): {header: Uint8Array; order: Entry[]} {
	const order = sortedByName(tensors, tensor => tensor.name).toSorted((a, b) => dtypes.indexOf(a.dtype) - dtypes.indexOf(b.dtype));
	const members = metadata ? [`"__metadata__":${JSON.stringify(metadata)}`] : [];
	let end = 0;
	for (const {name, dtype, shape} of order) {
		if (name === '__metadata__' || (dtype === 'F4' && shape.length === 0)) {
			throw new UserError('uncoded', `A safetensors file cannot hold the ${dtype} tensor ${name}.`);
		}

		const start = end;
		end += bytesOf({dtype, shape});
		members.push(`${JSON.stringify(name)}:${JSON.stringify({dtype, shape: shapeInValues(dtype, shape), data_offsets: [start, end]})}`);
	}

	const text = Buffer.from(`{${members.join(',')}}`);
	const header = Buffer.alloc(8 + (Math.ceil(text.length / 8) * 8), ' ');
	header.writeBigUInt64LE(BigInt(header.length - 8));
	header.set(text, 8);
	return {header, order};
}

/** A tensor to be written: its name and shape in the output, and what makes its bytes. */
export type NamedSegment = {name: string; shape: number[]; segment: CopySegment | MeanSegment};

export function safetensorsOutput(name: string, tensors: NamedSegment[], metadata?: Record<string, string>): Output {
	const {header, order} = layOutSafetensors(tensors.map(tensor => ({...tensor, dtype: tensor.segment.dtype})), metadata);
	return {name, segments: [{kind: 'bytes', data: header}, ...order.map(tensor => tensor.segment)]};
}

/** By UTF-8 bytes, as Rust and Python sort. JavaScript's own order differs past U+FFFF. */
export function sortedByName<Item>(items: Item[], nameOf: (item: Item) => string): Item[] {
	return items.map(item => ({item, key: Buffer.from(nameOf(item))})).toSorted((a, b) => Buffer.compare(a.key, b.key)).map(({item}) => item);
}

const utf8 = new TextDecoder('utf-8', {fatal: true});

function parseHeader(bytes: Buffer, path: string): Record<string, unknown> {
	try {
		const header: unknown = JSON.parse(utf8.decode(bytes));
		if (isRecord(header)) {
			return header;
		}
	} catch {
		// The parser's own message would quote the bytes.
	}

	throw corrupt(path, 'does not begin with a safetensors header: what is there is not a JSON object.');
}

function shown(value: unknown, path: string): string {
	requireShallow(value, path);
	return JSON.stringify(value ?? null).slice(0, 100);
}

function readEntry(path: string, name: string, entry: unknown, dataStart: number): TensorHeader & {offset: number} {
	const {dtype, shape: values, data_offsets: offsets} = asRecord(entry);
	if (!isDtype(dtype)) {
		throw corrupt(path, `gives ${name} the unknown dtype ${shown(dtype, path)}.`, name);
	}

	let shape = requireShape(path, name, values);
	if (dtype === 'F4') {
		if (shape.at(-1)! % 2 !== 0) {
			throw corrupt(path, `gives the F4 tensor ${name} rows that do not fill whole bytes.`, name);
		}

		shape = shape.with(-1, shape.at(-1)! / 2);
	}

	const [start, end] = Array.isArray(offsets) && offsets.length === 2 ? offsets as unknown[] : [];
	if (!isCount(start) || !isCount(end) || end - start !== bytesOf({dtype, shape})) {
		throw corrupt(path, `gives ${name} the offsets ${shown(offsets, path)}, which do not fit ${dtype} ${formatShape(shape)}.`, name);
	}

	return {
		name, dtype, shape, offset: dataStart + start,
	};
}
