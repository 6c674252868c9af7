// Merges of several models' values, in float32, and the statistics that they need. An update is a model's value less
// the base's. Each export branches on its options once, so that the inlined loop has them as constants.
import {BF16, F16, F32, loadLanes, storeEight} from './lanes';

// What a term takes from its model. These are the `termKinds` of source/engine/operations/merge/terms.ts.
const VALUES = 0;
const UPDATES = 1;
const LARGEST_UPDATES = 2;
const RANDOM_UPDATES = 3;

// One model's part in a sum, as `withTerms` lays it out.
@unmanaged
class Term {
	values: usize;
	factor: f32;
	weight: f32;
	// An update is kept if the bits of its magnitude are above this, or if its draw is at most this.
	limit: i32;
	firstKey: i32;
	secondKey: i32;
}

// to = base + lambda × Σ terms / divisor, for the elements `from` to `end`. Element 0 is number `origin` of its tensor.
export function sumTerms(
	dtype: i32, kind: i32, base: usize, terms: usize, termsEnd: usize, from: usize, end: usize, origin: i32,
	toDtype: i32, to: usize, lambda: f32, divisor: f32,
): void {
	if (dtype == BF16) {
		sumOfKind(BF16, kind, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, divisor);
	} else if (dtype == F16) {
		sumOfKind(F16, kind, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, divisor);
	} else {
		sumOfKind(F32, kind, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, divisor);
	}
}

@inline
function sumOfKind(
	dtype: i32, kind: i32, base: usize, terms: usize, termsEnd: usize, from: usize, end: usize, origin: i32,
	toDtype: i32, to: usize, lambda: f32, divisor: f32,
): void {
	if (kind == VALUES) {
		sumAll(dtype, VALUES, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, divisor);
	} else if (kind == UPDATES) {
		sumAll(dtype, UPDATES, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, divisor);
	} else {
		sumAll(dtype, RANDOM_UPDATES, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, divisor);
	}
}

@inline
function sumAll(
	dtype: i32, kind: i32, base: usize, terms: usize, termsEnd: usize, from: usize, end: usize, origin: i32,
	toDtype: i32, to: usize, lambda: f32, divisor: f32,
): void {
	const zero = f32x4.splat(0);
	const lambdas = f32x4.splat(lambda);
	const divisors = f32x4.splat(divisor);
	const isScaled = lambda != 1 || divisor != 1;
	for (let index = from; index < end; index += 16) {
		const base0 = kind == VALUES ? zero : loadLanes(dtype, base, index);
		const base1 = kind == VALUES ? zero : loadLanes(dtype, base, index + 4);
		const base2 = kind == VALUES ? zero : loadLanes(dtype, base, index + 8);
		const base3 = kind == VALUES ? zero : loadLanes(dtype, base, index + 12);
		let sum0 = zero;
		let sum1 = zero;
		let sum2 = zero;
		let sum3 = zero;
		for (let at = terms; at < termsEnd; at += offsetof<Term>()) {
			const term = changetype<Term>(at);
			const factor = f32x4.splat(term.factor);
			sum0 = f32x4.add(sum0, f32x4.mul(factor, lanesOf(dtype, kind, term, base0, index, origin)));
			sum1 = f32x4.add(sum1, f32x4.mul(factor, lanesOf(dtype, kind, term, base1, index + 4, origin)));
			sum2 = f32x4.add(sum2, f32x4.mul(factor, lanesOf(dtype, kind, term, base2, index + 8, origin)));
			sum3 = f32x4.add(sum3, f32x4.mul(factor, lanesOf(dtype, kind, term, base3, index + 12, origin)));
		}

		if (isScaled) {
			sum0 = f32x4.mul(f32x4.div(sum0, divisors), lambdas);
			sum1 = f32x4.mul(f32x4.div(sum1, divisors), lambdas);
			sum2 = f32x4.mul(f32x4.div(sum2, divisors), lambdas);
			sum3 = f32x4.mul(f32x4.div(sum3, divisors), lambdas);
		}

		storeEight(toDtype, to, index, f32x4.add(base0, sum0), f32x4.add(base1, sum1));
		storeEight(toDtype, to, index + 8, f32x4.add(base2, sum2), f32x4.add(base3, sum3));
	}
}

// As `sumTerms`, but only the terms that have the sign of their sum count, and the divisor is the sum of their weights.
export function electTerms(
	dtype: i32, kind: i32, base: usize, terms: usize, termsEnd: usize, from: usize, end: usize, origin: i32,
	toDtype: i32, to: usize, lambda: f32, normalizes: bool,
): void {
	if (dtype == BF16) {
		electAll(BF16, kind, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, normalizes);
	} else if (dtype == F16) {
		electAll(F16, kind, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, normalizes);
	} else {
		electAll(F32, kind, base, terms, termsEnd, from, end, origin, toDtype, to, lambda, normalizes);
	}
}

@inline
function electAll(
	dtype: i32, kind: i32, base: usize, terms: usize, termsEnd: usize, from: usize, end: usize, origin: i32,
	toDtype: i32, to: usize, lambda: f32, normalizes: bool,
): void {
	for (let index = from; index < end; index += 8) {
		const low = electLanes(dtype, kind, base, terms, termsEnd, index, origin, lambda, normalizes);
		const high = electLanes(dtype, kind, base, terms, termsEnd, index + 4, origin, lambda, normalizes);
		storeEight(toDtype, to, index, low, high);
	}
}

@inline
function electLanes(
	dtype: i32, kind: i32, base: usize, terms: usize, termsEnd: usize, index: usize, origin: i32,
	lambda: f32, normalizes: bool,
): v128 {
	const zero = f32x4.splat(0);
	const bases = loadLanes(dtype, base, index);
	let vote = zero;
	let positive = zero;
	let negative = zero;
	let positiveWeight = zero;
	let negativeWeight = zero;
	for (let at = terms; at < termsEnd; at += offsetof<Term>()) {
		const term = changetype<Term>(at);
		const update = kind == LARGEST_UPDATES
			? lanesOf(dtype, LARGEST_UPDATES, term, bases, index, origin)
			: lanesOf(dtype, RANDOM_UPDATES, term, bases, index, origin);
		const weighted = f32x4.mul(update, f32x4.splat(term.factor));
		const weight = f32x4.splat(term.weight);
		const isPositive = f32x4.gt(weighted, zero);
		const isNegative = f32x4.lt(weighted, zero);
		vote = f32x4.add(vote, weighted);
		positive = f32x4.add(positive, v128.and(weighted, isPositive));
		negative = f32x4.add(negative, v128.and(weighted, isNegative));
		positiveWeight = f32x4.add(positiveWeight, v128.and(weight, isPositive));
		negativeWeight = f32x4.add(negativeWeight, v128.and(weight, isNegative));
	}

	const isPlus = f32x4.ge(vote, zero);
	let sum = v128.bitselect(positive, negative, isPlus);
	if (normalizes) {
		const weights = v128.bitselect(positiveWeight, negativeWeight, isPlus);
		sum = f32x4.div(sum, v128.bitselect(f32x4.splat(1), weights, f32x4.eq(weights, zero)));
	}

	return f32x4.add(bases, f32x4.mul(sum, f32x4.splat(lambda)));
}

// Four of a term's values, with zeros for those that are not kept.
@inline
function lanesOf(dtype: i32, kind: i32, term: Term, bases: v128, index: usize, origin: i32): v128 {
	const values = loadLanes(dtype, term.values, index);
	if (kind == VALUES) {
		return values;
	}

	const updates = f32x4.sub(values, bases);
	if (kind == UPDATES) {
		return updates;
	}

	const limit = i32x4.splat(term.limit);
	if (kind == LARGEST_UPDATES) {
		return v128.and(updates, i32x4.gt_s(f32x4.abs(updates), limit));
	}

	// A draw depends only on the element's number, so it is the same however the tensor is cut.
	const numbers = i32x4.add(i32x4.splat(origin + <i32>index), i32x4(0, 1, 2, 3));
	const once = mix(v128.xor(numbers, i32x4.splat(term.firstKey)));
	return v128.and(updates, i32x4.le_u(mix(i32x4.add(once, i32x4.splat(term.secondKey))), limit));
}

// The finaliser of MurmurHash3.
@inline
function mix(lanes: v128): v128 {
	const first = i32x4.mul(v128.xor(lanes, i32x4.shr_u(lanes, 16)), i32x4.splat(0x85EBCA6B));
	const second = i32x4.mul(v128.xor(first, i32x4.shr_u(first, 13)), i32x4.splat(0xC2B2AE35));
	return v128.xor(second, i32x4.shr_u(second, 16));
}

// Short float32 sums go into float64 totals, which keeps about seven digits at any length.
const BLOCK: usize = 512;

@inline
function addLanes(total: usize, lanes: v128): void {
	const low = <f64>f32x4.extract_lane(lanes, 0) + <f64>f32x4.extract_lane(lanes, 1);
	store<f64>(total, load<f64>(total) + low + <f64>f32x4.extract_lane(lanes, 2) + <f64>f32x4.extract_lane(lanes, 3));
}

// Adds the L1 norms of a term's updates, and of those that are kept, to the two doubles at `totals`.
export function addNorms(dtype: i32, kind: i32, base: usize, term: usize, count: usize, origin: i32, totals: usize): void {
	if (dtype == BF16) {
		addAllNorms(BF16, kind, base, changetype<Term>(term), count, origin, totals);
	} else if (dtype == F16) {
		addAllNorms(F16, kind, base, changetype<Term>(term), count, origin, totals);
	} else {
		addAllNorms(F32, kind, base, changetype<Term>(term), count, origin, totals);
	}
}

@inline
function addAllNorms(dtype: i32, kind: i32, base: usize, term: Term, count: usize, origin: i32, totals: usize): void {
	for (let block: usize = 0; block < count; block += BLOCK) {
		const end = min(block + BLOCK, count);
		let all = f32x4.splat(0);
		let kept = all;
		for (let index = block; index < end; index += 4) {
			const bases = loadLanes(dtype, base, index);
			const thinned = kind == LARGEST_UPDATES
				? lanesOf(dtype, LARGEST_UPDATES, term, bases, index, origin)
				: lanesOf(dtype, RANDOM_UPDATES, term, bases, index, origin);
			all = f32x4.add(all, f32x4.abs(lanesOf(dtype, UPDATES, term, bases, index, origin)));
			kept = f32x4.add(kept, f32x4.abs(thinned));
		}

		addLanes(totals, all);
		addLanes(totals + 8, kept);
	}
}

// Adds a·a, b·b and a·b to the three doubles at `totals`. With a base, which 0 is not, they are those of the updates.
export function addProducts(dtype: i32, base: usize, a: usize, b: usize, count: usize, totals: usize): void {
	if (dtype == BF16) {
		addAllProducts(BF16, base, a, b, count, totals);
	} else if (dtype == F16) {
		addAllProducts(F16, base, a, b, count, totals);
	} else {
		addAllProducts(F32, base, a, b, count, totals);
	}
}

@inline
function addAllProducts(dtype: i32, base: usize, a: usize, b: usize, count: usize, totals: usize): void {
	// The next row of a matrix may follow, in place of zeros.
	const whole = count & ~7;
	for (let index = whole; index < count; index++) {
		const origin = base == 0 ? <f32>0 : f32x4.extract_lane(loadLanes(dtype, base, index), 0);
		const first = <f64>(f32x4.extract_lane(loadLanes(dtype, a, index), 0) - origin);
		const second = <f64>(f32x4.extract_lane(loadLanes(dtype, b, index), 0) - origin);
		store<f64>(totals, load<f64>(totals) + first * first);
		store<f64>(totals, load<f64>(totals, 8) + second * second, 8);
		store<f64>(totals, load<f64>(totals, 16) + first * second, 16);
	}

	for (let block: usize = 0; block < whole; block += BLOCK) {
		const end = min(block + BLOCK, whole);
		let aa = f32x4.splat(0);
		let bb = aa;
		let ab = aa;
		for (let index = block; index < end; index += 8) {
			let aLow = loadLanes(dtype, a, index);
			let aHigh = loadLanes(dtype, a, index + 4);
			let bLow = loadLanes(dtype, b, index);
			let bHigh = loadLanes(dtype, b, index + 4);
			if (base != 0) {
				const low = loadLanes(dtype, base, index);
				const high = loadLanes(dtype, base, index + 4);
				aLow = f32x4.sub(aLow, low);
				aHigh = f32x4.sub(aHigh, high);
				bLow = f32x4.sub(bLow, low);
				bHigh = f32x4.sub(bHigh, high);
			}

			aa = f32x4.add(aa, f32x4.add(f32x4.mul(aLow, aLow), f32x4.mul(aHigh, aHigh)));
			bb = f32x4.add(bb, f32x4.add(f32x4.mul(bLow, bLow), f32x4.mul(bHigh, bHigh)));
			ab = f32x4.add(ab, f32x4.add(f32x4.mul(aLow, bLow), f32x4.mul(aHigh, bHigh)));
		}

		addLanes(totals, aa);
		addLanes(totals + 8, bb);
		addLanes(totals + 16, ab);
	}
}
