// Transposes a matrix in square blocks of one vector for each row.
import {copyGrid} from './copy';

const vectorBytes: usize = 16;
const cacheLineBytes: usize = 64;

// Row `r` of the source lies at `from + r * fromStride`, and its column `c` becomes the row at `to + c * toStride`.
// `width` is 2 or 4 bytes.
export function transpose(
	from: usize, fromStride: usize, to: usize, toStride: usize, rows: usize, columns: usize, width: usize,
): void {
	const block = vectorBytes / width;
	const blockRows = rows - rows % block;
	const blockColumns = columns - columns % block;
	if (width == 2) {
		transposeBlocks(from, fromStride, to, toStride, blockRows, blockColumns, 2);
	} else {
		transposeBlocks(from, fromStride, to, toStride, blockRows, blockColumns, 4);
	}

	const rightFrom = from + blockColumns * width;
	const rightTo = to + blockColumns * toStride;
	copyGrid(rightFrom, width, fromStride, rightTo, toStride, width, columns - blockColumns, rows, width);
	const bottomFrom = from + blockRows * fromStride;
	const bottomTo = to + blockRows * width;
	copyGrid(bottomFrom, fromStride, width, bottomTo, width, toStride, rows - blockRows, blockColumns, width);
}

// A band of rows fills whole cache lines of the target, so each of those lines is fetched only once.
@inline
function transposeBlocks(
	from: usize, fromStride: usize, to: usize, toStride: usize, rows: usize, columns: usize, width: usize,
): void {
	const block = vectorBytes / width;
	const bandRows = cacheLineBytes / width;
	for (let band: usize = 0; band < rows; band += bandRows) {
		const bandEnd = min(band + bandRows, rows);
		for (let column: usize = 0; column < columns; column += block) {
			for (let row = band; row < bandEnd; row += block) {
				const source = from + row * fromStride + column * width;
				const target = to + column * toStride + row * width;
				if (width == 2) {
					transposeEightByEight(source, fromStride, target, toStride);
				} else {
					transposeFourByFour(source, fromStride, target, toStride);
				}
			}
		}
	}
}

@inline
function transposeFourByFour(from: usize, fromStride: usize, to: usize, toStride: usize): void {
	const a = v128.load(from);
	const b = v128.load(from + fromStride);
	const c = v128.load(from + 2 * fromStride);
	const d = v128.load(from + 3 * fromStride);
	storeTransposed(a, b, c, d, to, toStride);
}

// Interleaving two rows makes 32-bit pairs, which are then transposed as two blocks of four by four.
@inline
function transposeEightByEight(from: usize, fromStride: usize, to: usize, toStride: usize): void {
	const a = v128.load(from);
	const b = v128.load(from + fromStride);
	const c = v128.load(from + 2 * fromStride);
	const d = v128.load(from + 3 * fromStride);
	const e = v128.load(from + 4 * fromStride);
	const f = v128.load(from + 5 * fromStride);
	const g = v128.load(from + 6 * fromStride);
	const h = v128.load(from + 7 * fromStride);
	storeTransposed(lowPairs(a, b), lowPairs(c, d), lowPairs(e, f), lowPairs(g, h), to, toStride);
	storeTransposed(highPairs(a, b), highPairs(c, d), highPairs(e, f), highPairs(g, h), to + 4 * toStride, toStride);
}

@inline
function lowPairs(a: v128, b: v128): v128 {
	return i16x8.shuffle(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
}

@inline
function highPairs(a: v128, b: v128): v128 {
	return i16x8.shuffle(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
}

@inline
function storeTransposed(a: v128, b: v128, c: v128, d: v128, to: usize, toStride: usize): void {
	const abLow = i32x4.shuffle(a, b, 0, 4, 1, 5);
	const abHigh = i32x4.shuffle(a, b, 2, 6, 3, 7);
	const cdLow = i32x4.shuffle(c, d, 0, 4, 1, 5);
	const cdHigh = i32x4.shuffle(c, d, 2, 6, 3, 7);
	v128.store(to, i64x2.shuffle(abLow, cdLow, 0, 2));
	v128.store(to + toStride, i64x2.shuffle(abLow, cdLow, 1, 3));
	v128.store(to + 2 * toStride, i64x2.shuffle(abHigh, cdHigh, 0, 2));
	v128.store(to + 3 * toStride, i64x2.shuffle(abHigh, cdHigh, 1, 3));
}
