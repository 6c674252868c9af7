import {span} from '../../checkpoint/box.js';
import {
	buffers, bytesAt, kernels, windowBytes,
} from './kernels.js';

/** A strided view in a file, and its place in memory. All strides are in bytes. */
export type Transfer = {
	size: number[];
	width: number;
	position: number;
	strides: number[];
	pointer: number;
	targetStrides: number[];
};

export type Read = (target: Uint8Array, position: number) => void;

type Axis = {length: number; stride: number; targetStride: number};

// Reading a gap costs less than another system call, up to about this size.
const widestGap = 2 ** 14;

/** Brings a view into memory in few, large reads: straight into place if it is one run, else through `buffers.scratch`. */
export function gather(read: Read, {size, width, position, strides, pointer, targetStrides}: Transfer): void {
	const axes = size.map((length, axis) => ({length, stride: strides[axis]!, targetStride: targetStrides[axis]!})).filter(axis => axis.length > 1);
	let run = width;
	while (axes.at(-1)?.stride === run && axes.at(-1)?.targetStride === run) {
		run *= axes.pop()!.length;
	}

	visit(axes.toSorted((a, b) => b.stride - a.stride), position, pointer);

	function visit(remaining: Axis[], from: number, to: number): void {
		const [outer, ...inner] = remaining;
		if (!outer) {
			read(bytesAt(to, run), from);
			return;
		}

		const extent = span(inner.map(axis => axis.length), inner.map(axis => axis.stride)) - 1 + run;
		const isSparse = extent > windowBytes || outer.stride - extent > widestGap;
		const step = isSparse ? 1 : Math.floor((windowBytes - extent) / Math.max(1, outer.stride)) + 1;
		for (let index = 0; index < outer.length; index += step) {
			const length = Math.min(step, outer.length - index);
			if (isSparse) {
				visit(inner, from + (index * outer.stride), to + (index * outer.targetStride));
			} else {
				read(bytesAt(buffers.scratch, ((length - 1) * outer.stride) + extent), from + (index * outer.stride));
				scatter([{...outer, length}, ...inner], run, buffers.scratch, to + (index * outer.targetStride));
			}
		}
	}
}

function scatter([outer, ...inner]: Axis[], run: number, from: number, to: number): void {
	const {length, stride, targetStride} = outer!;
	if (inner.length === 0) {
		kernels.copyRuns(from, stride, to, targetStride, length, run);
		return;
	}

	for (let index = 0; index < length; index++) {
		scatter(inner, run, from + (index * stride), to + (index * targetStride));
	}
}
