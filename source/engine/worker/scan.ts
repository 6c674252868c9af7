import {crc32} from 'node:zlib';
import {type Dtype, isFloat, widthOf} from '../../core/dtypes.js';
import {type Scan, emptyScan} from '../steps.js';
import {chunksOf, skip, withDoubles} from './floats.js';
import {dtypeCodeOf, kernels} from './kernels.js';
import {bytesAt, doublesAt, withBuffer, zeroAfter} from './memory.js';

/** Values in a worker's memory. */
export type ScannedValues = {dtype: Dtype; pointer: number; count: number};

type BitPattern = [mask: number, value: number];

const smallFloats: Partial<Record<Dtype, {nonFinite: BitPattern; inf?: BitPattern}>> = {
	F8_E4M3: {nonFinite: [0x7F, 0x7F]},
	F8_E5M2: {nonFinite: [0x7C, 0x7C], inf: [0x7F, 0x7C]},
	F8_E4M3FNUZ: {nonFinite: [0xFF, 0x80]},
	F8_E5M2FNUZ: {nonFinite: [0xFF, 0x80]},
	F8_E8M0: {nonFinite: [0xFF, 0xFF]},
};

export function countNonFinite(values: ScannedValues): Pick<Scan, 'nan' | 'inf'> {
	const scan = emptyScan();
	scanInto(scan, values, false);
	return scan;
}

const fingerprintStateBytes = 128;

/** Continues a fingerprint with more values. It writes zeros after them. */
export function fingerprintOf({dtype, pointer, count}: ScannedValues, previous: number): number {
	zeroAfter(pointer, count * widthOf(dtype));
	return withBuffer(fingerprintStateBytes, state => {
		kernels().fingerprint(pointer, count * widthOf(dtype), state);
		return crc32(bytesAt(state, fingerprintStateBytes), previous);
	});
}

/** Adds values to a scan. It writes zeros after them. */
export function scanInto(scan: Scan, {dtype, pointer, count}: ScannedValues, wantsSquares: boolean): void {
	if (dtype === 'C64') {
		scanInto(scan, {dtype: 'F32', pointer, count: count * 2}, wantsSquares);
		return;
	}

	zeroAfter(pointer, count * widthOf(dtype));
	const patterns = smallFloats[dtype];
	if (patterns) {
		const inf = patterns.inf ? kernels().countBytes(pointer, count, ...patterns.inf) : 0;
		scan.nan += kernels().countBytes(pointer, count, ...patterns.nonFinite) - inf;
		scan.inf += inf;
	}

	if (!isFloat(dtype)) {
		return;
	}

	if (dtype !== 'F64') {
		const largest = kernels().peak(dtypeCodeOf(dtype), pointer, count);
		const squaresFitFloat32 = largest === 0 || (largest > 1e-12 && largest < 1e16);
		if (wantsSquares ? squaresFitFloat32 : Number.isFinite(largest)) {
			scan.largest = Math.max(scan.largest, largest);
			scan.squares += wantsSquares ? kernels().squares(dtypeCodeOf(dtype), pointer, count) : 0;
			return;
		}
	}

	for (const [done, length] of chunksOf(count)) {
		withDoubles(skip({dtype, pointer}, done), length, doubles => {
			scanDoubles(scan, doublesAt(doubles, length));
		});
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
