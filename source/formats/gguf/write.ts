import {Buffer} from 'node:buffer';
import {type GgmlTypeName, ggmlTypes} from '../../core/ggml-types.js';
import {type Output, type Segment, segmentBytes} from '../../engine/plan.js';
import {type GgufValueType, aligned, magic, valueTypes} from './layout.js';

/** A value of the metadata, with its type, as bytes. llama.cpp refuses a number of the wrong type. */
export type EncodedValue = Uint8Array[];

/** A key whose value is undefined is left out. */
export type GgufMetadata = Record<string, EncodedValue | undefined>;

/** `shape` is in torch's order, and `segments` hold its data. */
export type GgufTensor = {name: string; type: GgmlTypeName; shape: number[]; segments: Segment[]};

const largestJoined = 2 ** 16;

export const bytesOfNumbers = (numbers: ArrayBufferView): Uint8Array =>
	new Uint8Array(numbers.buffer, numbers.byteOffset, numbers.byteLength);

const word = (value: number): Uint8Array => bytesOfNumbers(Uint32Array.of(value));
const longWord = (value: number): Uint8Array => bytesOfNumbers(BigUint64Array.of(BigInt(value)));
const tag = (type: GgufValueType): Uint8Array => word(valueTypes.indexOf(type));
const withLength = (text: string): Uint8Array[] => [longWord(Buffer.byteLength(text)), Buffer.from(text)];

const scalar = <Value>(type: GgufValueType, encode: (value: Value) => Uint8Array[]) =>
	(value: Value | undefined): EncodedValue | undefined =>
		value === undefined ? undefined : [tag(type), ...encode(value)];

export const u32 = scalar('u32', (value: number) => [word(value)]);
export const f32 = scalar('f32', (value: number) => [bytesOfNumbers(Float32Array.of(value))]);
export const bool = scalar('bool', (value: boolean) => [Uint8Array.of(Number(value))]);
export const string = scalar('string', withLength);

const array = (type: GgufValueType, length: number, items: Uint8Array): EncodedValue =>
	[tag('array'), tag(type), longWord(length), items];

export const numbers = (values: Int32Array | Float32Array): EncodedValue =>
	array(values instanceof Int32Array ? 'i32' : 'f32', values.length, bytesOfNumbers(values));

/** It asks for each text twice, so that a vocabulary never has to exist as a list of strings. */
export function strings(length: number, textAt: (index: number) => string): EncodedValue {
	let size = 0;
	for (let index = 0; index < length; index++) {
		size += 8 + Buffer.byteLength(textAt(index));
	}

	// Shared memory reaches the worker that writes it without being copied.
	const items = Buffer.from(new SharedArrayBuffer(size));
	for (let index = 0, at = 0; index < length; index++) {
		const written = items.write(textAt(index), at + 8);
		items.writeUInt32LE(written, at);
		at += 8 + written;
	}

	return array('string', length, items);
}

export function ggufOutput(name: string, metadata: GgufMetadata, tensors: GgufTensor[]): Output {
	const entries = Object.entries(metadata).flatMap(([key, value]) => value ? [[...withLength(key), ...value]] : []);
	const header = [Buffer.from(magic), word(3), longWord(tensors.length), longWord(entries.length), ...entries.flat()];
	const data: Segment[] = [];
	let offset = 0;
	for (const {name, type, shape, segments} of tensors) {
		const lengths = shape.toReversed().map(length => longWord(length));
		header.push(...withLength(name), word(shape.length), ...lengths, word(ggmlTypes[type].code), longWord(offset));
		data.push(...padded(segments));
		offset += aligned(sizeOf(segments));
	}

	return {name, segments: [...padded(segmentsOf(header)), ...data]};
}

/** Joins the small parts. The large ones are the vocabulary, which is not copied. */
function segmentsOf(parts: Uint8Array[]): Segment[] {
	const runs: Uint8Array[][] = [[]];
	for (const part of parts) {
		if (part.length > largestJoined) {
			runs.push([part], []);
		} else {
			runs.at(-1)!.push(part);
		}
	}

	return runs.filter(run => run.length > 0)
		.map(run => ({kind: 'bytes', data: run.length === 1 ? run[0]! : Buffer.concat(run)}));
}

const sizeOf = (segments: Segment[]): number => segments.reduce((sum, segment) => sum + segmentBytes(segment), 0);

function padded(segments: Segment[]): Segment[] {
	const padding = aligned(sizeOf(segments)) - sizeOf(segments);
	return padding === 0 ? segments : [...segments, {kind: 'bytes', data: new Uint8Array(padding)}];
}
