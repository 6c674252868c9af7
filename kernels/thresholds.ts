// Finds the k-th largest update of a model. The bits of a magnitude sort as integers do, so a histogram of their upper
// half and then one of their lower half give it exactly. A histogram is 2^16 counts of 64 bits. Zeros need no count.
// The inputs, the switches and the loops are as in merge.ts.
import {BF16, F32, loadLanes} from './lanes';

@inline
function magnitudes(dtype: i32, base: usize, model: usize, index: usize): v128 {
	return v128.and(f32x4.sub(loadLanes(dtype, model, index), loadLanes(dtype, base, index)), i32x4.splat(0x7FFFFFFF));
}

@inline
function countIn(histogram: usize, bucket: i32): void {
	const at = histogram + (<usize>bucket << 3);
	store<u64>(at, load<u64>(at) + 1);
}

export function countUpperHalves(dtype: i32, base: usize, model: usize, count: usize, histogram: usize): void {
	switch (dtype) {
		case BF16: countAllUpperHalves(BF16, base, model, count, histogram); break;
		default: countAllUpperHalves(F32, base, model, count, histogram);
	}
}

@inline
function countAllUpperHalves(dtype: i32, base: usize, model: usize, count: usize, histogram: usize): void {
	// Most of a frozen or barely trained tensor's updates are zero, and each count would wait for the one before it.
	// So they go to the buckets of the negative numbers, which are never read, each lane to its own.
	const unused = i32x4(0x80000000, 0x80080000, 0x80100000, 0x80180000);
	const zero = i32x4.splat(0);
	let index: usize = 0;
	do {
		const bits = magnitudes(dtype, base, model, index);
		const lanes = v128.or(bits, v128.and(unused, i32x4.eq(bits, zero)));
		countIn(histogram, i16x8.extract_lane_u(lanes, 1));
		countIn(histogram, i16x8.extract_lane_u(lanes, 3));
		countIn(histogram, i16x8.extract_lane_u(lanes, 5));
		countIn(histogram, i16x8.extract_lane_u(lanes, 7));
		index += 4;
	} while (index < count);
}

// Counts the magnitudes that have this upper half. Those with a lower half of 0 are not put in the histogram, and their
// number is returned: half-precision updates are nearly all of that kind, and can then be counted four at a time.
export function countLowerHalves(
	dtype: i32, base: usize, model: usize, count: usize, upper: i32, histogram: usize,
): i32 {
	switch (dtype) {
		case BF16: return countAllLowerHalves(BF16, base, model, count, upper, histogram);
		default: return countAllLowerHalves(F32, base, model, count, upper, histogram);
	}
}

@inline
function countAllLowerHalves(dtype: i32, base: usize, model: usize, count: usize, upper: i32, histogram: usize): i32 {
	const uppers = i32x4.splat(upper);
	const rounds = i32x4.splat(upper << 16);
	let roundCounts = i32x4.splat(0);
	let index: usize = 0;
	do {
		const bits = magnitudes(dtype, base, model, index);
		const isRound = i32x4.eq(bits, rounds);
		const isOther = v128.xor(i32x4.eq(i32x4.shr_u(bits, 16), uppers), isRound);
		roundCounts = i32x4.sub(roundCounts, isRound);
		if (v128.any_true(isOther)) {
			// The other lanes go to bucket 0, which is never read.
			const lanes = v128.and(bits, isOther);
			countIn(histogram, i16x8.extract_lane_u(lanes, 0));
			countIn(histogram, i16x8.extract_lane_u(lanes, 2));
			countIn(histogram, i16x8.extract_lane_u(lanes, 4));
			countIn(histogram, i16x8.extract_lane_u(lanes, 6));
		}

		index += 4;
	} while (index < count);

	return i32x4.extract_lane(roundCounts, 0) + i32x4.extract_lane(roundCounts, 1)
		+ i32x4.extract_lane(roundCounts, 2) + i32x4.extract_lane(roundCounts, 3);
}

// The bucket, from `highest` down to 0, that holds the element of the rank at `rank`, which is a double that counts
// from 1. It is replaced by that element's rank within the bucket.
export function findBucket(histogram: usize, highest: i32, rank: usize): i32 {
	let left = <u64>load<f64>(rank);
	let bucket = highest;
	for (; bucket > 0; bucket--) {
		const count = load<u64>(histogram + (<usize>bucket << 3));
		if (count >= left) {
			break;
		}

		left -= count;
	}

	store<f64>(rank, <f64>left);
	return bucket;
}

// The index of the `rank`-th magnitude that has these bits. If there are fewer, it is -1 less their number.
export function findTie(dtype: i32, base: usize, model: usize, count: usize, bits: i32, rank: i32): i32 {
	switch (dtype) {
		case BF16: return findTieIn(BF16, base, model, count, bits, rank);
		default: return findTieIn(F32, base, model, count, bits, rank);
	}
}

@inline
function findTieIn(dtype: i32, base: usize, model: usize, count: usize, bits: i32, rank: i32): i32 {
	const wanted = i32x4.splat(bits);
	let found = 0;
	let index: usize = 0;
	do {
		let lanes = i32x4.bitmask(i32x4.eq(magnitudes(dtype, base, model, index), wanted));
		if (found + popcnt(lanes) >= rank) {
			while (++found < rank) {
				lanes &= lanes - 1;
			}

			return <i32>index + ctz(lanes);
		}

		found += popcnt(lanes);
		index += 4;
	} while (index < count);

	return -1 - found;
}
