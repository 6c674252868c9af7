// Arithmetic in float64.

export function promote(from: usize, to: usize, count: usize): void {
	for (let index: usize = 0; index < count; index += 2) {
		v128.store(to + (index << 3), f64x2.promote_low_f32x4(v128.load64_zero(from + (index << 2))));
	}
}

export function demote(from: usize, to: usize, count: usize): void {
	for (let index: usize = 0; index < count; index += 2) {
		v128.store64_lane(to + (index << 2), f32x4.demote_f64x2_zero(v128.load(from + (index << 3))), 0);
	}
}

export function accumulateScaled(from: usize, sum: usize, count: usize, weight: f64, isFirst: bool): void {
	const weights = f64x2.splat(weight);
	for (let at: usize = 0; at < count << 3; at += 16) {
		const term = f64x2.mul(v128.load(from + at), weights);
		// Start from the first term, not from zero: 0 + -0 loses the sign.
		v128.store(sum + at, isFirst ? term : f64x2.add(v128.load(sum + at), term));
	}
}

// Stores three doubles at `results`: the sum of a², the sum of (b - a)², and the largest |b - a|.
export function difference(a: usize, b: usize, count: usize, results: usize): void {
	let base = f64x2.splat(0);
	let change = f64x2.splat(0);
	let largest = f64x2.splat(0);
	for (let at: usize = 0; at < count << 3; at += 16) {
		const values = v128.load(a + at);
		const step = f64x2.sub(v128.load(b + at), values);
		base = f64x2.add(base, f64x2.mul(values, values));
		change = f64x2.add(change, f64x2.mul(step, step));
		largest = f64x2.pmax(largest, f64x2.abs(step));
	}

	store<f64>(results, f64x2.extract_lane(base, 0) + f64x2.extract_lane(base, 1));
	store<f64>(results, f64x2.extract_lane(change, 0) + f64x2.extract_lane(change, 1), 8);
	store<f64>(results, max(f64x2.extract_lane(largest, 0), f64x2.extract_lane(largest, 1)), 16);
}
