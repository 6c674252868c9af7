// Decoding takes two passes over a run that stays in the cache: codes become float32, and those are scaled and rounded.
import {BF16, F16, F32, highBytes, lowBytes, storeEight} from './lanes';

// Every E4M3 value is a bfloat16, whose two bytes are put together for 16 codes at a time.
export function expandE4M3(codes: usize, to: usize, count: usize): void {
	// What turns the bytes that a normal code would have into those of the subnormals, and of zero.
	const highChanges = i8x16(0x3C, 0x07, 0x07, 0x07, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
	const lowChanges = i8x16(0, 0x10, <i8>0xA0, <i8>0xF0, 0x40, 0x70, 0x20, 0x10, 0, 0, 0, 0, 0, 0, 0, 0);
	const sevenBits = i8x16.splat(0x7F);
	const zero = i32x4.splat(0);
	for (let index: usize = 0; index < count; index += 16) {
		const bytes = v128.load(codes + index);
		const magnitude = v128.and(bytes, sevenBits);
		const exponent = i8x16.add(v128.and(i16x8.shr_u(magnitude, 4), i8x16.splat(0x07)), i8x16.splat(0x3C));
		const finite = v128.xor(exponent, i8x16.swizzle(highChanges, magnitude));
		const signAndNan = v128.or(v128.xor(bytes, magnitude), v128.and(i8x16.eq(magnitude, sevenBits), sevenBits));
		const high = v128.or(finite, signAndNan);
		const mantissa = v128.and(i16x8.shl(magnitude, 4), i8x16.splat(<i8>0xF0));
		const low = v128.xor(mantissa, i8x16.swizzle(lowChanges, magnitude));
		storeBytePlanes(to + (index << 2), zero, zero, low, high);
	}
}

export function expandInt8(codes: usize, to: usize, count: usize): void {
	for (let index: usize = 0; index < count; index += 8) {
		const halves = v128.load_ext<i8>(codes + index);
		v128.store(to + (index << 2), f32x4.convert_i32x4_s(i32x4.extend_low_i16x8_s(halves)));
		v128.store(to + (index << 2), f32x4.convert_i32x4_s(i32x4.extend_high_i16x8_s(halves)), 16);
	}
}

// `table` has the value of each of the 256 bytes.
export function expandBytes(codes: usize, to: usize, count: usize, table: usize): void {
	for (let index: usize = 0; index < count; index++) {
		store<f32>(to + (index << 2), load<f32>(table + (<usize>load<u8>(codes + index) << 2)));
	}
}

// `table` has the value of each of the 16 nibbles. A swizzle looks up one byte of 16 values at once.
export function expandNibbles(codes: usize, to: usize, count: usize, table: usize, isHighFirst: bool): void {
	const first = bytePlane(table, 0);
	const second = bytePlane(table, 8);
	const third = bytePlane(table, 16);
	const fourth = bytePlane(table, 24);
	const firstShift = isHighFirst ? 4 : 0;
	const secondShift = 4 - firstShift;
	for (let index: usize = 0; index < count; index += 16) {
		const bytes = v128.load64_zero(codes + (index >> 1));
		const pairs = lowBytes(i16x8.shr_u(bytes, firstShift), i16x8.shr_u(bytes, secondShift));
		const nibbles = v128.and(pairs, i8x16.splat(0x0F));
		storeBytePlanes(
			to + (index << 2),
			i8x16.swizzle(first, nibbles),
			i8x16.swizzle(second, nibbles),
			i8x16.swizzle(third, nibbles),
			i8x16.swizzle(fourth, nibbles),
		);
	}
}

// (value - zero point) * scale, rounded once. The first block has `firstLength` values. `zeroPoints` may be 0 for none.
export function scaleBlocks(
	dtype: i32, from: usize, to: usize, count: usize, firstLength: usize, length: usize, scales: usize,
	zeroPoints: usize,
): void {
	if (dtype == BF16) {
		scaleAll(BF16, from, to, count, firstLength, length, scales, zeroPoints);
	} else if (dtype == F16) {
		scaleAll(F16, from, to, count, firstLength, length, scales, zeroPoints);
	} else {
		scaleAll(F32, from, to, count, firstLength, length, scales, zeroPoints);
	}
}

// values / divisor * factor + offset, each step rounded to float32.
export function adjustSingles(values: usize, count: usize, divisor: f32, factor: f32, offset: f32): void {
	for (let at = values; at < values + (count << 2); at += 16) {
		const scaled = f32x4.mul(f32x4.div(v128.load(at), f32x4.splat(divisor)), f32x4.splat(factor));
		v128.store(at, f32x4.add(scaled, f32x4.splat(offset)));
	}
}

// A block's last vector may run into the next block, which then overwrites it.
@inline
function scaleAll(
	dtype: i32, from: usize, to: usize, count: usize, firstLength: usize, length: usize, scales: usize,
	zeroPoints: usize,
): void {
	let start: usize = 0;
	let end = min(firstLength, count);
	for (let block: usize = 0; start < count; block += 4) {
		const scale = v128.load32_splat(scales + block);
		const zeroPoint = f32x4.splat(zeroPoints == 0 ? 0 : load<f32>(zeroPoints + block));
		for (let index = start; index < end; index += 8) {
			const low = f32x4.mul(f32x4.sub(v128.load(from + (index << 2)), zeroPoint), scale);
			const high = f32x4.mul(f32x4.sub(v128.load(from + (index << 2), 16), zeroPoint), scale);
			storeEight(dtype, to, index, low, high);
		}

		start = end;
		end = min(end + length, count);
	}
}

// One byte of each of 16 float32 values.
@inline
function bytePlane(table: usize, shift: i32): v128 {
	const low = i16x8.narrow_i32x4_u(byteLanes(table, shift), byteLanes(table + 16, shift));
	return i8x16.narrow_i16x8_u(low, i16x8.narrow_i32x4_u(byteLanes(table + 32, shift), byteLanes(table + 48, shift)));
}

@inline
function byteLanes(at: usize, shift: i32): v128 {
	return v128.and(i32x4.shr_u(v128.load(at), shift), i32x4.splat(0xFF));
}

// Stores 16 float32 values, given their bytes from the lowest to the highest.
@inline
function storeBytePlanes(to: usize, first: v128, second: v128, third: v128, fourth: v128): void {
	storeHalves(to, lowBytes(first, second), lowBytes(third, fourth));
	storeHalves(to + 32, highBytes(first, second), highBytes(third, fourth));
}

@inline
function storeHalves(to: usize, low: v128, high: v128): void {
	v128.store(to, i16x8.shuffle(low, high, 0, 8, 1, 9, 2, 10, 3, 11));
	v128.store(to, i16x8.shuffle(low, high, 4, 12, 5, 13, 6, 14, 7, 15), 16);
}
