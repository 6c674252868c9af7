// Quantises float32 to ggml's blocks of 32 values, with the bits that llama-quantize gives. The values must be finite.
// Each kernel returns how many scales were too large for float16.
import {toHalf} from './lanes';

/** Stores a scale as float16. Returns 1 if it overflows. */
@inline
export function storeScale(to: usize, scale: f32): i32 {
	const bits = i32x4.extract_lane(toHalf(f32x4.splat(scale)), 0);
	store<u16>(to, bits);
	return i32((bits & 0x7C00) == 0x7C00);
}

// Adding 1.5 × 2^23 rounds to the nearest integer, and leaves that in the low bits of the sum.
@inline
export function withIntegerInLowBits(values: v128): v128 {
	return f32x4.add(values, f32x4.splat(12582912));
}

/** Sixteen lanes, each from 0 to 255, as bytes. */
@inline
export function toBytes(a: v128, b: v128, c: v128, d: v128): v128 {
	return i8x16.narrow_i16x8_u(i16x8.narrow_i32x4_s(a, b), i16x8.narrow_i32x4_s(c, d));
}

/** The low four bits of two vectors of bytes, in one. */
@inline
export function toNibbles(low: v128, high: v128): v128 {
	return v128.bitselect(low, i16x8.shl(high, 4), i8x16.splat(0x0F));
}

@inline
function pick(a: v128, b: v128, wantsLargest: bool): v128 {
	return wantsLargest ? f32x4.pmax(a, b) : f32x4.pmin(a, b);
}

@inline
function extremeOfSixteen(from: usize, wantsLargest: bool): v128 {
	const first = pick(v128.load(from), v128.load(from, 16), wantsLargest);
	return pick(first, pick(v128.load(from, 32), v128.load(from, 48), wantsLargest), wantsLargest);
}

@inline
function extremeOf(block: usize, wantsLargest: bool): f32 {
	const four = pick(extremeOfSixteen(block, wantsLargest), extremeOfSixteen(block + 64, wantsLargest), wantsLargest);
	const two = pick(four, v128.shuffle<f32>(four, four, 2, 3, 0, 1), wantsLargest);
	return f32x4.extract_lane(pick(two, v128.shuffle<f32>(two, two, 1, 0, 3, 2), wantsLargest), 0);
}

function firstOfMagnitude(block: usize, magnitude: f32): f32 {
	while (abs(load<f32>(block)) != magnitude) {
		block += 4;
	}

	return load<f32>(block);
}

/** The first value of the greatest magnitude, with its sign. */
@inline
function peakOf(block: usize): f32 {
	const largest = extremeOf(block, true);
	const least = extremeOf(block, false);
	if (largest == -least) {
		return largest == 0 ? 0 : firstOfMagnitude(block, largest);
	}

	return select<f32>(largest, least, largest > -least);
}

@inline
function inverseOf(scale: f32): v128 {
	return f32x4.splat(scale == 0 ? 0 : 1 / scale);
}

@inline
function lowByteOfWholePart(values: v128): v128 {
	return v128.and(withIntegerInLowBits(f32x4.trunc(values)), i32x4.splat(0xFF));
}

// Halves go away from zero. Adding a full half would also carry the float just below a half.
@inline
function roundedFour(from: usize, inverse: v128): v128 {
	const scaled = f32x4.mul(v128.load(from), inverse);
	const nearlyHalf = v128.or(v128.and(scaled, i32x4.splat(0x80000000)), f32x4.splat(0.49999997));
	return lowByteOfWholePart(f32x4.add(scaled, nearlyHalf));
}

@inline
function roundedSixteen(from: usize, inverse: v128): v128 {
	return toBytes(
		roundedFour(from, inverse),
		roundedFour(from + 16, inverse),
		roundedFour(from + 32, inverse),
		roundedFour(from + 48, inverse),
	);
}

export function quantiseQ8_0(from: usize, to: usize, blocks: i32): i32 {
	let overflows = 0;
	for (; blocks > 0; blocks--, from += 128, to += 34) {
		const scale = max(abs(extremeOf(from, true)), abs(extremeOf(from, false))) / 127;
		const inverse = inverseOf(scale);
		overflows += storeScale(to, scale);
		v128.store(to, roundedSixteen(from, inverse), 2);
		v128.store(to, roundedSixteen(from + 64, inverse), 18);
	}

	return overflows;
}

@inline
function fourLevels(from: usize, least: v128, inverse: v128, offset: v128): v128 {
	return lowByteOfWholePart(f32x4.add(f32x4.mul(f32x4.sub(v128.load(from), least), inverse), offset));
}

/** Sixteen bytes: the whole part of (value - least) × inverse + offset, up to `top`. */
@inline
function sixteenLevels(from: usize, least: f32, inverse: v128, offset: f32, top: i8): v128 {
	const leasts = f32x4.splat(least);
	const offsets = f32x4.splat(offset);
	return i8x16.min_u(i8x16.splat(top), toBytes(
		fourLevels(from, leasts, inverse, offsets),
		fourLevels(from + 16, leasts, inverse, offsets),
		fourLevels(from + 32, leasts, inverse, offsets),
		fourLevels(from + 48, leasts, inverse, offsets),
	));
}

export function quantiseQ4_0(from: usize, to: usize, blocks: i32): i32 {
	let overflows = 0;
	for (; blocks > 0; blocks--, from += 128, to += 18) {
		const scale = peakOf(from) / -8;
		const inverse = inverseOf(scale);
		overflows += storeScale(to, scale);
		const low = sixteenLevels(from, 0, inverse, 8.5, 15);
		v128.store(to, toNibbles(low, sixteenLevels(from + 64, 0, inverse, 8.5, 15)), 2);
	}

	return overflows;
}

/** Stores the fifth bit of all 32 levels, and then their nibbles. */
@inline
function storeFiveBits(to: usize, from: usize, least: f32, inverse: v128, offset: f32): void {
	const low = sixteenLevels(from, least, inverse, offset, 31);
	const high = sixteenLevels(from + 64, least, inverse, offset, 31);
	store<u16>(to, i8x16.bitmask(i16x8.shl(low, 3)));
	store<u16>(to, i8x16.bitmask(i16x8.shl(high, 3)), 2);
	v128.store(to, toNibbles(low, high), 4);
}

export function quantiseQ5_0(from: usize, to: usize, blocks: i32): i32 {
	let overflows = 0;
	for (; blocks > 0; blocks--, from += 128, to += 22) {
		const scale = peakOf(from) / -16;
		overflows += storeScale(to, scale);
		storeFiveBits(to + 2, from, 0, inverseOf(scale), 16.5);
	}

	return overflows;
}

export function quantiseQ5_1(from: usize, to: usize, blocks: i32): i32 {
	let overflows = 0;
	for (; blocks > 0; blocks--, from += 128, to += 24) {
		// Where the least value is zero, the first zero gives the sign.
		const anyLeast = extremeOf(from, false);
		const least = anyLeast == 0 ? firstOfMagnitude(from, 0) : anyLeast;
		const scale = abs(extremeOf(from, true) - least) / 31;
		overflows += storeScale(to, scale) + storeScale(to + 2, least);
		storeFiveBits(to + 4, from, least, inverseOf(scale), 0.5);
	}

	return overflows;
}
