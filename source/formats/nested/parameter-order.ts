import {sameNumbers} from '../../checkpoint/box.js';
import {isFloat} from '../../checkpoint/dtypes.js';
import type {Tensor} from '../../checkpoint/model.js';

/**
The names of parameters that are known only by their order and shapes (undefined for one without state).
They are the state dict less its buffers and tied names. Matching from the front and from the back agree only if there is no other way to match.
*/
export function nameByOrder(shapes: Array<number[] | undefined>, weights: Tensor[]): string[] | undefined {
	const candidates = weights.filter(({dtype, isBuffer}) => isFloat(dtype) && isBuffer !== true);
	const forward = match(shapes, candidates);
	const backward = match(shapes.toReversed(), candidates.toReversed()).toReversed();
	return forward.length === shapes.length && forward.every((name, index) => name === backward[index]) ? forward : undefined;
}

function match(shapes: Array<number[] | undefined>, weights: Tensor[]): string[] {
	const names: string[] = [];
	for (const {name, shape} of weights) {
		if (names.length < shapes.length && sameNumbers(shapes[names.length] ?? shape, shape)) {
			names.push(name);
		}
	}

	return names;
}
