// Where ZeRO puts a parameter's elements. Padding belongs to no piece, so it is never scanned or averaged.
import {volume} from '../../checkpoint/box.js';
import {widthOf} from '../../checkpoint/dtypes.js';
import {corrupt} from '../../checkpoint/errors.js';
import type {PieceList} from '../../checkpoint/pieces.js';
import {grouped} from '../../text/format.js';
import type {View} from '../../codecs/torch/views.js';
import {locationOf} from '../reading/add-files.js';

export type Parameter = {name: string; shape: number[]};

/** One rank's share of a flat group. */
export type Partition = {view: View; rank: number; worldSize: number; file: string};

type ListOf = (parameter: Parameter) => PieceList;

function addRun(pieces: PieceList, view: View, {from, to, at}: {from: number; to: number; at: number}): void {
	if (to > from) {
		const {region, offset} = locationOf(view);
		pieces.addRun(from, to, {region, offset: offset + (at * widthOf(view.dtype))});
	}
}

export function requireFlat({view, file}: Partition): number {
	if (view.shape.length !== 1 || (view.shape[0]! > 1 && view.strides[0] !== 1)) {
		throw corrupt(file, 'has a partition that is not a flat tensor.');
	}

	return view.shape[0]!;
}

/** Stages 1 and 2: the group is flattened, then cut. `start` is where this rank's share begins; returns where the next one's does. */
export function addSliceOfGroup(partition: Partition, parameters: Parameter[], start: number, listOf: ListOf): number {
	const end = start + requireFlat(partition);
	let position = 0;
	for (const parameter of parameters) {
		const from = Math.max(start, position);
		const to = Math.min(end, position + volume(parameter.shape));
		addRun(listOf(parameter), partition.view, {from: from - position, to: to - position, at: from - start});
		position += volume(parameter.shape);
	}

	// A share of any other length would shift all that follows it.
	const each = 2 * Math.ceil(position / (2 * partition.worldSize));
	const isRight = [each, Math.max(0, Math.min(each, position - start))].includes(end - start) || end - start === Math.ceil(position / partition.worldSize);
	if (!isRight) {
		throw corrupt(partition.file, `has a partition of ${grouped(end - start)} elements, where param_shapes call for ${grouped(each)}.`);
	}

	return end;
}

/** Stage 3: each parameter is cut, then a rank's pieces are flattened. */
export function addPiecesOfParameters(partition: Partition, parameters: Parameter[], listOf: ListOf): void {
	const {view, rank, worldSize, file} = partition;
	const lengths = parameters.map(({shape}) => Math.ceil(volume(shape) / worldSize));
	const total = lengths.reduce((sum, length) => sum + length, 0);
	if (requireFlat(partition) !== total) {
		throw corrupt(file, `has a partition of ${grouped(view.shape[0]!)} elements, where param_shapes call for ${grouped(total)}.`);
	}

	let at = 0;
	for (const [index, parameter] of parameters.entries()) {
		const from = rank * lengths[index]!;
		addRun(listOf(parameter), view, {from, to: Math.min(from + lengths[index]!, volume(parameter.shape)), at});
		at += lengths[index]!;
	}
}
