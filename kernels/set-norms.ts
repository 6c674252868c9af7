// Sums and products along the rows (axis 0) or the columns (axis 1) of a row-major float32 matrix.

// Stores a float64 sum of squares for each row or column.
export function sumLineSquares(from: usize, rows: usize, columns: usize, sums: usize, axis: i32): void {
	memory.fill(sums, 0, (axis == 0 ? rows : columns) << 3);
	for (let row: usize = 0; row < rows; row++) {
		const values = from + ((row * columns) << 2);
		if (axis == 0) {
			store<f64>(sums + (row << 3), sumOfSquares(values, columns));
			continue;
		}

		for (let column: usize = 0; column < columns; column++) {
			const value = <f64>load<f32>(values + (column << 2));
			store<f64>(sums + (column << 3), load<f64>(sums + (column << 3)) + value * value);
		}
	}
}

@inline
function sumOfSquares(from: usize, count: usize): f64 {
	let low = f64x2.splat(0), high = low;
	let index: usize = 0;
	for (; index + 4 <= count; index += 4) {
		const first = f64x2.promote_low_f32x4(v128.load64_zero(from + (index << 2)));
		const second = f64x2.promote_low_f32x4(v128.load64_zero(from + (index << 2), 8));
		low = f64x2.add(low, f64x2.mul(first, first));
		high = f64x2.add(high, f64x2.mul(second, second));
	}

	const lanes = f64x2.add(low, high);
	let sum = f64x2.extract_lane(lanes, 0) + f64x2.extract_lane(lanes, 1);
	for (; index < count; index++) {
		const value = <f64>load<f32>(from + (index << 2));
		sum += value * value;
	}

	return sum;
}

// Multiplies each row or column, in place, by its float32 factor.
export function scaleLines(matrix: usize, rows: usize, columns: usize, factors: usize, axis: i32): void {
	for (let row: usize = 0; row < rows; row++) {
		const values = matrix + ((row * columns) << 2);
		let at: usize = 0;
		for (; at + 16 <= columns << 2; at += 16) {
			const factor = axis == 0 ? v128.load32_splat(factors + (row << 2)) : v128.load(factors + at);
			v128.store(values + at, f32x4.mul(v128.load(values + at), factor));
		}

		for (; at < columns << 2; at += 4) {
			store<f32>(values + at, load<f32>(values + at) * load<f32>(factors + (axis == 0 ? row << 2 : at)));
		}
	}
}
