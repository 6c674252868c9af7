// Conversions of four values at a time, each in a 32-bit lane.

// The dtype codes of source/engine/worker/kernels.ts.
export const F32 = 0;
export const BF16 = 1;
export const F16 = 2;

@inline
export function loadLanes(dtype: i32, base: usize, index: usize): v128 {
	if (dtype == F32) {
		return v128.load(base + (index << 2));
	}

	const halves = v128.load_ext<u16>(base + (index << 1));
	return dtype == BF16 ? i32x4.shl(halves, 16) : fromHalf(halves);
}

@inline
function fromHalf(halves: v128): v128 {
	const shifted = i32x4.shl(v128.and(halves, i32x4.splat(0x7FFF)), 13);
	const normal = i32x4.add(shifted, i32x4.splat(112 << 23));
	// A subnormal is (2^-14 + itself) - 2^-14, so no operand is subnormal in float32, where processors slow down.
	const smallest = i32x4.splat(113 << 23);
	const subnormal = f32x4.sub(v128.or(shifted, smallest), smallest);
	const finite = v128.bitselect(subnormal, normal, i32x4.lt_s(shifted, i32x4.splat(1 << 23)));
	const special = v128.and(i32x4.ge_s(shifted, i32x4.splat(31 << 23)), i32x4.splat(0x7F800000));
	return v128.or(v128.or(finite, special), i32x4.shl(v128.and(halves, i32x4.splat(0x8000)), 16));
}

@inline
export function storeEight(dtype: i32, base: usize, index: usize, low: v128, high: v128): void {
	if (dtype == F32) {
		v128.store(base + (index << 2), low);
		v128.store(base + (index << 2), high, 16);
	} else if (dtype == BF16) {
		v128.store(base + (index << 1), i16x8.narrow_i32x4_u(toBfloat(low), toBfloat(high)));
	} else {
		v128.store(base + (index << 1), i16x8.narrow_i32x4_u(toHalf(low), toHalf(high)));
	}
}

// The nearest values that BF16 or F16 holds, still as float32.
@inline
export function roundLanes(dtype: i32, values: v128): v128 {
	return dtype == BF16 ? i32x4.shl(toBfloat(values), 16) : fromHalf(toHalf(values));
}

// Adding just under half of the dropped range, plus the lowest kept bit, rounds to nearest even.
@inline
function roundOff(bits: v128, dropped: i32): v128 {
	const isOdd = v128.and(i32x4.shr_u(bits, dropped), i32x4.splat(1));
	return i32x4.shr_u(i32x4.add(i32x4.add(bits, i32x4.splat((1 << (dropped - 1)) - 1)), isOdd), dropped);
}

@inline
function toBfloat(values: v128): v128 {
	return v128.bitselect(roundOff(values, 16), i32x4.splat(0x7FC0), f32x4.eq(values, values));
}

@inline
export function toHalf(values: v128): v128 {
	const magnitude = v128.and(values, i32x4.splat(0x7FFFFFFF));
	const normal = i32x4.min_u(roundOff(i32x4.sub(magnitude, i32x4.splat(112 << 23)), 13), i32x4.splat(0x7C00));
	// The last place of 0.5 is 2^-24, the step of the subnormals, so the addition does their rounding.
	const half = f32x4.splat(0.5);
	const subnormal = i32x4.sub(f32x4.add(magnitude, half), half);
	const number = v128.bitselect(subnormal, normal, i32x4.lt_s(magnitude, i32x4.splat(113 << 23)));
	const unsigned = v128.bitselect(number, i32x4.splat(0x7E00), f32x4.eq(values, values));
	return v128.or(unsigned, v128.and(i32x4.shr_u(values, 16), i32x4.splat(0x8000)));
}

// These two interleave the first, or the last, eight bytes of two vectors.
@inline
export function lowBytes(a: v128, b: v128): v128 {
	return i8x16.shuffle(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

@inline
export function highBytes(a: v128, b: v128): v128 {
	return i8x16.shuffle(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}
