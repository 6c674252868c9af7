// How much of an expression a worker evaluates at a time.
import {type Box, largest, volume, windows} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import {type View, isStored, isView} from '../../core/expression.js';
import {operationOf} from '../operands.js';
import type {OperationCost} from '../operations/operation.js';
import type {StepExpression, StepTensor} from '../steps.js';
import {windowBytes, windowElements} from './memory.js';

// To hold a whole block, a window may be this many times the usual size.
const mostGrowth = 8;

/**
Consecutive runs of a box, each small enough to evaluate at once. Some operations are cheap only on whole blocks:
any part of a transposed matrix, say, reads from all over its input. A window holds whole blocks if it can.
*/
export function windowsOf(expression: StepExpression, box: Box): Iterable<Box> {
	const costs = costsOf(expression);
	const usual = costs.every(cost => cost.isInPlace) ? windowBytes / widthOf(expression.dtype) : windowElements;
	const block = largest(costs.map(cost => cost.blockElements ?? 1), 1);
	const least = largest(costs.map(cost => cost.leastElements ?? 1));
	const elements = block <= usual ? usual - (usual % block) : Math.min(block, usual * mostGrowth);
	return windows(box, Math.max(least, elements));
}

/** The costs of the nodes that each element of the result passes through. */
function costsOf(expression: StepExpression): OperationCost[] {
	if (isStored(expression)) {
		return [];
	}

	const cost = isView(expression) ? costOfView(expression) : operationOf(expression).cost?.(expression) ?? {};
	return [cost, ...expression.inputs.slice(0, cost.largeInputs).flatMap(input => costsOf(input))];
}

function costOfView(view: View<StepTensor>): OperationCost {
	const firstMoved = view.kind === 'permute' ? view.order.findIndex((axis, index) => axis !== index) : Infinity;
	return {isInPlace: true, blockElements: volume(view.shape.slice(firstMoved))};
}
