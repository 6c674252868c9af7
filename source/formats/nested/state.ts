// Finds the parts of a training state in a nested state dict, whose keys are the training script's own choice.
import {volume} from '../../core/box.js';
import {isCount} from '../../core/limits.js';
import type {Tensor} from '../../core/checkpoint.js';
import type {CheckpointContents, Component, Leaf} from '../format.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {cleanName} from '../reading/names.js';
import {numberOf, asLoss} from '../reading/scalar.js';
import {selectOptimizerLeaves} from './optimizer-leaves.js';
import {findOptimizer} from './optimizer.js';
import {findWeights, isStepKey} from './weights.js';
import {isUnderMetrics} from './leaves.js';

export type StateOptions = {
	key?: string;
	/** The step in the file's or directory's name. A recorded step overrides it, and it overrides the optimizer's. */
	stepByName?: number;
	numberInName?: number;
	/** Set if the weights' order is lost, as it is in safetensors files, so that it cannot name numbered parameters. */
	isOrderLost?: boolean;
};

const componentKeys: Array<[Component, RegExp]> = [
	['scheduler', /scheduler/i],
	['rng', /rng|random_state/i],
	['dataloader', /data_?loader|sampler/i],
];

export function readState(
	builder: CheckpointBuilder,
	leaves: Leaf[],
	{key, stepByName, numberInName, isOrderLost}: StateOptions,
): CheckpointContents & {otherTensors: Tensor[]} {
	const optimizerLeaves = selectOptimizerLeaves(leaves);
	const model = findWeights(leaves.filter(leaf => !optimizerLeaves.has(leaf)), key);
	const optimizer = findOptimizer([...optimizerLeaves], isOrderLost ? [] : model.weights);
	builder.warnings.push(...model.warnings);

	const rest = leaves
		.filter(leaf => !optimizerLeaves.has(leaf) && !model.leaves.has(leaf))
		.toSorted((a, b) => a.path.length - b.path.length);
	const recordedStep = firstStep(builder, rest.filter(({path}) => isStepKey(path.at(-1))));
	const iterations = rest.filter(({path}) => path.length <= 2 && iterationKey.test(String(path.at(-1))));
	const loss = rest.find(({path}) => path.length <= 2 && path.at(-1) === 'loss');
	const hasKey = (pattern: RegExp): boolean => rest.some(({path}) => pattern.test(path.join('.')));

	return {
		weights: model.weights,
		unconvertible: model.unconvertible,
		step: recordedStep
			?? stepByName
			?? firstStep(builder, iterations)
			?? stepByCounter(firstStep(builder, optimizer.steps), numberInName),
		loss: asLoss(loss && readNumber(builder, loss)),
		hasOptimizer: optimizerLeaves.size > 0,
		optimizer: optimizer.slots,
		nameOptimizer: optimizer.name,
		otherTensors: [
			...rest.filter(leaf => !isLightningMetric(leaf) && !isUnderMetrics(leaf.path))
				.flatMap(leaf => leaf.tensor ?? []),
			...leaves.flatMap(leaf => leaf.innerTensors ?? []),
		],
		embedded: componentKeys.filter(([, pattern]) => hasKey(pattern)).map(([component]) => component),
		...accessorsOf(builder, rest, [...model.leaves]),
	};
}

type Accessors = Pick<CheckpointContents, 'values' | 'scalars' | 'storedPaths'>;

// This is a function of its own so that its closures do not keep a leaf for each weight in memory.
function accessorsOf(builder: CheckpointBuilder, rest: Leaf[], weights: Leaf[]): Accessors {
	const parent = weights[0]?.path.slice(0, -1) ?? [];
	const keys = weights.map(({path}) => path.at(-1)!);
	return {
		values: () => rest,
		scalars: () => readScalars(builder, rest),
		storedPaths: () => new Map(keys.map(key => [cleanName(String(key)), [...parent, key]])),
	};
}

const iterationKey = /^(?:iter(?:ation|_num)?|(?:global_|num_|train_)?steps|step_count|num_updates)$/;
const mostAccumulated = 256;

/**
The optimizer's counter lags behind the loop's when a loss scaler skips steps, or gradients accumulate. So a number in
the name that is not below it is the step. A lower one counts epochs.
*/
function stepByCounter(counter: number | undefined, numberInName = -1): number | undefined {
	const isStep = counter !== undefined && numberInName >= counter && numberInName <= counter * mostAccumulated;
	return isStep ? numberInName : counter;
}

// A validation score that a callback remembers may be NaN in a save that resumes perfectly well.
function isLightningMetric({path, tensor}: Leaf): boolean {
	return (path[0] === 'callbacks' || path[0] === 'loops') && tensor !== undefined && volume(tensor.shape) === 1;
}

// In DCP each value costs a read. These entries are numerous or large, and are never a single number worth showing.
const bulkyKey = /_extra_state|\/shard_|rng|random_state|data_?loader/i;

function readScalars(builder: CheckpointBuilder, leaves: Leaf[]): Map<string, number> {
	const scalars = new Map<string, number>();
	for (const leaf of leaves) {
		const name = leaf.path.join('.');
		const number = bulkyKey.test(name) ? undefined : readNumber(builder, leaf);
		if (number !== undefined) {
			scalars.set(name, number);
		}
	}

	return scalars;
}

/** The first whole number among a few of `leaves`. */
export function firstStep(builder: CheckpointBuilder, leaves: Leaf[]): number | undefined {
	for (const leaf of leaves.slice(0, 4)) {
		const step = readNumber(builder, leaf);
		if (isCount(step)) {
			return step;
		}
	}

	return undefined;
}

// Nothing is read from a damaged checkpoint, since the file that holds the number may be truncated or missing.
function readNumber(builder: CheckpointBuilder, leaf: Leaf): number | undefined {
	return builder.isSound ? builder.attempt(() => numberOf(leaf)) : undefined;
}
