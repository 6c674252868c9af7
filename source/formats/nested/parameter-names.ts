// `optimizer.state_dict()` numbers the parameters. This finds their names, but only where there can be no doubt.
import {sameNumbers} from '../../core/box.js';
import {isFloat} from '../../core/dtypes.js';
import type {Tensor} from '../../core/checkpoint.js';
import {asList} from '../codecs/pickle/values.js';
import type {Key} from '../format.js';
import type {OptimizerLeaves} from './optimizer-leaves.js';

/** A parameter's shape, which is unknown if it has no state. */
type Shape = number[] | undefined;

/** The name for each number, or undefined if they cannot be known. `weights` must be in the state dict's order. */
export function nameParameters({groups, state}: OptimizerLeaves, weights: Tensor[]): Map<Key, string> | undefined {
	const listOfEachGroup = (setting: string): Key[][] => groups
		.filter(({path}) => path.length === 2 && path[1] === setting)
		.map(({leaf}) => (asList(leaf.value()) ?? []) as Key[]);

	const numbersByGroup = listOfEachGroup('params');
	const numbers = numbersByGroup.flat();
	const recordedNames = listOfEachGroup('param_names').flat();
	if (recordedNames.length > 0 && recordedNames.length === numbers.length) {
		return new Map(numbers.map((number, index) => [number, String(recordedNames[index])]));
	}

	// Only the training script knows how it divided the parameters among several groups.
	if (numbersByGroup.length !== 1) {
		return undefined;
	}

	// A parameter is shaped like the slot with the most axes: `exp_avg`, and not `step`.
	const shapes = new Map<Key, number[]>();
	for (const {parameter, leaf: {tensor}} of state) {
		if (tensor && tensor.shape.length >= (shapes.get(parameter)?.length ?? 0)) {
			shapes.set(parameter, tensor.shape);
		}
	}

	const names = nameByOrder(numbers.map(number => shapes.get(number)), weights);
	return names && new Map(numbers.map((number, index) => [number, names[index]!]));
}

/**
The parameters are the state dict's tensors in order, except for buffers, frozen weights and second names of tied ones.
If matching shapes from the front gives the same names as from the back, then no other match is possible.
*/
function nameByOrder(shapes: Shape[], weights: Tensor[]): string[] | undefined {
	const candidates = weights.filter(({dtype, isBuffer}) => isFloat(dtype) && isBuffer !== true);
	const forward = matchGreedily(shapes, candidates);
	const backward = matchGreedily(shapes.toReversed(), candidates.toReversed()).toReversed();
	const isUnique = forward.length === shapes.length && forward.every((name, index) => name === backward[index]);
	return isUnique ? forward : undefined;
}

function matchGreedily(shapes: Shape[], weights: Tensor[]): string[] {
	const names: string[] = [];
	for (const {name, shape} of weights) {
		if (names.length < shapes.length && sameNumbers(shapes[names.length] ?? shape, shape)) {
			names.push(name);
		}
	}

	return names;
}
