import {type Dtype, isFloat, widthOf} from '../../checkpoint/dtypes.js';
import type {Scan} from '../steps.js';
import {
	buffers, codes, doublesAt, kernels, toDoubles, windowElements, zeroAfter,
} from './kernels.js';

type Pattern = [mask: number, value: number];

const smallFloats: Partial<Record<Dtype, {nonFinite: Pattern; inf?: Pattern}>> = {
	F8_E4M3: {nonFinite: [0x7F, 0x7F]},
	F8_E5M2: {nonFinite: [0x7C, 0x7C], inf: [0x7F, 0x7C]},
	F8_E4M3FNUZ: {nonFinite: [0xFF, 0x80]},
	F8_E5M2FNUZ: {nonFinite: [0xFF, 0x80]},
	F8_E8M0: {nonFinite: [0xFF, 0xFF]},
};

export const emptyScan = (): Scan => ({
	nan: 0, inf: 0, squares: 0, largest: 0,
});

/** Adds `count` values at `pointer` to a scan. The statistics leave out NaN and Inf. Overwrites `buffers.singles` and `buffers.doubles`. */
export function scanInto(scan: Scan, {dtype, pointer, count}: {dtype: Dtype; pointer: number; count: number}, wantsSquares: boolean): void {
	if (dtype === 'C64') {
		scanInto(scan, {dtype: 'F32', pointer, count: count * 2}, wantsSquares);
		return;
	}

	zeroAfter(pointer, count * widthOf(dtype));
	const patterns = smallFloats[dtype];
	if (patterns) {
		const inf = patterns.inf ? kernels.countBytes(pointer, count, ...patterns.inf) : 0;
		scan.nan += kernels.countBytes(pointer, count, ...patterns.nonFinite) - inf;
		scan.inf += inf;
	}

	if (!isFloat(dtype)) {
		return;
	}

	if (dtype !== 'F64') {
		const largest = kernels.peak(codes[dtype], pointer, count);
		// Outside this range the squares would overflow or vanish in float32.
		if (wantsSquares ? largest === 0 || (largest > 1e-12 && largest < 1e16) : Number.isFinite(largest)) {
			scan.largest = Math.max(scan.largest, largest);
			scan.squares += wantsSquares ? kernels.squares(codes[dtype], pointer, count) : 0;
			return;
		}
	}

	for (let done = 0; done < count; done += windowElements) {
		const length = Math.min(windowElements, count - done);
		toDoubles(dtype, pointer + (done * widthOf(dtype)), buffers.doubles, length);
		scanDoubles(scan, doublesAt(buffers.doubles, length));
	}
}

function scanDoubles(scan: Scan, values: Float64Array): void {
	for (const value of values) {
		if (Number.isFinite(value)) {
			scan.squares += value * value;
			scan.largest = Math.max(scan.largest, Math.abs(value));
		} else {
			scan[Number.isNaN(value) ? 'nan' : 'inf']++;
		}
	}
}
