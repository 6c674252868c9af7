// Cuts the plan's writes and measurements into portions, which workers may do in any order.
import {type Box, intersect, isRunOf, slice, volume, wholeBox} from '../core/box.js';
import type {Tensor} from '../core/checkpoint.js';
import {getOrInsert} from '../core/collections.js';
import {widthOf} from '../core/dtypes.js';
import {type Expression, cast, isStored, isView, named} from '../core/expression.js';
import {regionAt} from '../core/file-table.js';
import {type Piece, anyPieceAt, anyPieceCount, pieceAt, piecesIn} from '../core/pieces.js';
import {inputPlacements, isContiguous} from '../core/placements.js';
import {cutBetweenBlocks} from './cuts.js';
import {inputsOf} from './operands.js';
import type {BytesSegment, CopySegment, Measurement} from './plan.js';
import type {FilePosition} from './steps.js';

type Copy = CopySegment & {to: FilePosition; byproductAt?: number};

/** A segment and where it is written, or a measurement and its index in the plan. */
export type PlanAction = Copy | (BytesSegment & {to: FilePosition}) | (Measurement & {index: number});

/**
The part of an action that one step does: one piece of a stored tensor, a box, both, or the whole action.
There may be millions, so a box is kept only where `boxOf` cannot derive it.
*/
export type Portion = {action: PlanAction; piece?: number; box?: Box};

/** A piece of a stored tensor, how many of its bytes a portion needs, and the element at which it starts. */
export type PieceRead = {tensor: Tensor; piece: Piece; bytes: number; start: number[]};

// Large enough to hide the cost of a message, and small enough to keep every worker busy to the end.
const mostElements = 2 ** 24;

// Smaller parts of a view are cheaper to join in memory than to write one by one.
const leastElementsPerWrite = 2 ** 16;

/** Cuts an action where its pieces end, so that as few portions as possible read from several regions. */
export function * portionsOf(action: PlanAction): Generator<Portion> {
	switch (action.kind) {
		case 'scan': {
			const count = anyPieceCount(action.tensor);
			for (let piece = 0; piece < count; piece++) {
				yield * limitedInSize({action, piece});
			}

			break;
		}

		case 'copy': {
			yield * copyPortions(action);
			break;
		}

		case 'compare': {
			yield * limitedInSize({action});
			break;
		}

		case 'bytes':
		case 'digest':
		case 'statistics': {
			yield {action};
		}
	}
}

function * copyPortions(copy: Copy): Generator<Portion> {
	if (volume(copy.box.size) === 0) {
		return;
	}

	const source = withoutCast(copy.tensor);
	if (isStored(source)) {
		yield * storedCopyPortions(copy, source);
		return;
	}

	// A view that only joins a few runs of its inputs, such as a concatenation of rows, is a copy of each run.
	const placements = isView(source) ? inputPlacements(source, copy.box) : [];
	const areFewRuns = placements.length > 0
		&& placements.length <= volume(copy.box.size) / leastElementsPerWrite
		&& placements.every(placement => isContiguous(placement));
	if (!areFewRuns) {
		yield * limitedInSize({action: copy});
		return;
	}

	for (const {input, box, offset} of placements) {
		const to = {path: copy.to.path, at: copy.to.at + (offset * widthOf(copy.dtype))};
		yield * copyPortions(copyAction({...copy, tensor: castLike(copy, input), box}, to));
	}
}

/** The action that writes a segment, without the views that only pick one run of their input, such as one expert. */
export function copyAction(segment: CopySegment, to: FilePosition): Copy {
	let source = withoutCast(segment.tensor);
	let {box} = segment;
	while (volume(box.size) > 0 && !isStored(source) && isView(source)) {
		const [only, ...others] = inputPlacements(source, box);
		if (others.length > 0 || !isContiguous(only!)) {
			break;
		}

		({input: source, box} = only!);
	}

	const tensor = box === segment.box ? segment.tensor : castLike(segment, source);
	return {kind: 'copy', tensor, box, dtype: segment.dtype, crc: segment.crc, to};
}

// An overflow is reported under the output's name, and damage under the stored tensor's.
function castLike({tensor, dtype}: CopySegment, input: Expression): Expression {
	const result = cast(input, dtype);
	return isStored(result) ? result : named(result, tensor.name);
}

function * storedCopyPortions(action: Copy, tensor: Tensor): Generator<Portion> {
	const {box} = action;
	const indices = piecesIn(tensor, box);
	const parts = indices.map(index => intersect(pieceAt(tensor.pieces, tensor.shape.length, index), box)!);
	if (parts.every(part => isRunOf(part, box))) {
		for (const piece of indices) {
			yield * limitedInSize({action, piece});
		}

		return;
	}

	// Column shards would need a write for each row, so those that share rows are read together and interleaved.
	let from = box.start[0]!;
	let to = from;
	for (const [index, part] of parts.entries()) {
		to = Math.max(to, part.start[0]! + part.size[0]!);
		if ((parts[index + 1]?.start[0] ?? to) >= to) {
			yield * limitedInSize({action, box: slice(box, 0, from - box.start[0]!, to - from)});
			from = to;
		}
	}
}

function * limitedInSize(portion: Portion): Generator<Portion> {
	const box = boxOf(portion);
	if (volume(box.size) <= mostElements) {
		yield portion;
		return;
	}

	const reads = readsOf(portion);
	const parts = cutBetweenBlocks(expressionsOf(portion.action)[0]!, box, mostElements)
		.map(window => ({...portion, box: window}));
	// Only a region's sole reader can check a CRC without a second pass. Nor does it help to cut an expression
	// of which every part needs nearly all the inputs, as the norms of columns do.
	const staysWhole = reads.some(read => hasCrc(read)) || bytesIn(readsOf(parts[0]!)) > 0.9 * bytesIn(reads);
	yield * staysWhole ? [portion] : parts;
}

const bytesIn = (reads: PieceRead[]): number => reads.reduce((sum, {bytes}) => sum + bytes, 0);

function hasCrc({tensor, piece}: PieceRead): boolean {
	const {kind} = regionAt(tensor.fileTable, piece.region);
	return kind === 'crc32' || kind === 'archive';
}

function withoutCast(expression: Expression): Expression {
	return 'operation' in expression && expression.operation === 'cast' ? expression.inputs[0]! : expression;
}

function expressionsOf(action: PlanAction): Expression[] {
	if (action.kind === 'bytes') {
		return [];
	}

	if (action.kind === 'statistics') {
		return Array.from({length: action.passes}, () => action.tensor);
	}

	return action.kind === 'compare' ? action.tensors : [action.tensor];
}

/** The stored tensor of a portion that names a piece. */
export const storedTensorOf = ({action}: Portion): Tensor => withoutCast(expressionsOf(action)[0]!) as Tensor;

export function boxOf(portion: Portion): Box {
	const {action, piece, box} = portion;
	if (box) {
		return box;
	}

	const whole = 'box' in action ? action.box : wholeBox(expressionsOf(action)[0]?.shape ?? [0]);
	return piece === undefined ? whole : intersect(anyPieceAt(storedTensorOf(portion), piece), whole)!;
}

/** Each piece that a portion reads, once. */
export function readsOf(portion: Portion, box = boxOf(portion)): PieceRead[] {
	if (portion.piece !== undefined) {
		const tensor = storedTensorOf(portion);
		return [{tensor, piece: anyPieceAt(tensor, portion.piece), bytes: storedBytes(tensor, box), start: box.start}];
	}

	const reads = new Map<Tensor, Map<number, PieceRead>>();
	for (const {tensor, box: needed} of expressionsOf(portion.action).flatMap(each => inputsOf(each, box))) {
		const byPiece = getOrInsert(reads, tensor, () => new Map<number, PieceRead>());
		for (const index of piecesIn(tensor, needed)) {
			const piece = anyPieceAt(tensor, index);
			const part = intersect(piece, needed)!;
			const read = byPiece.get(index) ?? {tensor, piece, bytes: 0, start: part.start};
			read.bytes += storedBytes(tensor, part);
			byPiece.set(index, read);
		}
	}

	return [...reads.values()].flatMap(byPiece => [...byPiece.values()]);
}

const storedBytes = ({dtype, storedAs}: Tensor, box: Box): number => volume(box.size) * widthOf(storedAs ?? dtype);
