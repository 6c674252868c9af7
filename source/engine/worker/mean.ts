import {type Box, intersect, volume} from '../../checkpoint/box.js';
import type {FloatDtype} from '../../checkpoint/dtypes.js';
import {UserError} from '../../checkpoint/errors.js';
import type {Source} from '../steps.js';
import {
	buffers, bytesAt, codes, doublesAt, kernels, toDoubles, toSingles,
} from './kernels.js';
import type {Reader} from './reader.js';
import {emptyScan, scanInto} from './scan.js';

type Mean = {sources: Source[]; weights?: number[]; dtype: FloatDtype};

/** Leaves the mean of one window in `buffers.output`, and returns how many of its values overflowed. A NaN is refused. */
export function averageWindow(reader: Reader, mean: Mean, window: Box): number {
	const count = volume(window.size);
	if (mean.weights !== undefined || mean.dtype === 'F64') {
		sumDoubles(reader, mean, window);
	} else {
		sumSingles(reader, mean.sources, window);
		kernels.narrow(codes[mean.dtype], buffers.sums, buffers.output, count, mean.sources.length);
	}

	// A NaN in any input reaches the result, so the inputs need a second look only if that is not finite.
	const scan = emptyScan();
	scanInto(scan, {dtype: mean.dtype, pointer: buffers.output, count}, false);
	if (scan.nan + scan.inf === 0) {
		return 0;
	}

	const inherited = countInfinitePlaces(reader, mean.sources, window);
	if (scan.nan > 0) {
		throw new UserError('uncoded', `The average of ${mean.sources[0]!.name} is NaN: infinite values in the inputs cancel, or have a weight of 0.`);
	}

	return scan.inf - inherited;
}

// What torch computes: float32 additions in argument order.
function sumSingles(reader: Reader, sources: Source[], window: Box): void {
	const count = volume(window.size);
	for (const [index, source] of sources.entries()) {
		const dtype = source.dtype as FloatDtype;
		reader.read(source, window, buffers.input);
		if (index === 0) {
			// Start from the first input, not from zero: 0 + -0 loses the sign.
			toSingles(dtype, buffers.input, buffers.sums, count);
		} else if (dtype === 'F64') {
			kernels.demote(buffers.input, buffers.singles, count);
			kernels.accumulate(codes.F32, buffers.singles, buffers.sums, count);
		} else {
			kernels.accumulate(codes[dtype], buffers.input, buffers.sums, count);
		}
	}
}

// Products rounded to float32 would lose digits where terms cancel.
function sumDoubles(reader: Reader, {sources, weights, dtype}: Mean, window: Box): void {
	const count = volume(window.size);
	for (const [index, source] of sources.entries()) {
		reader.read(source, window, buffers.input);
		toDoubles(source.dtype as FloatDtype, buffers.input, buffers.doubles, count);
		kernels.accumulateScaled(buffers.doubles, buffers.sums, count, weights?.[index] ?? (1 / sources.length), index === 0);
	}

	if (dtype === 'F64') {
		bytesAt(buffers.output, count * 8).set(bytesAt(buffers.sums, count * 8));
	} else {
		kernels.demote(buffers.sums, buffers.singles, count);
		kernels.narrow(codes[dtype], buffers.singles, buffers.output, count, 1);
	}
}

function countInfinitePlaces(reader: Reader, sources: Source[], window: Box): number {
	const count = volume(window.size);
	const isInfinite = bytesAt(buffers.second, count).fill(0);
	const values = doublesAt(buffers.doubles, count);
	for (const source of sources) {
		reader.read(source, window, buffers.input);
		toDoubles(source.dtype as FloatDtype, buffers.input, buffers.doubles, count);
		if (values.includes(Number.NaN)) {
			const files = new Set(source.pieces.filter(piece => intersect(piece, window)).map(piece => piece.region.path));
			throw new UserError('uncoded', `${source.name} holds a NaN in ${[...files].slice(0, 4).join(' or ')}. A checkpoint with a NaN cannot be averaged.`);
		}

		for (let index = 0; index < count; index++) {
			isInfinite[index]! |= Number(!Number.isFinite(values[index]));
		}
	}

	return isInfinite.reduce((sum, flag) => sum + flag, 0);
}
