import {type Box, boxesOfRun, denseStrides, volume} from './box.js';
import {widthOf} from './dtypes.js';
import type {PieceTable, Tensor} from './checkpoint.js';
import {createNumberList, numbersOf, pushNumbers} from './number-list.js';

/** Where elements lie: a region, the first one's byte offset in it, and strides in elements (row-major if absent). */
export type Location = {region: number; offset: number; strides?: number[]};

/** A box of a tensor and where its elements lie. */
export type Piece = Box & Required<Location>;

// A table has one row of numbers for each piece: region, offset, start…, size…, strides…, ordered by start.
const rowLength = (axes: number): number => 2 + (3 * axes);

export const pieceCount = (table: PieceTable, axes: number): number => table.length / rowLength(axes);

export function pieceAt(table: PieceTable, axes: number, index: number): Piece {
	const row = index * rowLength(axes);
	return {
		region: table[row]!,
		offset: table[row + 1]!,
		start: listAt(table, row + 2, axes),
		size: listAt(table, row + 2 + axes, axes),
		strides: listAt(table, row + 2 + (2 * axes), axes),
	};
}

function listAt(table: PieceTable, at: number, length: number): number[] {
	// A list that grows by `push` takes room for seventeen numbers.
	// eslint-disable-next-line unicorn/no-new-array
	const list = new Array<number>(length);
	for (let index = 0; index < length; index++) {
		list[index] = table[at + index]!;
	}

	return list;
}

export const anyPieceCount = ({pieces, replicas = [], shape}: Tensor): number =>
	pieceCount(pieces, shape.length) + pieceCount(replicas, shape.length);

/** A piece or a replica: the replicas are numbered on from the last piece. */
export function anyPieceAt({pieces, replicas, shape}: Tensor, index: number): Piece {
	const count = pieceCount(pieces, shape.length);
	return index < count ? pieceAt(pieces, shape.length, index) : pieceAt(replicas!, shape.length, index - count);
}

export function piecesOf(tensor: Tensor, table = tensor.pieces): Piece[] {
	const axes = tensor.shape.length;
	return Array.from({length: pieceCount(table, axes)}, (_, index) => pieceAt(table, axes, index));
}

/** The indices of the pieces that hold some of `box`. */
export function piecesIn({pieces, shape}: Tensor, box: Box): number[] {
	const axes = shape.length;
	if (axes === 0) {
		return Array.from({length: pieceCount(pieces, axes)}, (_, index) => index);
	}

	const length = rowLength(axes);
	const overlaps = (row: number): boolean => box.start.every((start, axis) => {
		const pieceStart = pieces[row + 2 + axis]!;
		const pieceEnd = pieceStart + pieces[row + 2 + axes + axis]!;
		return Math.max(start, pieceStart) < Math.min(start + box.size[axis]!, pieceEnd);
	});

	// A piece that starts earlier than this on the first axis is too short to reach the box.
	const first = firstRowFrom(pieces, length, box.start[0]! - longestFirstAxis(pieces, axes) + 1);
	const end = firstRowFrom(pieces, length, box.start[0]! + box.size[0]!);
	const found: number[] = [];
	for (let row = first; row < end; row += length) {
		if (overlaps(row)) {
			found.push(row / length);
		}
	}

	return found;
}

/** The offset in a table of the first piece that starts at `start` or later on the first axis. */
function firstRowFrom(table: PieceTable, length: number, start: number): number {
	let low = 0;
	let high = table.length / length;
	while (low < high) {
		const middle = (low + high) >>> 1;
		if (table[(middle * length) + 2]! < start) {
			low = middle + 1;
		} else {
			high = middle;
		}
	}

	return low * length;
}

const longestFirstAxes = new WeakMap<PieceTable, number>();

function longestFirstAxis(table: PieceTable, axes: number): number {
	let longest = pieceCount(table, axes) === 1 ? table[2 + axes] : longestFirstAxes.get(table);
	if (longest === undefined) {
		longest = 0;
		for (let at = 2 + axes; at < table.length; at += rowLength(axes)) {
			longest = Math.max(longest, table[at]!);
		}

		longestFirstAxes.set(table, longest);
	}

	return longest;
}

/** A tensor whose first pieces are mere scraps gets room for no more than this many times as many. */
const mostGrowth = 32;

/** Collects a tensor's pieces as a reader meets them. */
export class PieceList {
	private readonly rows = createNumberList();
	private readonly replicaRows = createNumberList();
	private readonly tensor: Pick<Tensor, 'dtype' | 'shape'>;
	private elements = 0;

	constructor(tensor: Pick<Tensor, 'dtype' | 'shape'>) {
		this.tensor = tensor;
	}

	/** `isReplica` marks a further copy of a piece, such as another rank's. Empty pieces are left out. */
	add(box: Box, {region, offset, strides}: Location, isReplica = false): void {
		const elements = volume(box.size);
		if (elements === 0) {
			return;
		}

		const row = [region, offset, ...box.start, ...box.size, ...strides ?? denseStrides(box.size)];
		if (isReplica) {
			pushNumbers(this.replicaRows, row);
			return;
		}

		// Ranks' shards are nearly always of one size, so the first few tell how many there will be.
		this.elements += elements;
		const growth = Math.min(mostGrowth, volume(this.tensor.shape) / this.elements);
		const expectedRows = Math.ceil(growth * ((this.rows.length / row.length) + 1));
		pushNumbers(this.rows, row, expectedRows * row.length);
	}

	/** Adds elements `from` to `to` of the flattened tensor, which lie side by side at `location`. */
	addRun(from: number, to: number, location: Location): void {
		let {offset} = location;
		for (const box of boxesOfRun(this.tensor.shape, from, to)) {
			this.add(box, {region: location.region, offset});
			offset += volume(box.size) * widthOf(this.tensor.dtype);
		}
	}

	tables(): Pick<Tensor, 'pieces' | 'replicas'> {
		const axes = this.tensor.shape.length;
		const replicas = this.replicaRows.length > 0 ? sorted(numbersOf(this.replicaRows), axes) : undefined;
		return {pieces: sorted(numbersOf(this.rows), axes), replicas};
	}
}

function sorted(rows: PieceTable, axes: number): PieceTable {
	const length = rowLength(axes);
	const compare = (a: number, b: number): number => {
		for (let column = 2; column < 2 + axes; column++) {
			if (rows[a + column] !== rows[b + column]) {
				return rows[a + column]! - rows[b + column]!;
			}
		}

		return 0;
	};

	const order = Array.from({length: rows.length / length}, (_, index) => index * length);
	if (order.every(row => row === 0 || compare(row - length, row) <= 0)) {
		return rows;
	}

	// eslint-disable-next-line unicorn/prefer-spread -- A typed array must stay one.
	const table = rows.slice() as number[] | Uint32Array | Float64Array;
	for (const [index, row] of order.toSorted(compare).entries()) {
		for (let column = 0; column < length; column++) {
			table[(index * length) + column] = rows[row + column]!;
		}
	}

	return table;
}

export const bytesOf = ({dtype, shape}: Pick<Tensor, 'dtype' | 'shape'>): number => volume(shape) * widthOf(dtype);
