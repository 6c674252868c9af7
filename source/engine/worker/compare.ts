import {Buffer} from 'node:buffer';
import {type Dtype, isFloat, widthOf} from '../../checkpoint/dtypes.js';
import type {Comparison} from '../steps.js';
import {
	buffers, bytesAt, doublesAt, heap, kernels, toDoubles, zeroAfter,
} from './kernels.js';

const integerViews: Partial<Record<Dtype, new (buffer: ArrayBuffer, offset: number, count: number) => Iterable<number | bigint>>> = {
	U64: BigUint64Array, I64: BigInt64Array, U32: Uint32Array, I32: Int32Array, U16: Uint16Array, I16: Int16Array, U8: Uint8Array, I8: Int8Array, BOOL: Uint8Array,
};

/** Adds the windows in `buffers.input` and `buffers.second` to a comparison. Equal means the same bits; a change that has no size is NaN. */
export function compareInto(comparison: Comparison, first: Dtype, second: Dtype, count: number): void {
	const isEqual = first === second && Buffer.compare(bytesAt(buffers.input, count * widthOf(first)), bytesAt(buffers.second, count * widthOf(first))) === 0;
	comparison.isEqual &&= isEqual;
	if (!toNumbers(first, buffers.input, buffers.doubles, count) || !toNumbers(second, buffers.second, buffers.sums, count)) {
		comparison.changeSquares += isEqual ? 0 : Number.NaN;
		comparison.largestChange += isEqual ? 0 : Number.NaN;
		return;
	}

	const results = doublesAt(buffers.output, 3);
	kernels.difference(buffers.doubles, buffers.sums, count, buffers.output);
	if (!Number.isFinite(results[0]! + results[1]!)) {
		clearSharedNonFinite(doublesAt(buffers.doubles, count), doublesAt(buffers.sums, count));
		kernels.difference(buffers.doubles, buffers.sums, count, buffers.output);
	}

	comparison.squares += results[0]!;
	comparison.changeSquares += results[1]!;
	comparison.largestChange = Math.max(comparison.largestChange, Number.isNaN(results[1]) ? Number.NaN : results[2]!);
}

function toNumbers(dtype: Dtype, from: number, to: number, count: number): boolean {
	const View = integerViews[dtype];
	if (isFloat(dtype)) {
		toDoubles(dtype, from, to, count);
	} else if (View) {
		doublesAt(to, count).set(Float64Array.from(new View(heap, from, count), Number));
	} else {
		return false;
	}

	zeroAfter(to, count * 8);
	return true;
}

// An Inf in a mask that both sides share is no change, although Inf - Inf is NaN.
function clearSharedNonFinite(a: Float64Array, b: Float64Array): void {
	for (let index = 0; index < a.length; index++) {
		if (!Number.isFinite(a[index]) && Object.is(a[index], b[index])) {
			a[index] = 0;
			b[index] = 0;
		}
	}
}
