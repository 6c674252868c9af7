// The safetensors format: an 8-byte length, a JSON header of that length, and then the tensors' bytes without gaps.
import {Buffer} from 'node:buffer';
import {volume} from '../../core/box.js';
import {getOrInsert} from '../../core/collections.js';
import {type Dtype, dtypes, isDtype, shapeInValues, widthOf} from '../../core/dtypes.js';
import {UserError, corrupt, incomplete} from '../../core/errors.js';
import {isCount, limits, requireShape, requireWithin} from '../../core/limits.js';
import {bytesOf} from '../../core/pieces.js';
import type {CopySegment, Output} from '../../engine/plan.js';
import type {ByteSource} from '../../storage/byte-source.js';
import {formatShape, grouped} from '../../core/text.js';
import {asRecord, isRecord, requireShallow} from './json.js';
import {refuseLfsPointer} from './signatures.js';

export type TensorHeader = {name: string; dtype: Dtype; shape: number[]};

export type Safetensors = {
	/** In the order of their data. `offset` counts from the start of the file. */
	entries: Array<TensorHeader & {offset: number}>;
	/** Valid tensors that torch has no dtype for: 6-bit floats, and 4-bit floats whose rows end in mid-byte. */
	unsupported: string[];
	metadata: Record<string, unknown>;
	/** The length that the file must have, according to its header. */
	size: number;
};

const lengthBytes = 8;
const charactersAtOnce = 2 ** 14;

/**
Reads the header, and checks it as the safetensors library does.
The file's length is left for `requireLength` to check, so that a truncated file can still be described.
*/
export function readSafetensors(source: ByteSource): Safetensors {
	const {path, size} = source;
	refuseLfsPointer(source);
	if (size < lengthBytes) {
		throw incomplete(path, `is ${size} bytes, too short for a header. The save was cut short.`);
	}

	const headerLength = Number(source.read(0, lengthBytes).readBigUInt64LE());
	requireWithin(path, 'bytes of header', headerLength, limits.headerBytes);
	const dataStart = lengthBytes + headerLength;
	if (dataStart > size) {
		const statement = `is ${grouped(size)} bytes, but its header alone is ${grouped(dataStart)}.`;
		throw incomplete(path, `${statement} The save was cut short.`);
	}

	const header = parseHeader(source.read(lengthBytes, headerLength), path);
	const {__metadata__: metadata} = header;
	const inDataOrder = Object.keys(header)
		.filter(name => name !== '__metadata__')
		.map(name => readEntry(path, name, header[name]))
		.toSorted((a, b) => (a.start - b.start) || (a.end - b.end));

	const result: Safetensors = {entries: [], unsupported: [], metadata: readMetadata(metadata, path), size: dataStart};
	// Thousands of experts have one shape, which is then held only once.
	const shapes = new Map<string, number[]>();
	for (const {name, dtype, shape, start, end} of inDataOrder) {
		const offset = dataStart + start;
		if (offset !== result.size) {
			const flaw = offset > result.size ? 'a gap' : 'an overlap';
			throw corrupt(path, `has ${flaw} in its data before ${name}.`, name);
		}

		result.size = dataStart + end;
		if (dtype) {
			result.entries.push({name, dtype, shape: getOrInsert(shapes, shape.join(','), () => shape), offset});
		} else {
			result.unsupported.push(name);
		}
	}

	return result;
}

/** Throws unless the file has the `expected` length. `statedBy` names what gave that length, such as a manifest. */
export function requireLength({path, size}: {path: string; size: number}, expected: number, statedBy: string): void {
	if (size === expected) {
		return;
	}

	const statement = `is ${grouped(size)} bytes, but ${statedBy} says ${grouped(expected)}.`;
	throw size < expected ? incomplete(path, `${statement} The save was cut short.`) : corrupt(path, statement);
}

// With `ignoreBOM` a byte order mark stays in the text and fails to parse, as it does in the library.
const utf8 = new TextDecoder('utf-8', {fatal: true, ignoreBOM: true});

/** What JSON.parse accepts without a trace, and the library's stricter parser rejects. */
const rejectedSpellings: Array<[RegExp, string]> = [
	[/"(?:shape|data_offsets)"\s*:\s*\[[\d\s,]*[-.eE]/, 'a shape or an offset that is not a list of whole numbers'],
	[/"(dtype|shape|data_offsets)"\s*:[^{}]*"\1"\s*:/, 'a tensor with the same field twice'],
	[/"__metadata__"\s*:.*"__metadata__"\s*:\s*[{n]/s, '__metadata__ twice'],
];

const hasLoneSurrogate = (text: string): boolean => /\p{Surrogate}/u.test(text);

function parseHeader(bytes: Buffer, path: string): Record<string, unknown> {
	let text = '';
	let header: unknown;
	try {
		text = utf8.decode(bytes);
		header = JSON.parse(text);
	} catch {
		// The parser's own message would quote binary data, so the error below stands in for it.
	}

	if (!isRecord(header)) {
		throw corrupt(path, 'does not begin with a safetensors header: what is there is not a JSON object.');
	}

	const flaw = rejectedSpellings.find(([pattern]) => pattern.test(text))?.[1];
	if (flaw !== undefined) {
		throw corrupt(path, `has ${flaw} in its header, which the safetensors library rejects.`);
	}

	return header;
}

function readMetadata(value: unknown, path: string): Record<string, unknown> {
	const metadata = value ?? {};
	if (!isRecord(metadata)) {
		throw corrupt(path, 'has a __metadata__ that is not a JSON object, which the safetensors library rejects.');
	}

	for (const [key, text] of Object.entries(metadata)) {
		if (typeof text !== 'string' || hasLoneSurrogate(`${key} ${text}`)) {
			const entry = `${quote(key, path)}: ${quote(text, path)}`;
			throw corrupt(path, `has ${entry} in its __metadata__, where the safetensors library accepts only text.`);
		}
	}

	return metadata;
}

/** A value from the header, short enough for a message. */
function quote(value: unknown, path: string): string {
	requireShallow(value, path);
	return JSON.stringify(value ?? null).slice(0, 100);
}

const subByteBits = new Map<unknown, number>([['F4', 4], ['F6_E2M3', 6], ['F6_E3M2', 6]]);

/** `start` and `end` count from the end of the header. `dtype` is undefined for an unsupported tensor. */
type HeaderEntry = {name: string; dtype: Dtype | undefined; shape: number[]; start: number; end: number};

function readEntry(path: string, name: string, entry: unknown): HeaderEntry {
	if (hasLoneSurrogate(name)) {
		throw corrupt(path, `has the name ${quote(name, path)}, which is not valid Unicode.`);
	}

	const fields = asRecord(entry);
	const {dtype, data_offsets: offsets} = fields;
	const bits = subByteBits.get(dtype) ?? (isDtype(dtype) ? widthOf(dtype) * 8 : undefined);
	if (bits === undefined) {
		throw corrupt(path, `gives ${name} the unknown dtype ${quote(dtype, path)}.`, name);
	}

	const shape = requireShape(path, name, fields['shape']);
	const [start, end] = Array.isArray(offsets) && offsets.length === 2 ? offsets as unknown[] : [];
	if (!isCount(start) || !isCount(end) || end - start !== volume(shape) * bits / 8) {
		const expected = `${String(dtype)} ${formatShape(shape)}`;
		throw corrupt(path, `gives ${name} the offsets ${quote(offsets, path)}, which do not fit ${expected}.`, name);
	}

	// Torch packs two F4 values into one element, so its last axis is half as long.
	if (dtype === 'F4' && shape.at(-1)! % 2 === 0) {
		return {name, dtype, shape: shape.with(-1, shape.at(-1)! / 2), start, end};
	}

	return {name, dtype: bits < 8 ? undefined : dtype as Dtype, shape, start, end};
}

/** The header that the safetensors library would write, and the tensors in the order in which their data follows. */
export function layOutSafetensors<Entry extends TensorHeader>(
	tensors: Entry[],
	metadata?: Record<string, string>,
): {header: Uint8Array; order: Entry[]} {
	const order = sortedByName(tensors, tensor => tensor.name)
		.toSorted((a, b) => dtypes.indexOf(a.dtype) - dtypes.indexOf(b.dtype));
	// The text is turned into bytes a little at a time, since that of a large model is tens of megabytes of strings.
	const chunks = [Buffer.alloc(lengthBytes)];
	let text = metadata ? `{"__metadata__":${JSON.stringify(metadata)}` : '{';
	let separator = metadata ? ',' : '';
	let end = 0;
	for (const {name, dtype, shape} of order) {
		if (name === '__metadata__' || hasLoneSurrogate(name) || (dtype === 'F4' && shape.length === 0)) {
			const message = `A safetensors file cannot hold the ${dtype} tensor ${name}.`;
			throw new UserError('unsupported-tensor', message, {tensor: name});
		}

		const start = end;
		end += bytesOf({dtype, shape});
		const entry = {dtype, shape: shapeInValues(dtype, shape), data_offsets: [start, end]};
		text += `${separator}${JSON.stringify(name)}:${JSON.stringify(entry)}`;
		separator = ',';
		if (text.length > charactersAtOnce) {
			chunks.push(Buffer.from(text));
			text = '';
		}
	}

	chunks.push(Buffer.from(`${text}}`));
	const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
	// Spaces pad the header, so that the data begins at a multiple of 8.
	const header = Buffer.concat([...chunks, Buffer.alloc((8 - (length % 8)) % 8, ' ')]);
	header.writeBigUInt64LE(BigInt(header.length - lengthBytes));
	return {header, order};
}

/** A tensor to be written: its name and shape in the output, and the segment that produces its bytes. */
export type NamedSegment = {name: string; shape: number[]; segment: CopySegment};

export function safetensorsOutput(name: string, tensors: NamedSegment[], metadata?: Record<string, string>): Output {
	const entries = tensors.map(({name, shape, segment}) => ({name, shape, segment, dtype: segment.dtype}));
	const {header, order} = layOutSafetensors(entries, metadata);
	return {name, segments: [{kind: 'bytes', data: header}, ...order.map(tensor => tensor.segment)]};
}

/** Sorts by UTF-8 bytes, as Rust and Python do. JavaScript's own order differs for characters above U+FFFF. */
export function sortedByName<Item>(items: Item[], nameOf: (item: Item) => string): Item[] {
	if (!items.some(item => /[\uD800-\uDFFF]/.test(nameOf(item)))) {
		return items.toSorted((a, b) => nameOf(a) < nameOf(b) ? -1 : Number(nameOf(a) > nameOf(b)));
	}

	return items
		.map(item => ({item, key: Buffer.from(nameOf(item))}))
		.toSorted((a, b) => Buffer.compare(a.key, b.key))
		.map(({item}) => item);
}
