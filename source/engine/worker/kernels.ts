import fs from 'node:fs';
import type {FloatDtype} from '../../checkpoint/dtypes.js';

/* eslint max-params: off -- WebAssembly takes only numbers. */

/** The exports of kernels/. Pointers are byte offsets in the memory. */
type Kernels = {
	widen: (dtype: number, from: number, to: number, count: number) => void;
	accumulate: (dtype: number, from: number, sum: number, count: number) => void;
	narrow: (dtype: number, from: number, to: number, count: number, divisor: number) => void;
	promote: (from: number, to: number, count: number) => void;
	demote: (from: number, to: number, count: number) => void;
	accumulateScaled: (from: number, sum: number, count: number, weight: number, isFirst: boolean) => void;
	difference: (a: number, b: number, count: number, results: number) => void;
	peak: (dtype: number, from: number, count: number) => number;
	squares: (dtype: number, from: number, count: number) => number;
	countBytes: (from: number, count: number, mask: number, value: number) => number;
	copyRuns: (from: number, fromStride: number, to: number, toStride: number, count: number, length: number) => void;
};

export const codes = {F32: 0, BF16: 1, F16: 2} as const;

/** A copy or a scan moves this much at a time. Every buffer is this large. */
export const windowBytes = 2 ** 20;

/** Arithmetic works on this many values at a time, so that they fit a buffer as doubles. */
export const windowElements = windowBytes / 8;

const pageBytes = 2 ** 16;
const overrunBytes = 128;
const place = (index: number): number => pageBytes + (index * (windowBytes + pageBytes));

/** All the tensor data that a worker ever holds. */
export const buffers = {
	input: place(0), second: place(1), scratch: place(2), singles: place(3), doubles: place(4), sums: place(5), output: place(6), halves: place(7),
} as const;

const memory = new WebAssembly.Memory({initial: place(Object.keys(buffers).length) / pageBytes});
const module = new WebAssembly.Module(fs.readFileSync(new URL(import.meta.resolve('#kernels'))));

export const kernels = new WebAssembly.Instance(module, {env: {memory}}).exports as Kernels;

export const heap = memory.buffer;

export const bytesAt = (pointer: number, length: number): Uint8Array => new Uint8Array(heap, pointer, length);
export const doublesAt = (pointer: number, count: number): Float64Array => new Float64Array(heap, pointer, count);

/** A reduction runs on past the end of its data, to a whole block of vectors. */
export function zeroAfter(pointer: number, length: number): void {
	bytesAt(pointer + length, overrunBytes).fill(0);
}

export function toSingles(dtype: FloatDtype, from: number, to: number, count: number): void {
	if (dtype === 'F64') {
		kernels.demote(from, to, count);
	} else {
		kernels.widen(codes[dtype], from, to, count);
	}
}

/** Overwrites `buffers.singles`. */
export function toDoubles(dtype: FloatDtype, from: number, to: number, count: number): void {
	if (dtype === 'F64') {
		bytesAt(to, count * 8).set(bytesAt(from, count * 8));
	} else {
		toSingles(dtype, from, buffers.singles, count);
		kernels.promote(buffers.singles, to, count);
	}
}
