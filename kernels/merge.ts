// Merges of several models' values, in float32, and the statistics that they need. An update is a model's value less
// the base's. The inputs are all BF16 or all F32, and no count is 0.
//
// Each export picks a loop that has its options as constants. It does so with `switch`, since the compiler joins the
// arms of an `if` that differ only in one. The loops test at their end, since V8 moves constants out of no others.
import {BF16, F32, loadLanes, storeEight} from './lanes';

// What a term takes from its model. These are the `termKinds` of source/engine/operations/merge/terms.ts.
const VALUES = 0;
const UPDATES = 2;
const LARGEST = 4;
const RANDOM = 6;

// The first and the last four of eight values. BF16 is widened by putting zeros between its values.
@inline
function loadLow(dtype: i32, values: usize, index: usize): v128 {
	return dtype == F32
		? v128.load(values + (index << 2))
		: v128.shuffle<u16>(i32x4.splat(0), v128.load(values + (index << 1)), 0, 8, 1, 9, 2, 10, 3, 11);
}

@inline
function loadHigh(dtype: i32, values: usize, index: usize): v128 {
	return dtype == F32
		? v128.load(values + (index << 2), 16)
		: v128.shuffle<u16>(i32x4.splat(0), v128.load(values + (index << 1)), 4, 12, 5, 13, 6, 14, 7, 15);
}

// Adds `factor` times what a term takes to `sums`. Where updates are dropped, it is also put at `parts`.
// An update is kept if the bits of its magnitude, or its draw, are at least `limit` as a signed integer.
// `first` is the number of the first element in its tensor.
export function addTerm(
	dtype: i32, kind: i32, base: usize, values: usize, count: usize, first: i32, limit: i32, keyA: i32, keyB: i32,
	factor: f32, sums: usize, parts: usize,
): void {
	switch (dtype + kind) {
		case BF16 + VALUES:
			addAll(BF16, VALUES, base, values, count, first, limit, keyA, keyB, factor, sums, parts);
			break;
		case BF16 + UPDATES:
			addAll(BF16, UPDATES, base, values, count, first, limit, keyA, keyB, factor, sums, parts);
			break;
		case BF16 + LARGEST:
			addAll(BF16, LARGEST, base, values, count, first, limit, keyA, keyB, factor, sums, parts);
			break;
		case BF16 + RANDOM:
			addAll(BF16, RANDOM, base, values, count, first, limit, keyA, keyB, factor, sums, parts);
			break;
		case F32 + VALUES:
			addAll(F32, VALUES, base, values, count, first, limit, keyA, keyB, factor, sums, parts);
			break;
		case F32 + UPDATES:
			addAll(F32, UPDATES, base, values, count, first, limit, keyA, keyB, factor, sums, parts);
			break;
		case F32 + LARGEST:
			addAll(F32, LARGEST, base, values, count, first, limit, keyA, keyB, factor, sums, parts);
			break;
		default:
			addAll(F32, RANDOM, base, values, count, first, limit, keyA, keyB, factor, sums, parts);
	}
}

@inline
function addAll(
	dtype: i32, kind: i32, base: usize, values: usize, count: usize, first: i32, limit: i32, keyA: i32, keyB: i32,
	factor: f32, sums: usize, parts: usize,
): void {
	let counter = counterAt(first, keyA);
	let index: usize = 0;
	do {
		let low = loadLow(dtype, values, index);
		let high = loadHigh(dtype, values, index);
		if (kind != VALUES) {
			low = thinned(kind, f32x4.sub(low, loadLow(dtype, base, index)), limit, counter, keyB);
			high = thinned(kind, f32x4.sub(high, loadHigh(dtype, base, index)), limit, advanced(counter, 4), keyB);
		}

		low = f32x4.mul(low, f32x4.splat(factor));
		high = f32x4.mul(high, f32x4.splat(factor));
		if (kind >= LARGEST) {
			storeEight(F32, parts, index, low, high);
		}

		low = f32x4.add(loadLow(F32, sums, index), low);
		high = f32x4.add(loadHigh(F32, sums, index), high);
		storeEight(F32, sums, index, low, high);
		counter = advanced(counter, 8);
		index += 8;
	} while (index < count);
}

@inline
function thinned(kind: i32, updates: v128, limit: i32, counter: v128, key: i32): v128 {
	if (kind == UPDATES) {
		return updates;
	}

	const rank = kind == LARGEST ? v128.and(updates, i32x4.splat(0x7FFFFFFF)) : draw(counter, key);
	return v128.andnot(updates, i32x4.lt_s(rank, i32x4.splat(limit)));
}

// A draw depends only on the keys and the element's number, so it is the same however the tensor is cut. This is
// SplitMix in 32 bits: a counter that steps by the golden ratio, and two rounds of a hash.
const GOLDEN = <i32>0x9E3779B9;

@inline
function counterAt(first: i32, key: i32): v128 {
	return i32x4.add(i32x4.splat(first * GOLDEN + key), i32x4(0, GOLDEN, 2 * GOLDEN, 3 * GOLDEN));
}

@inline
function advanced(counter: v128, steps: i32): v128 {
	return i32x4.add(counter, i32x4.splat(steps * GOLDEN));
}

@inline
function draw(counter: v128, key: i32): v128 {
	const once = i32x4.mul(v128.xor(counter, i32x4.shr_u(counter, 16)), i32x4.splat(0x21F0AAAD));
	const keyed = v128.xor(once, i32x4.splat(key));
	return i32x4.mul(v128.xor(keyed, i32x4.shr_u(keyed, 15)), i32x4.splat(0x735A2D97));
}

// Where a part has the sign of the vote, adds it to `sums` and its weight to `weights`. A vote of 0 is for plus.
export function addAgreeing(votes: usize, parts: usize, count: usize, weight: f32, sums: usize, weights: usize): void {
	const zero = f32x4.splat(0);
	let at: usize = 0;
	do {
		const part = v128.load(parts + at);
		const flip = i32x4.shl(f32x4.lt(v128.load(votes + at), zero), 31);
		const agrees = f32x4.gt(v128.xor(part, flip), zero);
		v128.store(sums + at, f32x4.add(v128.load(sums + at), v128.and(part, agrees)));
		v128.store(weights + at, f32x4.add(v128.load(weights + at), v128.and(f32x4.splat(weight), agrees)));
		at += 16;
	} while (at < count << 2);
}

// Divides each sum by its weight, unless that is 0.
export function divideByWeights(sums: usize, weights: usize, count: usize): void {
	let at: usize = 0;
	do {
		const weight = v128.load(weights + at);
		const divisor = v128.bitselect(f32x4.splat(1), weight, f32x4.eq(weight, f32x4.splat(0)));
		v128.store(sums + at, f32x4.div(v128.load(sums + at), divisor));
		at += 16;
	} while (at < count << 2);
}

export function scaleSums(sums: usize, count: usize, divisor: f32, factor: f32): void {
	let at: usize = 0;
	do {
		v128.store(sums + at, f32x4.mul(f32x4.div(v128.load(sums + at), f32x4.splat(divisor)), f32x4.splat(factor)));
		at += 16;
	} while (at < count << 2);
}

// Rounds results to BF16, to the nearest even. It is quicker than `narrow`, since no NaN here has a payload to lose.
export function roundToBfloat(from: usize, to: usize, count: usize): void {
	let index: usize = 0;
	do {
		const low = upperHalves(loadLow(F32, from, index));
		v128.store(to + (index << 1), i16x8.narrow_i32x4_s(low, upperHalves(loadHigh(F32, from, index))));
		index += 8;
	} while (index < count);
}

@inline
function upperHalves(bits: v128): v128 {
	const isOdd = i32x4.shr_u(i32x4.shl(bits, 15), 31);
	return i32x4.shr_s(i32x4.add(i32x4.add(bits, i32x4.splat(0x7FFF)), isOdd), 16);
}

// Short float32 sums go into float64 totals, which keeps about seven digits at any length.
const BLOCK: usize = 1024;

@inline
function addLanes(total: usize, lanes: v128): void {
	const low = <f64>f32x4.extract_lane(lanes, 0) + <f64>f32x4.extract_lane(lanes, 1);
	store<f64>(total, load<f64>(total) + low + <f64>f32x4.extract_lane(lanes, 2) + <f64>f32x4.extract_lane(lanes, 3));
}

// Adds the L1 norms of a model's updates, and of those that `addTerm` keeps, to the two doubles at `totals`.
export function addNorms(
	dtype: i32, kind: i32, base: usize, values: usize, count: usize, first: i32, limit: i32, keyA: i32, keyB: i32,
	totals: usize,
): void {
	switch (dtype + kind) {
		case BF16 + LARGEST: addAllNorms(BF16, LARGEST, base, values, count, first, limit, keyA, keyB, totals); break;
		case BF16 + RANDOM: addAllNorms(BF16, RANDOM, base, values, count, first, limit, keyA, keyB, totals); break;
		case F32 + LARGEST: addAllNorms(F32, LARGEST, base, values, count, first, limit, keyA, keyB, totals); break;
		default: addAllNorms(F32, RANDOM, base, values, count, first, limit, keyA, keyB, totals);
	}
}

@inline
function addAllNorms(
	dtype: i32, kind: i32, base: usize, values: usize, count: usize, first: i32, limit: i32, keyA: i32, keyB: i32,
	totals: usize,
): void {
	const unsigned = i32x4.splat(0x7FFFFFFF);
	let counter = counterAt(first, keyA);
	let index: usize = 0;
	do {
		const end = min(index + BLOCK, count);
		let all = f32x4.splat(0);
		let kept = all;
		do {
			const low = v128.and(f32x4.sub(loadLow(dtype, values, index), loadLow(dtype, base, index)), unsigned);
			const high = v128.and(f32x4.sub(loadHigh(dtype, values, index), loadHigh(dtype, base, index)), unsigned);
			const lowKept = thinned(kind, low, limit, counter, keyB);
			all = f32x4.add(all, f32x4.add(low, high));
			kept = f32x4.add(kept, f32x4.add(lowKept, thinned(kind, high, limit, advanced(counter, 4), keyB)));
			counter = advanced(counter, 8);
			index += 8;
		} while (index < end);

		addLanes(totals, all);
		addLanes(totals + 8, kept);
	} while (index < count);
}

// Adds a·a, b·b and a·b to the three doubles at `totals`: those of the values, or those of the updates.
export function addProducts(dtype: i32, kind: i32, base: usize, a: usize, b: usize, count: usize, totals: usize): void {
	// The next row of a matrix may follow, in place of zeros.
	const whole = count & ~7;
	for (let index = whole; index < count; index++) {
		const origin = kind == VALUES ? <f32>0 : f32x4.extract_lane(loadLanes(dtype, base, index), 0);
		const first = <f64>(f32x4.extract_lane(loadLanes(dtype, a, index), 0) - origin);
		const second = <f64>(f32x4.extract_lane(loadLanes(dtype, b, index), 0) - origin);
		store<f64>(totals, load<f64>(totals) + first * first);
		store<f64>(totals, load<f64>(totals, 8) + second * second, 8);
		store<f64>(totals, load<f64>(totals, 16) + first * second, 16);
	}

	switch (dtype + kind) {
		case BF16 + VALUES: addAllProducts(BF16, VALUES, base, a, b, whole, totals); break;
		case BF16 + UPDATES: addAllProducts(BF16, UPDATES, base, a, b, whole, totals); break;
		case F32 + VALUES: addAllProducts(F32, VALUES, base, a, b, whole, totals); break;
		default: addAllProducts(F32, UPDATES, base, a, b, whole, totals);
	}
}

@inline
function addAllProducts(dtype: i32, kind: i32, base: usize, a: usize, b: usize, count: usize, totals: usize): void {
	const zero = f32x4.splat(0);
	let index: usize = 0;
	while (index < count) {
		const end = min(index + BLOCK, count);
		let aa = zero;
		let bb = zero;
		let ab = zero;
		do {
			let aLow = loadLow(dtype, a, index);
			let aHigh = loadHigh(dtype, a, index);
			let bLow = loadLow(dtype, b, index);
			let bHigh = loadHigh(dtype, b, index);
			if (kind == UPDATES) {
				const low = loadLow(dtype, base, index);
				const high = loadHigh(dtype, base, index);
				aLow = f32x4.sub(aLow, low);
				aHigh = f32x4.sub(aHigh, high);
				bLow = f32x4.sub(bLow, low);
				bHigh = f32x4.sub(bHigh, high);
			}

			aa = f32x4.add(aa, f32x4.add(f32x4.mul(aLow, aLow), f32x4.mul(aHigh, aHigh)));
			bb = f32x4.add(bb, f32x4.add(f32x4.mul(bLow, bLow), f32x4.mul(bHigh, bHigh)));
			ab = f32x4.add(ab, f32x4.add(f32x4.mul(aLow, bLow), f32x4.mul(aHigh, bHigh)));
			index += 8;
		} while (index < end);

		addLanes(totals, aa);
		addLanes(totals + 8, bb);
		addLanes(totals + 16, ab);
	}
}
