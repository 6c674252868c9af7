import type {FloatDtype} from '../../checkpoint/dtypes.js';
import {
	buffers, codes, kernels, toDoubles, toSingles,
} from './kernels.js';
import {emptyScan, scanInto} from './scan.js';

/** Casts `buffers.input` into `buffers.output` by way of float32, as torch does. Returns how many values overflowed. */
export function castWindow(from: FloatDtype, to: FloatDtype, count: number): number {
	if (to === 'F64') {
		toDoubles(from, buffers.input, buffers.output, count);
		return 0;
	}

	if (from === 'F32') {
		kernels.narrow(codes[to], buffers.input, buffers.output, count, 1);
	} else {
		toSingles(from, buffers.input, buffers.singles, count);
		kernels.narrow(codes[to], buffers.singles, buffers.output, count, 1);
	}

	const infinite = countInfinite(to, buffers.output, count);
	return infinite === 0 ? 0 : infinite - countInfinite(from, buffers.input, count);
}

function countInfinite(dtype: FloatDtype, pointer: number, count: number): number {
	const scan = emptyScan();
	scanInto(scan, {dtype, pointer, count}, false);
	return scan.inf;
}
