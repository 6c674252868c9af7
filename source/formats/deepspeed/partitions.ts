// Where ZeRO puts each parameter's elements. Padding belongs to no tensor, so it is never scanned or averaged.
import {volume} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import type {PieceList} from '../../core/pieces.js';
import type {StorageView} from '../codecs/torch/views.js';
import {locationOf} from '../reading/add-files.js';

export type Parameter = {name: string; shape: number[]};

/** Elements `from` to `to` of a flattened parameter, which begin at element `at` of a rank's partition. */
type Run = {parameter: Parameter; from: number; to: number; at: number};

/** What one rank holds of a flat group. A partition with any other length would shift the values that follow. */
export type PartitionLayout = {runs: Run[]; lengths: number[]};

const sum = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0);
const clamp = (value: number, highest: number): number => Math.max(0, Math.min(value, highest));

export type FlatGroup = {
	parameters: Parameter[];
	/** With `parameter_alignment`, the unused elements after each parameter. */
	paddings: number[];
	/** The length of rank 0's partition, if that is known. */
	firstLength: number | undefined;
};

/** Stages 1 and 2 concatenate a group's parameters, and cut the result into equal partitions. */
export function layOutSlice(group: FlatGroup, rank: number, worldSize: number): PartitionLayout {
	const {parameters, paddings, firstLength} = group;
	const total = sum(parameters.map(({shape}) => volume(shape))) + sum(paddings);
	// DeepSpeed gives a partition an even length. Its early releases did not.
	// If rank 0 holds the whole group, its length says nothing, since the padding is cut off before saving.
	const unaligned = Math.ceil(total / worldSize);
	const length = firstLength === unaligned && unaligned < total ? unaligned : 2 * Math.ceil(unaligned / 2);
	const start = rank * length;

	let position = 0;
	const runs = parameters.map((parameter, index) => {
		const elements = volume(parameter.shape);
		const from = clamp(start - position, elements);
		const run = {parameter, from, to: clamp(start + length - position, elements), at: position + from - start};
		position += elements + (paddings[index] ?? 0);
		return run;
	});
	// Some tensors are saved with the padding at the group's end, and some without.
	return {runs, lengths: [length, clamp(total - start, length)]};
}

/** Stage 3 cuts each parameter into equal pieces, and concatenates a rank's pieces. */
export function layOutPieces(parameters: Parameter[], rank: number, worldSize: number): PartitionLayout {
	let position = 0;
	const runs = parameters.map(parameter => {
		const elements = volume(parameter.shape);
		const length = Math.ceil(elements / worldSize);
		const run = {parameter, from: rank * length, to: Math.min((rank + 1) * length, elements), at: position};
		position += length;
		return run;
	});
	return {runs, lengths: [position]};
}

export function fitsLayout({shape, strides}: StorageView, {lengths}: PartitionLayout): boolean {
	return shape.length === 1 && lengths.includes(shape[0]!) && (shape[0]! <= 1 || strides[0] === 1);
}

/** Adds the pieces that `view`, which must fit the layout, holds of each parameter. */
export function addPartition(
	view: StorageView,
	{runs}: PartitionLayout,
	piecesOf: (parameter: Parameter) => PieceList,
): void {
	const {region, offset} = locationOf(view);
	for (const {parameter, from, to, at} of runs) {
		piecesOf(parameter).addRun(from, to, {region, offset: offset + (at * widthOf(view.dtype))});
	}
}
