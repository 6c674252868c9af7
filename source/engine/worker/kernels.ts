import type {Dtype} from '../../core/dtypes.js';
import {workerMemory} from './memory.js';
import {kernelBytes} from '#kernel-bytes';

/* eslint max-params: off -- WebAssembly takes only numbers. */

/** The exports of kernels/ that belong to no single operation. Pointers are byte offsets in the memory. */
type SharedKernels = {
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
	copyGrid: (
		from: number, fromRowStride: number, fromStride: number,
		to: number, toRowStride: number, toStride: number,
		rows: number, columns: number, runBytes: number,
	) => void;
	transpose: (
		from: number, fromStride: number, to: number, toStride: number, rows: number, columns: number, width: number,
	) => void;
	fingerprint: (from: number, length: number, state: number) => void;
};

const dtypeCodes: Partial<Record<Dtype, number>> = {F32: 0, BF16: 1, F16: 2};

/** How the kernels name F32, BF16 or F16. */
export const dtypeCodeOf = (dtype: Dtype): number => dtypeCodes[dtype]!;

let instance: WebAssembly.Instance | undefined;

/** They are compiled on first use, since the main thread imports the operations too and never computes. */
export function kernels<Exports = SharedKernels>(): Exports {
	instance ??= new WebAssembly.Instance(new WebAssembly.Module(kernelBytes), {env: {memory: workerMemory()}});
	return instance.exports as Exports;
}
