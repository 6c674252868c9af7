// Decoding straight to 16 bits. A block has only 16 distinct products, so those are rounded once and then looked up.
// The blocks are as in `scaleBlocks`, and `spare` has room for 32 bytes.
import {BF16, F16, highBytes, lowBytes, storeEight} from './lanes';

// Every block must begin at a whole byte.
export function lookUpNibbles(
	dtype: i32, codes: usize, to: usize, count: usize, firstLength: usize, length: usize, scales: usize,
	zeroPoints: usize, table: usize, isHighFirst: bool, spare: usize,
): void {
	const fourBits = i8x16.splat(0x0F);
	let start: usize = 0;
	let end = min(firstLength, count);
	for (let block: usize = 0; start < count; block += 4) {
		const zeroPoint = f32x4.splat(zeroPoints == 0 ? 0 : load<f32>(zeroPoints + block));
		if (dtype == BF16) {
			storeProducts(BF16, table, zeroPoint, v128.load32_splat(scales + block), spare);
		} else {
			storeProducts(F16, table, zeroPoint, v128.load32_splat(scales + block), spare);
		}

		const low = lowPlane(spare);
		const high = highPlane(spare);
		for (let index = start; index < end; index += 32) {
			const bytes = v128.load(codes + (index >> 1));
			const lower = v128.and(bytes, fourBits);
			const upper = v128.and(i16x8.shr_u(bytes, 4), fourBits);
			const first = isHighFirst ? upper : lower;
			const second = isHighFirst ? lower : upper;
			storeLookedUp(to + (index << 1), lowBytes(first, second), low, high);
			storeLookedUp(to + (index << 1) + 32, highBytes(first, second), low, high);
		}

		start = end;
		end = min(end + length, count);
	}
}

// To bfloat16 only. `table` has the values of the first 16 codes. Any other is one of those times a power of two, which
// is added to the product's exponent. It gives up, and returns false, at a NaN or a scale at which that would not hold.
export function lookUpE4M3(
	codes: usize, to: usize, count: usize, firstLength: usize, length: usize, scales: usize, table: usize, spare: usize,
): bool {
	const sevenBits = i8x16.splat(0x7F);
	const eight = i8x16.splat(8);
	let largest = i8x16.splat(0);
	let start: usize = 0;
	let end = min(firstLength, count);
	for (let block: usize = 0; start < count; block += 4) {
		const scale = load<f32>(scales + block);
		if (!(scale > 1e-30 && scale < 1e30)) {
			return false;
		}

		storeProducts(BF16, table, f32x4.splat(0), f32x4.splat(scale), spare);
		const low = lowPlane(spare);
		const high = highPlane(spare);
		for (let index = start; index < end; index += 16) {
			const bytes = v128.load(codes + index);
			const magnitude = v128.and(bytes, sevenBits);
			const raised = v128.and(i8x16.sub_sat_u(magnitude, eight), i8x16.splat(0x78));
			const entry = i8x16.sub(magnitude, raised);
			const lows = i8x16.swizzle(low, entry);
			const highs = v128.or(i8x16.swizzle(high, entry), v128.xor(bytes, magnitude));
			const at = to + (index << 1);
			v128.store(at, i16x8.add(lowBytes(lows, highs), i16x8.shl(i16x8.extend_low_i8x16_u(raised), 4)));
			v128.store(at, i16x8.add(highBytes(lows, highs), i16x8.shl(i16x8.extend_high_i8x16_u(raised), 4)), 16);
			largest = i8x16.max_u(largest, magnitude);
		}

		start = end;
		end = min(end + length, count);
	}

	return !v128.any_true(i8x16.eq(largest, sevenBits));
}

@inline
function storeProducts(dtype: i32, table: usize, zeroPoint: v128, scale: v128, to: usize): void {
	storeEight(dtype, to, 0, product(table, zeroPoint, scale), product(table + 16, zeroPoint, scale));
	storeEight(dtype, to, 8, product(table + 32, zeroPoint, scale), product(table + 48, zeroPoint, scale));
}

@inline
function product(at: usize, zeroPoint: v128, scale: v128): v128 {
	return f32x4.mul(f32x4.sub(v128.load(at), zeroPoint), scale);
}

@inline
function lowPlane(halves: usize): v128 {
	const mask = i16x8.splat(0xFF);
	return i8x16.narrow_i16x8_u(v128.and(v128.load(halves), mask), v128.and(v128.load(halves, 16), mask));
}

@inline
function highPlane(halves: usize): v128 {
	return i8x16.narrow_i16x8_u(i16x8.shr_u(v128.load(halves), 8), i16x8.shr_u(v128.load(halves, 16), 8));
}

@inline
function storeLookedUp(to: usize, entries: v128, low: v128, high: v128): void {
	const lows = i8x16.swizzle(low, entries);
	const highs = i8x16.swizzle(high, entries);
	v128.store(to, lowBytes(lows, highs));
	v128.store(to, highBytes(lows, highs), 16);
}
