// How much of an expression a worker evaluates at a time.
import {type Box, volume, windows} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import {type Derived, isStored, isView} from '../../core/expression.js';
import type {StepExpression, StepTensor} from '../steps.js';
import {windowBytes, windowElements} from './memory.js';

// To hold a whole block, a window may be this many times the usual size.
const mostGrowth = 8;

// Each window reads a low-rank update's `down` again, which costs about as much as updating 16 rows.
const lowRankRows = 256;

/**
Consecutive runs of a box, each small enough to evaluate at once. Some operations are cheap only on whole blocks:
any part of a transposed matrix, say, reads from all over its input. A window holds whole blocks if it can.
*/
export function windowsOf(expression: StepExpression, box: Box): Iterable<Box> {
	const nodes = fullSizeNodes(expression);
	const hasWideBuffers = nodes.some(node => !isView(node) && node.operation !== 'addLowRank');
	const usual = hasWideBuffers ? windowElements : windowBytes / widthOf(expression.dtype);
	let block = 1;
	let least = 1;
	for (const node of nodes) {
		block = Math.max(block, blockElements(node));
		// A row's norm needs the whole row, however long.
		least = Math.max(least, node.operation === 'setNorms' ? node.shape[1]! : 1);
	}

	const elements = block <= usual ? usual - (usual % block) : Math.min(block, usual * mostGrowth);
	return windows(box, Math.max(least, elements));
}

/** The operations that each element of the result passes through. That leaves out an adapter's own small tensors. */
function fullSizeNodes(expression: StepExpression): Array<Derived<StepTensor>> {
	if (isStored(expression)) {
		return [];
	}

	const {operation, inputs} = expression;
	const fullSize = operation === 'addLowRank' || operation === 'setNorms' ? inputs.slice(0, 1) : inputs;
	return [expression, ...fullSize.flatMap(input => fullSizeNodes(input))];
}

function blockElements(node: Derived<StepTensor>): number {
	if (node.operation === 'permute') {
		const firstMoved = node.order.findIndex((axis, index) => axis !== index);
		return Math.max(1, volume(node.shape.slice(firstMoved)));
	}

	return node.operation === 'addLowRank' ? lowRankRows * node.shape.at(-1)! : 1;
}
