import {kernels} from './kernels.js';
import {bytesAt} from './memory.js';

/** An axis of a copy, with the step in bytes on each side. */
export type Axis = {length: number; stride: number; targetStride: number};

/** A copy as runs of `runBytes` that are unbroken on both sides, one for each index of `axes`. */
export type StridedCopy = {axes: Axis[]; runBytes: number};

/** Describes a copy of `width`-byte elements by as few axes as possible, the one of the widest source stride first. */
export function stridedCopy(size: number[], strides: number[], targetStrides: number[], width: number): StridedCopy {
	const axes = size
		.map((length, axis) => ({length, stride: strides[axis]!, targetStride: targetStrides[axis]!}))
		.filter(axis => axis.length > 1);
	let runBytes = width;
	while (axes.at(-1)?.stride === runBytes && axes.at(-1)?.targetStride === runBytes) {
		runBytes *= axes.pop()!.length;
	}

	return {axes: axes.toSorted((a, b) => b.stride - a.stride), runBytes};
}

const single: Axis = {length: 1, stride: 0, targetStride: 0};

// Shorter than this, an axis does not fill a vector of the transposing kernel.
const leastTransposedLength = 8;

/** Copies within the worker's memory. A kernel does two of the axes, and the others are looped over. */
export function copyInMemory({axes, runBytes}: StridedCopy, from: number, to: number): void {
	if (axes.length === 0) {
		bytesAt(to, runBytes).set(bytesAt(from, runBytes));
		return;
	}

	const long = axes.filter(axis => axis.length >= leastTransposedLength);
	const rows = long.find(axis => axis.targetStride === runBytes);
	const columns = long.find(axis => axis.stride === runBytes);
	if (rows && columns && (runBytes === 2 || runBytes === 4)) {
		repeat(axes.filter(axis => axis !== rows && axis !== columns), from, to, (source, target) => {
			const {transpose} = kernels();
			transpose(source, rows.stride, target, columns.targetStride, rows.length, columns.length, runBytes);
		});
		return;
	}

	const longest = new Set(axes.toSorted((a, b) => b.length - a.length).slice(0, 2));
	const [inner = single, outer = single] = axes.filter(axis => longest.has(axis)).toReversed();
	const strides = [outer.stride, inner.stride] as const;
	const targetStrides = [outer.targetStride, inner.targetStride] as const;
	repeat(axes.filter(axis => !longest.has(axis)), from, to, (source, target) => {
		kernels().copyGrid(source, ...strides, target, ...targetStrides, outer.length, inner.length, runBytes);
	});
}

function repeat([outer, ...inner]: Axis[], from: number, to: number, copy: (from: number, to: number) => void): void {
	if (!outer) {
		copy(from, to);
		return;
	}

	for (let index = 0; index < outer.length; index++) {
		repeat(inner, from + (index * outer.stride), to + (index * outer.targetStride), copy);
	}
}
