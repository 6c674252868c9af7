// How much of an expression a worker evaluates at a time.
import {type Box, volume, windows} from '../../checkpoint/box.js';
import {widthOf} from '../../checkpoint/dtypes.js';
import {isStored, isView} from '../../checkpoint/expression.js';
import type {StepExpression} from '../steps.js';
import {windowBytes, windowElements} from './memory.js';

// A permutation may use a window this many times the usual size.
const mostGrowth = 8;

/**
Consecutive runs of a box, each small enough to evaluate at once. Where axes are permuted, a window holds whole blocks
of those axes if it can, such as whole matrices of a transpose, since each part of a block reads from all over it.
*/
export function windowsOf(expression: StepExpression, box: Box): Iterable<Box> {
	const usual = hasArithmetic(expression) ? windowElements : windowBytes / widthOf(expression.dtype);
	const block = blockElements(expression);
	return windows(box, block <= usual ? usual - (usual % block) : Math.min(block, usual * mostGrowth));
}

function hasArithmetic(expression: StepExpression): boolean {
	return !isStored(expression) && (!isView(expression) || expression.inputs.some(input => hasArithmetic(input)));
}

function blockElements(expression: StepExpression): number {
	if (isStored(expression)) {
		return 1;
	}

	let most = 1;
	if (expression.operation === 'permute') {
		const firstMoved = expression.order.findIndex((axis, index) => axis !== index);
		most = Math.max(most, volume(expression.shape.slice(firstMoved)));
	}

	for (const input of expression.inputs) {
		most = Math.max(most, blockElements(input));
	}

	return most;
}
