import {Buffer} from 'node:buffer';
import {type Dtype, isFloat, widthOf} from '../../core/dtypes.js';
import type {Comparison} from '../steps.js';
import {expand} from './codes.js';
import {convertFloats} from './floats.js';
import {kernels} from './kernels.js';
import {bytesAt, doublesAt, withBuffer, zeroAfter} from './memory.js';
import type {ScannedValues} from './scan.js';

type IntegerArray = new (buffer: ArrayBuffer, offset: number, count: number) => Iterable<number | bigint>;

const integerArrays: Partial<Record<Dtype, IntegerArray>> = {
	U64: BigUint64Array,
	I64: BigInt64Array,
	U32: Uint32Array,
	I32: Int32Array,
	U16: Uint16Array,
	I16: Int16Array,
	U8: Uint8Array,
	I8: Int8Array,
	BOOL: Uint8Array,
};

/** Adds two windows to a comparison. Equal means the same bits. A change that cannot be measured is NaN. */
export function compareInto(comparison: Comparison, a: ScannedValues, b: ScannedValues): void {
	const isEqual = a.dtype === b.dtype && Buffer.compare(bytesOf(a), bytesOf(b)) === 0;
	comparison.isEqual &&= isEqual;
	if (!isMeasurable(a) || !isMeasurable(b)) {
		comparison.changeSquares += isEqual ? 0 : Number.NaN;
		comparison.largestChange += isEqual ? 0 : Number.NaN;
		return;
	}

	const {squares, changeSquares, largestChange} = withNumbers(a, first => withNumbers(b, second => {
		const result = difference(first, second, a.count);
		if (Number.isFinite(result.squares + result.changeSquares)) {
			return result;
		}

		clearSharedNonFinite(doublesAt(first, a.count), doublesAt(second, a.count));
		return difference(first, second, a.count);
	}));
	comparison.squares += squares;
	comparison.changeSquares += changeSquares;
	const largest = Number.isNaN(changeSquares) ? Number.NaN : largestChange;
	comparison.largestChange = Math.max(comparison.largestChange, largest);
}

const bytesOf = ({dtype, pointer, count}: ScannedValues): Uint8Array<ArrayBuffer> =>
	bytesAt(pointer, count * widthOf(dtype));

const isMeasurable = ({dtype}: ScannedValues): boolean =>
	isFloat(dtype) || dtype === 'F8_E4M3' || dtype in integerArrays;

/** Lends `use` a copy of floats or integers as doubles. */
function withNumbers<Result>(values: ScannedValues, use: (pointer: number) => Result): Result {
	const {dtype, pointer, count} = values;
	return withBuffer(count * 8, doubles => {
		if (isFloat(dtype)) {
			convertFloats({dtype, pointer}, {dtype: 'F64', pointer: doubles}, count);
		} else if (dtype === 'F8_E4M3') {
			withBuffer(count * 4, singles => {
				expand('e4m3', pointer, singles, count);
				convertFloats({dtype: 'F32', pointer: singles}, {dtype: 'F64', pointer: doubles}, count);
			});
		} else {
			const integers = new integerArrays[dtype]!(bytesOf(values).buffer, pointer, count);
			doublesAt(doubles, count).set(Float64Array.from(integers, Number));
		}

		zeroAfter(doubles, count * 8);
		return use(doubles);
	});
}

function difference(a: number, b: number, count: number): Omit<Comparison, 'isEqual'> {
	return withBuffer(3 * 8, pointer => {
		kernels().difference(a, b, count, pointer);
		const results = doublesAt(pointer, 3);
		return {squares: results[0]!, changeSquares: results[1]!, largestChange: results[2]!};
	});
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
