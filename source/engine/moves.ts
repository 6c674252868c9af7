import {
	type Box, intersect, isRunOf, slice, volume, wholeBox, windows,
} from '../checkpoint/box.js';
import type {Tensor} from '../checkpoint/model.js';
import {
	type Piece, pieceAt, pieceCount, piecesIn,
} from '../checkpoint/pieces.js';
import {regionAt} from '../checkpoint/file-table.js';
import type {Probe, Segment} from './plan.js';
import type {Target} from './steps.js';

export type Item = (Segment & {to: Target}) | (Probe & {probe: number});

/** The part of an item that one step does. There may be millions, so a box is kept only where it cannot be derived. */
export type Move = {item: Item; piece?: number; box?: Box};

// Large enough to hide a message's cost, small enough to keep every worker busy to the end.
const mostElements = 2 ** 24;

/** Splits an item as finely as it can be done in any order, without two moves sharing a checksum needlessly. */
export function * movesOf(item: Item): Generator<Move> {
	switch (item.kind) {
		case 'scan': {
			const {pieces, replicas = new Float64Array(), shape} = item.tensor;
			for (let piece = 0; piece < pieceCount(pieces, shape.length) + pieceCount(replicas, shape.length); piece++) {
				yield * divided({item, piece});
			}

			break;
		}

		case 'copy': {
			yield * copyMoves(item, item.tensor, item.box);
			break;
		}

		case 'mean':
		case 'compare': {
			yield * divided({item});
			break;
		}

		case 'bytes':
		case 'digest': {
			yield {item};
		}
	}
}

function * copyMoves(item: Item, tensor: Tensor, box: Box): Generator<Move> {
	const indices = piecesIn(tensor, box);
	const parts = indices.map(index => intersect(pieceAt(tensor.pieces, tensor.shape.length, index), box)!);
	if (parts.every(part => isRunOf(part, box))) {
		for (const piece of indices) {
			yield * divided({item, piece});
		}

		return;
	}

	// Column shards would need a write for each row, so those that share rows are read together and interleaved.
	let from = box.start[0]!;
	let to = from;
	for (const [index, part] of parts.entries()) {
		to = Math.max(to, part.start[0]! + part.size[0]!);
		if ((parts[index + 1]?.start[0] ?? to) >= to) {
			yield * divided({item, box: slice(box, 0, from - box.start[0]!, to - from)});
			from = to;
		}
	}
}

// A CRC usually covers one piece, and is checked on the way only if a single move reads it.
function * divided(move: Move): Generator<Move> {
	const box = boxOf(move);
	const isWhole = volume(box.size) <= mostElements || readsOf(move).some(({tensor, pieces}) =>
		pieces.some(piece => ['crc32', 'archive'].includes(regionAt(tensor.fileTable, piece.region).kind)));
	if (isWhole) {
		yield move;
	} else {
		for (const window of windows(box, mostElements)) {
			yield {...move, box: window};
		}
	}
}

function tensorsOf(item: Item): Tensor[] {
	if (item.kind === 'bytes') {
		return [];
	}

	return 'tensors' in item ? item.tensors : [item.tensor];
}

/** A piece by its index, which past the tensor's own pieces counts on into its replicas. */
export function anyPieceAt({pieces, replicas, shape}: Tensor, index: number): Piece {
	const count = pieceCount(pieces, shape.length);
	return index < count ? pieceAt(pieces, shape.length, index) : pieceAt(replicas!, shape.length, index - count);
}

export function boxOf({item, piece, box}: Move): Box {
	if (box) {
		return box;
	}

	const [tensor] = tensorsOf(item);
	const whole = 'box' in item ? item.box : wholeBox(tensor?.shape ?? [0]);
	return piece === undefined ? whole : intersect(anyPieceAt(tensor!, piece), whole)!;
}

export function readsOf(move: Move, box = boxOf(move)): Array<{tensor: Tensor; pieces: Piece[]}> {
	return tensorsOf(move.item).map(tensor => ({
		tensor,
		pieces: (move.piece === undefined ? piecesIn(tensor, box) : [move.piece]).map(index => anyPieceAt(tensor, index)),
	}));
}
