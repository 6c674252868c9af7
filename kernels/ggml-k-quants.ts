// Quantises float32 to ggml's K-quants: blocks of 256 values, in groups that each have a scale of their own.
// A search finds each group's scale. It runs on four groups at once, one in each lane, so that every sum is taken in
// llama-quantize's order and the bits are the same. Each kernel returns how many scales were too large for float16.
import {storeScale, toBytes, toNibbles, withIntegerInLowBits} from './ggml-blocks';
import {F16, roundLanes} from './lanes';

// Vector i of each holds something of value i of the four groups.
const values = memory.data(512, 16);
const weights = memory.data(512, 16);
const products = memory.data(512, 16);

// One float for each group of the block. The last two are the rounding from which the search took its best fit.
const scales = memory.data(64, 16);
const minimums = memory.data(64, 16);
const trialInverses = memory.data(64, 16);
const trialMinimums = memory.data(64, 16);

// One byte for each value of the block.
const levels = memory.data(256, 16);

const negligible: f32 = 1e-15;

function loadFourGroups(from: usize, groupBytes: usize): void {
	for (let at: usize = 0; at < groupBytes; at += 16) {
		const a = v128.load(from + at);
		const b = v128.load(from + at + groupBytes);
		const c = v128.load(from + at + groupBytes * 2);
		const d = v128.load(from + at + groupBytes * 3);
		const abLow = v128.shuffle<f32>(a, b, 0, 4, 1, 5);
		const abHigh = v128.shuffle<f32>(a, b, 2, 6, 3, 7);
		const cdLow = v128.shuffle<f32>(c, d, 0, 4, 1, 5);
		const cdHigh = v128.shuffle<f32>(c, d, 2, 6, 3, 7);
		v128.store(values + at * 4, v128.shuffle<f32>(abLow, cdLow, 0, 1, 4, 5));
		v128.store(values + at * 4, v128.shuffle<f32>(abLow, cdLow, 2, 3, 6, 7), 16);
		v128.store(values + at * 4, v128.shuffle<f32>(abHigh, cdHigh, 0, 1, 4, 5), 32);
		v128.store(values + at * 4, v128.shuffle<f32>(abHigh, cdHigh, 2, 3, 6, 7), 48);
	}
}

@inline
function nearestWithin(scaled: v128, bottom: v128, top: v128): v128 {
	return f32x4.nearest(f32x4.pmin(top, f32x4.pmax(bottom, scaled)));
}

@inline
function nearestIntegers(scaled: v128): v128 {
	return i32x4.sub(v128.and(withIntegerInLowBits(scaled), i32x4.splat(0x7FFFFF)), i32x4.splat(0x400000));
}

@inline
function nearestInteger(scaled: f32): i32 {
	return i32x4.extract_lane(nearestIntegers(f32x4.splat(scaled)), 0);
}

@inline
function asStored(scale: f32): f32 {
	return f32x4.extract_lane(roundLanes(F16, f32x4.splat(scale)), 0);
}

@inline
function floatAt(list: usize, group: i32): f32 {
	return load<f32>(list + (group << 2));
}

@inline
function fourLevels(from: usize, shift: f32, factor: f32, divides: bool, zeroLevel: i32): v128 {
	const shifted = f32x4.add(v128.load(from), f32x4.splat(shift));
	const scaled = divides ? f32x4.div(shifted, f32x4.splat(factor)) : f32x4.mul(shifted, f32x4.splat(factor));
	return i32x4.add(nearestIntegers(scaled), i32x4.splat(zeroLevel));
}

/** Rounds `count` values of a block to levels from 0 to `top`, after a shift and a product or a quotient. */
function roundValues(
	block: usize, first: i32, count: i32, shift: f32, factor: f32, divides: bool, zeroLevel: i32, top: i32,
): void {
	for (let index = first; index < first + count; index += 16) {
		const from = block + (index << 2);
		v128.store(levels + index, i8x16.min_u(i8x16.splat(<i8>top), toBytes(
			fourLevels(from, shift, factor, divides, zeroLevel),
			fourLevels(from + 16, shift, factor, divides, zeroLevel),
			fourLevels(from + 32, shift, factor, divides, zeroLevel),
			fourLevels(from + 48, shift, factor, divides, zeroLevel),
		)));
	}
}

/** The weighted squared error of four groups of 32, whose levels are in `products`. */
@inline
function errorOf(scale: v128, minimum: v128): v128 {
	let error = f32x4.splat(0);
	for (let at: usize = 0; at < 512; at += 16) {
		const restored = f32x4.add(f32x4.mul(scale, v128.load(products + at)), minimum);
		const difference = f32x4.sub(restored, v128.load(values + at));
		error = f32x4.add(error, f32x4.mul(v128.load(weights + at), f32x4.mul(difference, difference)));
	}

	return error;
}

/**
Fits a scale and a minimum to four groups of 32. Each trial spreads a group over a tenth of a level more than the last,
and fits both by least squares to the levels that this gives. The trial with the least error wins.
*/
function searchWithMinimums(firstGroup: i32, topLevel: f32, firstExcess: f32, trials: i32): void {
	const zero = f32x4.splat(0);
	const top = f32x4.splat(topLevel);
	let minimum = v128.load(values);
	let maximum = minimum;
	let squares = zero;
	for (let at: usize = 0; at < 512; at += 16) {
		const value = v128.load(values + at);
		minimum = f32x4.pmin(minimum, value);
		maximum = f32x4.pmax(maximum, value);
		squares = f32x4.add(squares, f32x4.mul(value, value));
	}

	minimum = f32x4.pmin(minimum, zero);
	const varies = f32x4.ne(maximum, minimum);
	const rootMeanSquare = f32x4.sqrt(f32x4.div(squares, f32x4.splat(32)));
	let bestInverse = v128.and(varies, f32x4.div(top, f32x4.sub(maximum, minimum)));
	let bestFrom = minimum;
	let scale = v128.and(varies, f32x4.div(f32x4.splat(1), bestInverse));
	let sumOfWeights = zero;
	let sumOfValues = zero;
	for (let at: usize = 0; at < 512; at += 16) {
		const value = v128.load(values + at);
		const weight = f32x4.add(rootMeanSquare, f32x4.abs(value));
		v128.store(weights + at, weight);
		v128.store(products + at, nearestWithin(f32x4.mul(bestInverse, f32x4.sub(value, minimum)), zero, top));
		sumOfWeights = f32x4.add(sumOfWeights, weight);
		sumOfValues = f32x4.add(sumOfValues, f32x4.mul(weight, value));
	}

	let leastError = errorOf(scale, minimum);
	for (let trial = 0; trial < trials; trial++) {
		const spread = f32x4.splat(firstExcess + <f32>0.1 * <f32>trial + topLevel);
		const inverse = f32x4.div(spread, f32x4.sub(maximum, minimum));
		let sumOfLevels = zero;
		let sumOfSquares = zero;
		let sumOfProducts = zero;
		for (let at: usize = 0; at < 512; at += 16) {
			const value = v128.load(values + at);
			const level = nearestWithin(f32x4.mul(inverse, f32x4.sub(value, minimum)), zero, top);
			const weighted = f32x4.mul(v128.load(weights + at), level);
			v128.store(products + at, level);
			sumOfLevels = f32x4.add(sumOfLevels, weighted);
			sumOfSquares = f32x4.add(sumOfSquares, f32x4.mul(weighted, level));
			sumOfProducts = f32x4.add(sumOfProducts, f32x4.mul(weighted, value));
		}

		const determinant = crossDifference(sumOfWeights, sumOfSquares, sumOfLevels, sumOfLevels);
		const slope = f32x4.div(crossDifference(sumOfWeights, sumOfProducts, sumOfValues, sumOfLevels), determinant);
		const start = f32x4.div(crossDifference(sumOfSquares, sumOfValues, sumOfLevels, sumOfProducts), determinant);
		// The format holds no minimum above zero, so such a line is fitted through zero instead.
		const fittedScale = v128.bitselect(f32x4.div(sumOfProducts, sumOfSquares), slope, f32x4.gt(start, zero));
		const fittedMinimum = f32x4.pmin(start, zero);
		const error = errorOf(fittedScale, fittedMinimum);
		const isBetter = v128.and(v128.and(varies, f32x4.gt(determinant, zero)), f32x4.lt(error, leastError));
		leastError = v128.bitselect(error, leastError, isBetter);
		bestInverse = v128.bitselect(inverse, bestInverse, isBetter);
		bestFrom = v128.bitselect(minimum, bestFrom, isBetter);
		scale = v128.bitselect(fittedScale, scale, isBetter);
		minimum = v128.bitselect(fittedMinimum, minimum, isBetter);
	}

	v128.store(scales + (firstGroup << 2), scale);
	v128.store(minimums + (firstGroup << 2), f32x4.neg(minimum));
	v128.store(trialInverses + (firstGroup << 2), bestInverse);
	v128.store(trialMinimums + (firstGroup << 2), f32x4.neg(bestFrom));
}

/** a × b - c × d */
@inline
function crossDifference(a: v128, b: v128, c: v128, d: v128): v128 {
	return f32x4.sub(f32x4.mul(a, b), f32x4.mul(c, d));
}

function largestOfEight(list: usize): f32 {
	let largest: f32 = 0;
	for (let group = 0; group < 8; group++) {
		largest = floatAt(list, group) > largest ? floatAt(list, group) : largest;
	}

	return largest;
}

@inline
function sixBitsOf(value: f32, largest: f32): i32 {
	return min(63, nearestInteger((largest > 0 ? <f32>63 / largest : <f32>0) * value) & 0xFF);
}

/** Stores the first 16 bytes of a block of Q4_K or Q5_K, and leaves its levels in `levels`. */
function quantiseWithMinimums(from: usize, to: usize, top: i32, firstExcess: f32, trials: i32): i32 {
	for (let group = 0; group < 8; group += 4) {
		loadFourGroups(from + (group << 7), 128);
		searchWithMinimums(group, <f32>top, firstExcess, trials);
	}

	const largestScale = largestOfEight(scales);
	const largestMinimum = largestOfEight(minimums);
	const scaleUnit = asStored(largestScale / 63);
	const minimumUnit = asStored(largestMinimum / 63);
	for (let group = 0; group < 8; group++) {
		const scale = sixBitsOf(floatAt(scales, group), largestScale);
		const minimum = sixBitsOf(floatAt(minimums, group), largestMinimum);
		// The last four groups put their top two bits above the six of the first four.
		const at = to + group;
		if (group < 4) {
			store<u8>(at, scale, 4);
			store<u8>(at, minimum, 8);
		} else {
			store<u8>(at, (scale & 0xF) | ((minimum & 0xF) << 4), 8);
			store<u8>(at, load<u8>(at) | ((scale >> 4) << 6));
			store<u8>(at, load<u8>(at, 4) | ((minimum >> 4) << 6), 4);
		}

		const step = scaleUnit * <f32>scale;
		if (step == 0) {
			const shift = floatAt(trialMinimums, group);
			roundValues(from, group << 5, 32, shift, floatAt(trialInverses, group), false, 0, top);
		} else {
			roundValues(from, group << 5, 32, minimumUnit * <f32>minimum, step, true, 0, top);
		}
	}

	return storeScale(to, scaleUnit) + storeScale(to + 2, minimumUnit);
}

/** Stores the low four bits of all levels. A byte holds those of two values that are `distance` apart. */
function storeNibbles(to: usize, distance: usize): void {
	for (let at: usize = 0; at < 128; at += 16) {
		const low = levels + at + (at & ~(distance - 1));
		v128.store(to + at, toNibbles(v128.load(low), v128.load(low + distance)));
	}
}

/** Stores 32 bytes, each of which gathers the bits above the fourth of levels that are 32 apart. */
function storeHighBits(to: usize, from: usize, width: i32): void {
	for (let at: usize = 0; at < 32; at += 16) {
		let bits = i8x16.splat(0);
		for (let field = 0; field * width < 8; field++) {
			bits = v128.or(bits, i8x16.shl(i8x16.shr_u(v128.load(from + at + (field << 5)), 4), field * width));
		}

		v128.store(to + at, bits);
	}
}

export function quantiseQ4_K(from: usize, to: usize, blocks: i32): i32 {
	let overflows = 0;
	for (; blocks > 0; blocks--, from += 1024, to += 144) {
		overflows += quantiseWithMinimums(from, to, 15, -1, 21);
		storeNibbles(to + 16, 32);
	}

	return overflows;
}

export function quantiseQ5_K(from: usize, to: usize, blocks: i32): i32 {
	let overflows = 0;
	for (; blocks > 0; blocks--, from += 1024, to += 176) {
		overflows += quantiseWithMinimums(from, to, 31, -0.5, 16);
		storeHighBits(to + 16, levels, 1);
		storeNibbles(to + 48, 32);
	}

	return overflows;
}

/** Fits a scale to four groups of 16. Each trial puts a group's peak within a level of -32, which is tried first. */
function searchSigned(firstGroup: i32): void {
	const zero = f32x4.splat(0);
	const bottom = f32x4.splat(-32);
	const top = f32x4.splat(31);
	let peak = zero;
	for (let at: usize = 0; at < 256; at += 16) {
		const value = v128.load(values + at);
		const weight = f32x4.mul(value, value);
		peak = v128.bitselect(value, peak, f32x4.gt(f32x4.abs(value), f32x4.abs(peak)));
		v128.store(weights + at, weight);
		v128.store(products + at, f32x4.mul(weight, value));
	}

	let scale = zero;
	let bestFit = zero;
	let bestInverse = zero;
	for (let trial = 0; trial < 19; trial++) {
		const tenths = trial == 0 ? 0 : trial - (trial < 10 ? 10 : 9);
		const inverse = f32x4.div(f32x4.splat(-(<f32>32 + <f32>0.1 * <f32>tenths)), peak);
		let sumOfProducts = zero;
		let sumOfSquares = zero;
		for (let at: usize = 0; at < 256; at += 16) {
			const level = nearestWithin(f32x4.mul(inverse, v128.load(values + at)), bottom, top);
			sumOfProducts = f32x4.add(sumOfProducts, f32x4.mul(v128.load(products + at), level));
			sumOfSquares = f32x4.add(sumOfSquares, f32x4.mul(f32x4.mul(v128.load(weights + at), level), level));
		}

		const fitsBetter = f32x4.gt(f32x4.mul(sumOfProducts, sumOfProducts), f32x4.mul(bestFit, sumOfSquares));
		const isBetter = trial == 0 ? i32x4.splat(-1) : v128.and(f32x4.gt(sumOfSquares, zero), fitsBetter);
		const fittedScale = f32x4.div(sumOfProducts, sumOfSquares);
		scale = v128.bitselect(fittedScale, scale, isBetter);
		bestFit = v128.bitselect(f32x4.mul(fittedScale, sumOfProducts), bestFit, isBetter);
		bestInverse = v128.bitselect(inverse, bestInverse, isBetter);
	}

	const counts = f32x4.ge(f32x4.abs(peak), f32x4.splat(negligible));
	v128.store(scales + (firstGroup << 2), v128.and(counts, scale));
	v128.store(trialInverses + (firstGroup << 2), v128.and(counts, bestInverse));
}

function quantiseSigned(from: usize, to: usize): i32 {
	for (let group = 0; group < 16; group += 4) {
		loadFourGroups(from + (group << 6), 64);
		searchSigned(group);
	}

	let peak: f32 = 0;
	for (let group = 0; group < 16; group++) {
		// The sums of a search overflow long after float16 does.
		if (!isFinite(floatAt(scales, group))) {
			return 1;
		}

		peak = abs(floatAt(scales, group)) > abs(peak) ? floatAt(scales, group) : peak;
	}

	if (abs(peak) < negligible) {
		memory.fill(to, 0, 210);
		return 0;
	}

	const inverse = <f32>-128 / peak;
	const unit = asStored(1 / inverse);
	for (let group = 0; group < 16; group++) {
		const scale = min(127, nearestInteger(inverse * floatAt(scales, group)));
		store<i8>(to + group, scale, 192);
		const step = unit * <f32>scale;
		if (step == 0) {
			const trialInverse = floatAt(trialInverses, group);
			roundValues(from, group << 4, 16, 0, trialInverse, false, trialInverse == 0 ? 0 : 32, 63);
		} else {
			roundValues(from, group << 4, 16, 0, step, true, 32, 63);
		}
	}

	storeNibbles(to, 64);
	storeHighBits(to + 128, levels, 2);
	storeHighBits(to + 160, levels + 128, 2);
	return storeScale(to + 208, unit);
}

export function quantiseQ6_K(from: usize, to: usize, blocks: i32): i32 {
	let overflows = 0;
	for (; blocks > 0; blocks--, from += 1024, to += 210) {
		overflows += quantiseSigned(from, to);
	}

	return overflows;
}
