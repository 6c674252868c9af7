// Arithmetic in float32. Each export branches on the dtype once, so that the inlined loop has it as a constant.
import {BF16, F16, F32, loadLanes, storeEight} from './lanes';

export function widen(dtype: i32, from: usize, to: usize, count: usize): void {
	if (dtype == BF16) {
		widenAll(BF16, from, to, count, false);
	} else if (dtype == F16) {
		widenAll(F16, from, to, count, false);
	} else {
		memory.copy(to, from, count << 2);
	}
}

export function accumulate(dtype: i32, from: usize, sum: usize, count: usize): void {
	if (dtype == BF16) {
		widenAll(BF16, from, sum, count, true);
	} else if (dtype == F16) {
		widenAll(F16, from, sum, count, true);
	} else {
		widenAll(F32, from, sum, count, true);
	}
}

// Divides, then rounds once.
export function narrow(dtype: i32, from: usize, to: usize, count: usize, divisor: f32): void {
	if (dtype == BF16) {
		narrowAll(BF16, from, to, count, divisor);
	} else if (dtype == F16) {
		narrowAll(F16, from, to, count, divisor);
	} else {
		narrowAll(F32, from, to, count, divisor);
	}
}

@inline
function widenAll(dtype: i32, from: usize, to: usize, count: usize, isAdded: bool): void {
	for (let index: usize = 0; index < count; index += 16) {
		widenLanes(dtype, from, to, index, isAdded);
		widenLanes(dtype, from, to, index + 4, isAdded);
		widenLanes(dtype, from, to, index + 8, isAdded);
		widenLanes(dtype, from, to, index + 12, isAdded);
	}
}

@inline
function widenLanes(dtype: i32, from: usize, to: usize, index: usize, isAdded: bool): void {
	const at = to + (index << 2);
	const values = loadLanes(dtype, from, index);
	v128.store(at, isAdded ? f32x4.add(v128.load(at), values) : values);
}

@inline
function narrowAll(dtype: i32, from: usize, to: usize, count: usize, divisor: f32): void {
	const divisors = f32x4.splat(divisor);
	for (let index: usize = 0; index < count; index += 8) {
		const low = f32x4.div(v128.load(from + (index << 2)), divisors);
		const high = f32x4.div(v128.load(from + (index << 2), 16), divisors);
		storeEight(dtype, to, index, low, high);
	}
}
