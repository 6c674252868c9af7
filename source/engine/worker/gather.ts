import {span} from '../../core/box.js';
import {bytesAt, windowBytes, withBuffer} from './memory.js';
import {type Axis, copyInMemory, stridedCopy} from './strided-copy.js';

/** Strided elements in a file, and their place in memory. All strides are in bytes. */
export type Transfer = {
	size: number[];
	width: number;
	position: number;
	strides: number[];
	pointer: number;
	targetStrides: number[];
};

export type Read = (target: Uint8Array, position: number) => void;

// Up to about this size, reading a gap costs less than another system call.
const widestGap = 2 ** 14;

/** Reads strided elements in few, large reads: straight into place if they are one run, and else through a buffer. */
export function gather(read: Read, {size, width, position, strides, pointer, targetStrides}: Transfer): void {
	const {axes, runBytes} = stridedCopy(size, strides, targetStrides, width);
	readAxes(axes, position, pointer);

	function readAxes([outer, ...inner]: Axis[], from: number, to: number): void {
		if (!outer) {
			read(bytesAt(to, runBytes), from);
			return;
		}

		const innerBytes = span(inner.map(axis => axis.length), inner.map(axis => axis.stride)) - 1 + runBytes;
		if (innerBytes > windowBytes || outer.stride - innerBytes > widestGap) {
			for (let index = 0; index < outer.length; index++) {
				readAxes(inner, from + (index * outer.stride), to + (index * outer.targetStride));
			}

			return;
		}

		const perRead = Math.floor((windowBytes - innerBytes) / Math.max(1, outer.stride)) + 1;
		for (let index = 0; index < outer.length; index += perRead) {
			const length = Math.min(perRead, outer.length - index);
			const bytes = ((length - 1) * outer.stride) + innerBytes;
			withBuffer(bytes, buffer => {
				read(bytesAt(buffer, bytes), from + (index * outer.stride));
				const copy = {axes: [{...outer, length}, ...inner], runBytes};
				copyInMemory(copy, buffer, to + (index * outer.targetStride));
			});
		}
	}
}
