import {type Box, denseStrides, offsetOf, volume} from '../core/box.js';
import type {Tensor} from '../core/checkpoint.js';
import {getOrInsert} from '../core/collections.js';
import {type Dtype, widthOf} from '../core/dtypes.js';
import {type Expression, isStored, isView} from '../core/expression.js';
import {visitOperands} from './operands.js';
import {type Portion, boxOf, readsOf} from './portions.js';
import type {RegionKey, RegionReads} from './region-reads.js';
import type {Step, StepExpression, StepPiece} from './steps.js';

/** Work that one worker does from start to end, in order. */
export type Task = {
	portions: Portion[];
	/** The output whose SHA-256 it takes while writing. */
	hashedOutput?: string;
	/** A region that it reads only to check it. */
	check?: RegionKey;
};

type PiecesByTensor = Map<Tensor, StepPiece[]>;

/** A task as steps. A region that no other task reads is checked right after its last read. */
export function * stepsOf(task: Task, reads: RegionReads): Generator<Step> {
	if (task.check) {
		const region = {...reads.describe(task.check), isHashed: true};
		yield {kind: 'check', region, tensor: reads.tensorOf(task.check)};
	}

	if (task.hashedOutput !== undefined) {
		yield {kind: 'begin-hash'};
	}

	for (const portion of task.portions) {
		const box = boxOf(portion);
		const pieces: PiecesByTensor = new Map();
		const checks: Step[] = [];
		for (const {tensor, piece} of readsOf(portion, box)) {
			const key = {fileTable: tensor.fileTable, index: piece.region};
			const region = reads.describe(key);
			const {offset, start, size, strides} = piece;
			getOrInsert(pieces, tensor, () => []).push({region, offset, start, size, strides});
			if (reads.markSent(key)) {
				checks.push({kind: 'check', region, tensor: reads.tensorOf(key)});
			}
		}

		yield stepOf(portion, box, pieces);
		yield * checks;
	}

	if (task.hashedOutput !== undefined) {
		yield {kind: 'end-hash', name: task.hashedOutput};
	}
}

function stepOf({action, piece}: Portion, box: Box, pieces: PiecesByTensor): Step {
	switch (action.kind) {
		case 'bytes': {
			return action;
		}

		case 'copy': {
			const isEmpty = volume(box.size) === 0;
			const skipped = isEmpty ? 0 : offsetOf(box.start, action.box.start, denseStrides(action.box.size));
			const to = {path: action.to.path, at: action.to.at + (skipped * widthOf(action.dtype))};
			const {crc, byproductAt} = action;
			return {kind: 'copy', to, tensor: forWorker(action.tensor, box, pieces), box, crc, byproductAt};
		}

		case 'scan': {
			const {tensor, isWeight, index} = action;
			return {
				kind: 'scan',
				measurement: index,
				piece: piece!,
				tensor: forWorker(tensor, box, pieces),
				box,
				wantsStatistics: isWeight,
				wantsFingerprint: tensor.replicas !== undefined || isWeight,
				wantsCrc: action.wantsCrc === true,
				byRow: action.byRow === true && tensor.shape.length > 0,
			};
		}

		case 'digest':
		case 'statistics': {
			return {kind: action.kind, measurement: action.index, tensor: forWorker(action.tensor, box, pieces), box};
		}

		case 'compare': {
			const tensors = action.tensors.map(tensor => forWorker(tensor, box, pieces));
			return {kind: 'compare', measurement: action.index, tensors, box};
		}
	}
}

/** An expression without the file tables, pieces and concatenated inputs that `box` does not need. */
function forWorker(root: Expression, box: Box, pieces: PiecesByTensor): StepExpression {
	if (isStored(root)) {
		return storedForWorker(root, pieces);
	}

	const needed = new Set<Expression>();
	visitOperands(root, box, ({input}) => {
		needed.add(input);
	});

	const convert = (expression: Expression): StepExpression => {
		if (isStored(expression)) {
			return storedForWorker(expression, pieces);
		}

		if (!isView(expression) || expression.kind !== 'concat') {
			return {...expression, inputs: expression.inputs.map(input => convert(input))};
		}

		const isNeeded = (_: unknown, index: number): boolean => needed.has(expression.inputs[index]!);
		const inputs = expression.inputs.filter((input, index) => isNeeded(input, index)).map(input => convert(input));
		return {...expression, inputs, starts: expression.starts.filter((start, index) => isNeeded(start, index))};
	};

	return convert(root);
}

function storedForWorker(tensor: Tensor, pieces: PiecesByTensor): StepExpression {
	const {name, dtype, shape, storedAs} = tensor;
	// As integers, codes are never taken for NaN.
	const integer: Dtype = widthOf(dtype) === 2 ? 'U16' : 'U32';
	const readAs = tensor.holdsCodes ? integer : storedAs ?? dtype;
	const stored = {name, dtype: readAs, shape, pieces: pieces.get(tensor) ?? []};
	return storedAs ? {name, dtype, shape, operation: 'cast', inputs: [stored]} : stored;
}
