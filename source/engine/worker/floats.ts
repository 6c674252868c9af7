import {type FloatDtype, widthOf} from '../../core/dtypes.js';
import {dtypeCodeOf, kernels} from './kernels.js';
import {bytesAt, windowElements, withBuffer} from './memory.js';

/** Floats in a worker's memory. */
export type Floats = {dtype: FloatDtype; pointer: number};

/** Converts `count` floats by way of float32, as torch does. */
export function convertFloats(from: Floats, to: Floats, count: number): void {
	if (from.dtype === to.dtype) {
		const bytes = count * widthOf(from.dtype);
		bytesAt(to.pointer, bytes).set(bytesAt(from.pointer, bytes));
	} else if (to.dtype === 'F32') {
		if (from.dtype === 'F64') {
			kernels().demote(from.pointer, to.pointer, count);
		} else {
			kernels().widen(dtypeCodeOf(from.dtype), from.pointer, to.pointer, count);
		}
	} else if (from.dtype === 'F32') {
		if (to.dtype === 'F64') {
			kernels().promote(from.pointer, to.pointer, count);
		} else {
			kernels().narrow(dtypeCodeOf(to.dtype), from.pointer, to.pointer, count, 1);
		}
	} else {
		for (const [done, length] of chunksOf(count)) {
			withBuffer(length * 4, pointer => {
				convertFloats(skip(from, done), {dtype: 'F32', pointer}, length);
				convertFloats({dtype: 'F32', pointer}, skip(to, done), length);
			});
		}
	}
}

/** Lends `use` a copy of `count` floats as doubles. */
export function withDoubles<Result>(from: Floats, count: number, use: (pointer: number) => Result): Result {
	return withBuffer(count * 8, pointer => {
		convertFloats(from, {dtype: 'F64', pointer}, count);
		return use(pointer);
	});
}

/** The floats that follow the first `count`. */
export function skip({dtype, pointer}: Floats, count: number): Floats {
	return {dtype, pointer: pointer + (count * widthOf(dtype))};
}

/** Cuts `count` values into lengths that fit the cache, each with the number of values before it. */
export function * chunksOf(count: number): Generator<[done: number, length: number]> {
	for (let done = 0; done < count; done += windowElements) {
		yield [done, Math.min(windowElements, count - done)];
	}
}
