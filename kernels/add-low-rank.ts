// weights += (up × down) * scale, in float32. It sums in order of rank, so that any machine gives the same bits.
import {BF16, F16, F32, loadLanes, roundLanes, storeEight} from './lanes';

// A tile of the product stays in eight vector registers while the whole rank is summed.
const tileRows: usize = 4;
const tileColumns: usize = 8;

// The product of this many columns of four rows stays in the first-level cache until it has been added.
const stripColumns: usize = 256;
const strip = memory.data(<i32>(tileRows * stripColumns * 4), 16);
const tail = memory.data(<i32>(tileColumns * 4), 16);

// Rearranges `down` [rank, columns] into panels [columns / 8, rank, 8], which a tile reads from start to end.
export function packPanels(down: usize, panels: usize, rank: usize, columns: usize): void {
	for (let column: usize = 0; column < columns; column += tileColumns) {
		for (let index: usize = 0; index < rank; index++) {
			const from = down + ((index * columns + column) << 2);
			v128.store(panels, v128.load(from));
			v128.store(panels, v128.load(from, 16), 16);
			panels += tileColumns << 2;
		}
	}
}

// Updates `rows` × `columns` weights of `dtype` in place; their rows are `stride` bytes apart.
// `up` is [rows, rank]; the last tile reads up to three rows past it, and drops their results.
// The update is rounded to `updateDtype` before it is added.
export function addLowRank(
	dtype: i32, updateDtype: i32, weights: usize, stride: usize, rows: usize, columns: usize,
	up: usize, panels: usize, rank: usize, scale: f32,
): void {
	const width: usize = dtype == F32 ? 4 : 2;
	for (let column: usize = 0; column < columns; column += stripColumns) {
		const count = min(stripColumns, columns - column);
		for (let row: usize = 0; row < rows; row += tileRows) {
			multiplyStrip(up + ((row * rank) << 2), panels + ((column * rank) << 2), rank, count, scale);
			if (updateDtype != F32) {
				roundStrip(updateDtype);
			}

			for (let index: usize = 0; index < min(tileRows, rows - row); index++) {
				const target = weights + (row + index) * stride + column * width;
				addRow(dtype, width, target, strip + ((index * stripColumns) << 2), count);
			}
		}
	}
}

function multiplyStrip(up: usize, panels: usize, rank: usize, columns: usize, scale: f32): void {
	const rowBytes = rank << 2;
	const end = up + rowBytes;
	for (let column: usize = 0; column < columns; column += tileColumns) {
		let left0 = f32x4.splat(0), right0 = left0, left1 = left0, right1 = left0;
		let left2 = left0, right2 = left0, left3 = left0, right3 = left0;
		let at = up;
		do {
			const left = v128.load(panels);
			const right = v128.load(panels, 16);
			const factor0 = v128.load32_splat(at);
			left0 = multiplyAdd(factor0, left, left0);
			right0 = multiplyAdd(factor0, right, right0);
			const factor1 = v128.load32_splat(at + rowBytes);
			left1 = multiplyAdd(factor1, left, left1);
			right1 = multiplyAdd(factor1, right, right1);
			const factor2 = v128.load32_splat(at + 2 * rowBytes);
			left2 = multiplyAdd(factor2, left, left2);
			right2 = multiplyAdd(factor2, right, right2);
			const factor3 = v128.load32_splat(at + 3 * rowBytes);
			left3 = multiplyAdd(factor3, left, left3);
			right3 = multiplyAdd(factor3, right, right3);
			panels += tileColumns << 2;
			at += 4;
		} while (at < end);

		const target = strip + (column << 2);
		storeScaled(target, left0, right0, scale);
		storeScaled(target + (stripColumns << 2), left1, right1, scale);
		storeScaled(target + 2 * (stripColumns << 2), left2, right2, scale);
		storeScaled(target + 3 * (stripColumns << 2), left3, right3, scale);
	}
}

@inline
function multiplyAdd(a: v128, b: v128, sum: v128): v128 {
	return f32x4.add(sum, f32x4.mul(a, b));
}

@inline
function storeScaled(target: usize, left: v128, right: v128, scale: f32): void {
	v128.store(target, f32x4.mul(left, f32x4.splat(scale)));
	v128.store(target, f32x4.mul(right, f32x4.splat(scale)), 16);
}

function roundStrip(dtype: i32): void {
	for (let at = strip; at < strip + ((tileRows * stripColumns) << 2); at += 16) {
		v128.store(at, dtype == BF16 ? roundLanes(BF16, v128.load(at)) : roundLanes(F16, v128.load(at)));
	}
}

// The last few weights are updated in a copy, since the next row begins right after them.
@inline
function addRow(dtype: i32, width: usize, weights: usize, update: usize, count: usize): void {
	const whole = count - count % tileColumns;
	addVectors(dtype, weights, update, whole);
	if (whole < count) {
		memory.copy(tail, weights + whole * width, (count - whole) * width);
		addVectors(dtype, tail, update + (whole << 2), tileColumns);
		memory.copy(weights + whole * width, tail, (count - whole) * width);
	}
}

function addVectors(dtype: i32, weights: usize, update: usize, count: usize): void {
	if (dtype == BF16) {
		addVectorsOf(BF16, weights, update, count);
	} else if (dtype == F16) {
		addVectorsOf(F16, weights, update, count);
	} else {
		addVectorsOf(F32, weights, update, count);
	}
}

@inline
function addVectorsOf(dtype: i32, weights: usize, update: usize, count: usize): void {
	for (let index: usize = 0; index < count; index += 8) {
		const low = f32x4.add(loadLanes(dtype, weights, index), loadLanes(F32, update, index));
		const high = f32x4.add(loadLanes(dtype, weights, index + 4), loadLanes(F32, update, index + 4));
		storeEight(dtype, weights, index, low, high);
	}
}
