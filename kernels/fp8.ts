// Encodes floats as E4M3, with a scale for each block of a band of rows.
import {BF16, F16, F32, loadLanes, roundLanes} from './lanes';

// Raises each of `peaks` to the largest magnitude in its block of columns. A NaN is larger than all else.
export function raisePeaks(dtype: i32, from: usize, rows: usize, columns: usize, length: usize, peaks: usize): void {
	if (dtype == BF16) {
		raiseAll(BF16, from, rows, columns, length, peaks);
	} else if (dtype == F16) {
		raiseAll(F16, from, rows, columns, length, peaks);
	} else {
		raiseAll(F32, from, rows, columns, length, peaks);
	}
}

// A code is the nearest to value * factor or, with `divides`, to value / factor as the dtype rounds that.
// It adds the squares of the values and of their errors to the two doubles at `sums`. 64 spare bytes follow those.
export function encodeE4M3(
	dtype: i32, divides: bool, from: usize, to: usize, rows: usize, columns: usize, length: usize, factors: usize,
	sums: usize,
): void {
	if (dtype == BF16 && divides) {
		encodeAll(BF16, true, from, to, rows, columns, length, factors, sums);
	} else if (dtype == BF16) {
		encodeAll(BF16, false, from, to, rows, columns, length, factors, sums);
	} else if (dtype == F16) {
		encodeAll(F16, divides, from, to, rows, columns, length, factors, sums);
	} else {
		encodeAll(F32, divides, from, to, rows, columns, length, factors, sums);
	}
}

// Without their sign, floats order as integers do.
@inline
function raiseAll(dtype: i32, from: usize, rows: usize, columns: usize, length: usize, peaks: usize): void {
	const shift: usize = dtype == F32 ? 2 : 1;
	const unsigned = dtype == F32 ? i32x4.splat(0x7FFFFFFF) : i16x8.splat(0x7FFF);
	let at = from;
	for (let row: usize = 0; row < rows; row++) {
		let peak = peaks;
		for (let column: usize = 0; column < columns; column += length) {
			const end = at + (min(length, columns - column) << shift);
			let highest = i32x4.splat(0);
			for (; at + 64 <= end; at += 64) {
				const a = higher(dtype, v128.and(v128.load(at), unsigned), v128.and(v128.load(at, 16), unsigned));
				const b = higher(dtype, v128.and(v128.load(at, 32), unsigned), v128.and(v128.load(at, 48), unsigned));
				highest = higher(dtype, highest, higher(dtype, a, b));
			}

			for (; at < end; at += 1 << shift) {
				const one = dtype == F32 ? v128.load32_splat(at) : v128.load16_splat(at);
				highest = higher(dtype, highest, v128.and(one, unsigned));
			}

			highest = higher(dtype, highest, i32x4.shuffle(highest, highest, 2, 3, 0, 1));
			highest = higher(dtype, highest, i32x4.shuffle(highest, highest, 1, 0, 3, 2));
			const before = load<i32>(peak);
			if (dtype != F32) {
				v128.store32_lane(peak, i16x8.max_s(highest, i32x4.shr_u(highest, 16)), 0);
				highest = loadLanes(dtype, peak, 0);
			}

			store<i32>(peak, max(before, i32x4.extract_lane(highest, 0)));
			peak += 4;
		}
	}
}

@inline
function higher(dtype: i32, a: v128, b: v128): v128 {
	return dtype == F32 ? i32x4.max_s(a, b) : i16x8.max_s(a, b);
}

@inline
function encodeAll(
	dtype: i32, divides: bool, from: usize, to: usize, rows: usize, columns: usize, length: usize, factors: usize,
	sums: usize,
): void {
	const shift: usize = dtype == F32 ? 2 : 1;
	const spare = sums + 16;
	let squares = f64x2.splat(0);
	let errors = f64x2.splat(0);
	let index: usize = 0;
	for (let row: usize = 0; row < rows; row++) {
		for (let column: usize = 0, block: usize = 0; column < columns; column += length, block += 4) {
			const end = index + min(length, columns - column);
			const factor = v128.load32_splat(factors + block);
			let blockSquares = f32x4.splat(0);
			let blockErrors = f32x4.splat(0);
			for (; index < end; index += 8) {
				let at = from + (index << shift);
				if (index + 8 > end) {
					// The values of the next row must not count towards this one's error.
					for (let byte: usize = 0; byte < 32; byte++) {
						store<u8>(spare + byte, byte < (end - index) << shift ? load<u8>(at + byte) : 0);
					}

					at = spare;
				}

				const lowValues = loadLanes(dtype, at, 0);
				const highValues = loadLanes(dtype, at, 4);
				const low = scaledMagnitudes(divides, lowValues, factor);
				const high = scaledMagnitudes(divides, highValues, factor);
				const lowClamped = clamped(dtype, divides, low);
				const highClamped = clamped(dtype, divides, high);
				const lowBias = biasOf(lowClamped);
				const highBias = biasOf(highClamped);
				const lowSum = f32x4.add(lowClamped, lowBias);
				const highSum = f32x4.add(highClamped, highBias);

				const magnitudes = i16x8.narrow_i32x4_s(codesOf(lowSum), codesOf(highSum));
				const signs = v128.and(i16x8.narrow_i32x4_s(lowValues, highValues), i16x8.splat(<i16>0x8000));
				const codes = v128.or(i16x8.sub(magnitudes, i16x8.splat((121 + 20) << 3)), i16x8.shr_u(signs, 8));
				v128.store64_lane(to + index, i8x16.narrow_i16x8_u(codes, codes), 0);

				const lowError = f32x4.sub(f32x4.sub(lowSum, lowBias), low);
				const highError = f32x4.sub(f32x4.sub(highSum, highBias), high);
				blockSquares = f32x4.add(blockSquares, squaresOf(low, high));
				blockErrors = f32x4.add(blockErrors, squaresOf(lowError, highError));
			}

			index = end;
			const wide = f64x2.promote_low_f32x4(factor);
			const scale = divides ? wide : f64x2.div(f64x2.splat(1), wide);
			squares = f64x2.add(squares, f64x2.mul(folded(blockSquares), f64x2.mul(scale, scale)));
			errors = f64x2.add(errors, f64x2.mul(folded(blockErrors), f64x2.mul(scale, scale)));
		}
	}

	const totals = f64x2.add(f64x2.shuffle(squares, errors, 0, 2), f64x2.shuffle(squares, errors, 1, 3));
	v128.store(sums, f64x2.add(v128.load(sums), totals));
}

@inline
function scaledMagnitudes(divides: bool, values: v128, factor: v128): v128 {
	return f32x4.abs(divides ? f32x4.div(values, factor) : f32x4.mul(values, factor));
}

@inline
function clamped(dtype: i32, divides: bool, magnitudes: v128): v128 {
	const rounded = divides && dtype != F32 ? roundLanes(dtype, magnitudes) : magnitudes;
	return i32x4.min_s(rounded, f32x4.splat(448));
}

// The power of two whose last place is E4M3's step at each magnitude, so that adding it rounds to nearest even.
@inline
function biasOf(magnitudes: v128): v128 {
	const power = i32x4.max_s(v128.and(magnitudes, i32x4.splat(0x7F800000)), i32x4.splat(121 << 23));
	return i32x4.add(power, i32x4.splat(20 << 23));
}

// Such a sum has the number of steps in its lowest bits. With 8 codes for each power of two, that gives the code.
@inline
function codesOf(sums: v128): v128 {
	return i32x4.add(i32x4.shr_u(sums, 20), v128.and(sums, i32x4.splat(0xFF)));
}

@inline
function squaresOf(a: v128, b: v128): v128 {
	return f32x4.add(f32x4.mul(a, a), f32x4.mul(b, b));
}

@inline
function folded(sums: v128): v128 {
	return f64x2.promote_low_f32x4(f32x4.add(sums, i32x4.shuffle(sums, sums, 2, 3, 0, 1)));
}
