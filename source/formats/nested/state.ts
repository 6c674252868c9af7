import {isCount} from '../../checkpoint/limits.js';
import {asNumber} from '../../codecs/pickle/values.js';
import type {Component, OpenCheckpoint} from '../format.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {readScalar} from '../reading/scalar.js';
import {asLoss} from '../reading/trainer-state.js';
import type {Leaf} from './leaves.js';
import {findOptimizer} from './optimizer.js';
import {findWeights, isStepKey} from './weights.js';

type State = Pick<OpenCheckpoint, 'weights' | 'step' | 'loss' | 'hasOptimizer' | 'optimizer' | 'nameOptimizer' | 'embedded' | 'unconvertible'>;

const embeddedKeys: Array<[Component, RegExp]> = [['scheduler', /scheduler/i], ['rng', /rng|random_state/i], ['dataloader', /data_?loader|sampler/i]];

/** Finds the weights, the optimizer and the step in a nested state dict. `stepByName` counts for less than a recorded step, and more than the optimizer's. */
export function readState(builder: CheckpointBuilder, leaves: Leaf[], {key, stepByName}: {key?: string; stepByName?: number}): State {
	const isBareOptimizer = ['state', 'param_groups'].every(section => leaves.some(({path}) => path[0] === section))
		&& !leaves.some(({path, tensor}) => tensor !== undefined && path[0] !== 'state' && path[0] !== 'param_groups');
	const inside = new Set(leaves.filter(leaf => isBareOptimizer || isInOptimizer(leaf)));
	const outside = leaves.filter(leaf => !inside.has(leaf));
	const found = findWeights(outside, key);
	const rest = outside.filter(leaf => !found.leaves.has(leaf)).toSorted((a, b) => a.path.length - b.path.length);
	const optimizer = findOptimizer([...inside], found.weights);
	builder.warnings.push(...found.warnings);

	return {
		weights: found.weights,
		unconvertible: found.unconvertible,
		step: firstStep(builder, rest.filter(({path}) => isStepKey(path.at(-1)))) ?? stepByName ?? firstStep(builder, optimizer.steps),
		loss: asLoss(numberIn(builder, rest.find(({path}) => path.length <= 2 && path.at(-1) === 'loss'))),
		hasOptimizer: inside.size > 0,
		optimizer: optimizer.slots,
		nameOptimizer: optimizer.name,
		embedded: embeddedKeys.filter(([, pattern]) => rest.some(({path}) => pattern.test(path.join('.')))).map(([component]) => component),
	};
}

// Megatron flattens the whole path into one key.
const isInOptimizer = ({path}: Leaf): boolean => path.some((key, index) =>
	index < path.length - 1 ? String(key).startsWith('optim') : /^(?:chained_\d+\.)?optim\w*\.(?:state|param_groups|distributed)\b/.test(String(key)));

export function firstStep(builder: CheckpointBuilder, leaves: Leaf[]): number | undefined {
	return leaves.slice(0, 4).map(leaf => numberIn(builder, leaf)).find(value => isCount(value));
}

// A file that is cut or missing cannot be asked.
function numberIn(builder: CheckpointBuilder, leaf: Leaf | undefined): number | undefined {
	return leaf && builder.isSound ? builder.attempt(() => leaf.tensor ? readScalar(leaf.tensor) : asNumber(leaf.value())) : undefined;
}
