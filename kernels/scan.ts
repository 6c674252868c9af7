// Reductions over stored values.
import {BF16, F16, F32, loadLanes} from './lanes';

// The largest magnitude. Without their sign, floats order as integers do: Inf above all numbers, and NaN above Inf.
export function peak(dtype: i32, from: usize, count: usize): f32 {
	let lanes: v128;
	if (dtype == F32) {
		lanes = highestBits(true, from, from + (count << 2));
	} else {
		const halves = highestBits(false, from, from + (count << 1));
		// The zeros past the end serve as a place to widen from.
		const spare = from + (count << 1);
		v128.store(spare, i16x8.max_s(halves, i64x2.shuffle(halves, halves, 1, 0)));
		lanes = loadLanes(dtype, spare, 0);
		v128.store(spare, i32x4.splat(0));
	}

	return reinterpret<f32>(max(
		max(i32x4.extract_lane(lanes, 0), i32x4.extract_lane(lanes, 1)),
		max(i32x4.extract_lane(lanes, 2), i32x4.extract_lane(lanes, 3)),
	));
}

export function squares(dtype: i32, from: usize, count: usize): f64 {
	if (dtype == BF16) {
		return sumSquares(BF16, from, count);
	}

	return dtype == F16 ? sumSquares(F16, from, count) : sumSquares(F32, from, count);
}

// How many bytes equal `value` under `mask`.
export function countBytes(from: usize, count: usize, mask: i32, value: i32): i32 {
	let found = 0;
	for (let at = from; at < from + count; at += 16) {
		const masked = v128.and(v128.load(at), i8x16.splat(<i8>mask));
		found += popcnt(i8x16.bitmask(i8x16.eq(masked, i8x16.splat(<i8>value))));
	}

	return found;
}

@inline
function highestBits(isWide: bool, from: usize, end: usize): v128 {
	const unsigned = isWide ? i32x4.splat(0x7FFFFFFF) : i16x8.splat(0x7FFF);
	let highest = i32x4.splat(0);
	for (let at = from; at < end; at += 64) {
		const first = higher(isWide, v128.and(v128.load(at), unsigned), v128.and(v128.load(at, 16), unsigned));
		const second = higher(isWide, v128.and(v128.load(at, 32), unsigned), v128.and(v128.load(at, 48), unsigned));
		highest = higher(isWide, highest, higher(isWide, first, second));
	}

	return highest;
}

@inline
function higher(isWide: bool, a: v128, b: v128): v128 {
	return isWide ? i32x4.max_s(a, b) : i16x8.max_s(a, b);
}

// Short float32 sums go into a float64 total, which keeps about seven digits at any length.
@inline
function sumSquares(dtype: i32, from: usize, count: usize): f64 {
	let total: f64 = 0;
	for (let block: usize = 0; block < count; block += 1024) {
		const end = min(block + 1024, count);
		let sums = f32x4.splat(0);
		for (let index = block; index < end; index += 32) {
			const first = f32x4.add(squareEight(dtype, from, index), squareEight(dtype, from, index + 8));
			const second = f32x4.add(squareEight(dtype, from, index + 16), squareEight(dtype, from, index + 24));
			sums = f32x4.add(sums, f32x4.add(first, second));
		}

		const low = <f64>f32x4.extract_lane(sums, 0) + <f64>f32x4.extract_lane(sums, 1);
		total += low + <f64>f32x4.extract_lane(sums, 2) + <f64>f32x4.extract_lane(sums, 3);
	}

	return total;
}

@inline
function squareEight(dtype: i32, from: usize, index: usize): v128 {
	const a = loadLanes(dtype, from, index);
	const b = loadLanes(dtype, from, index + 4);
	return f32x4.add(f32x4.mul(a, a), f32x4.mul(b, b));
}
