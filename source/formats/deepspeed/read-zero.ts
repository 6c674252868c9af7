import path from 'node:path';
import {
	type Value, asIntegers, asList, asNumber, lookUp,
} from '../../codecs/pickle/values.js';
import {literalTensor} from '../../codecs/torch/write.js';
import type {NamedOptimizer, OpenCheckpoint, SlotValue} from '../format.js';
import {type CheckpointBuilder, rankFiles} from '../reading/builder.js';
import {unsupportedOptimizer} from '../reshard-target.js';
import {cleanName, slotOf} from '../reading/names.js';
import {takeArchive, takeFile} from '../reading/add-files.js';
import {TensorSet} from '../reading/tensor-set.js';
import {optimizerFile} from './files.js';
import {addFrozenFragments, completeWeights, parametersIn} from './model-files.js';
import {ZeroState} from './optimizer-files.js';
import type {Tag} from './read.js';
import {layOutUniversal} from './write-universal.js';

/** ZeRO stages 1 to 3. The weights are the optimizer's fp32 masters. */
export function readZero(builder: CheckpointBuilder, {tag, names, model, root}: Tag, worldSize: number): Pick<OpenCheckpoint, 'weights'> & Partial<OpenCheckpoint> {
	const prefix = names.some(name => optimizerFile.exec(name)?.[1]) ? 'bf16_' : '';
	const isModelPerRank = path.basename(model.path).startsWith('zero_pp_rank_');
	const optimizerFiles = rankFiles(worldSize, rank => path.join(tag, `${prefix}zero_pp_rank_${rank}_mp_rank_00_optim_states.pt`));
	const modelFiles = rankFiles(isModelPerRank ? worldSize : 0, rank => path.join(tag, `zero_pp_rank_${rank}_mp_rank_00_model_states.pt`));
	const present = new Set(builder.present([...optimizerFiles, ...modelFiles], worldSize));

	const zero = new ZeroState(builder, asList(lookUp(root, 'param_shapes'))!.map(shapes => parametersIn(shapes, model.path)), worldSize);
	for (const file of optimizerFiles.filter(each => present.has(each))) {
		builder.attempt(() => {
			zero.add(file, takeArchive(builder, takeFile(builder, file)));
		}, file.rank);
	}

	const fragments = new TensorSet();
	for (const file of modelFiles.filter(each => present.has(each))) {
		builder.attempt(() => {
			addFrozenFragments(fragments, file.path === model.path ? root : takeArchive(builder, takeFile(builder, file)), file, worldSize);
		}, file.rank);
	}

	const {weights: masters, state} = zero.finish();
	const frozen = fragments.finish(builder);
	const {weights, untrained} = completeWeights(builder, [...masters, ...frozen], {root, file: model.path, stage: isModelPerRank ? 3 : zero.stage});
	const recuttableState = (): Map<string, Map<string, SlotValue>> => {
		if (zero.obstacle !== undefined) {
			throw unsupportedOptimizer(zero.obstacle);
		}

		return withSteps(zero, state);
	};

	return {
		worldSize,
		weights,
		hasOptimizer: true,
		optimizer: [...state].flatMap(([name, slots]) => [...slots].flatMap(([slot, {tensor}]) => tensor ? [slotOf(name, slot, tensor)] : [])),
		details: {zero_stage: zero.stage ?? null},
		nameOptimizer: () => nameOptimizer(zero, recuttableState()),
		reshard: request => layOutUniversal(request, {
			tag: path.basename(tag), root, zero, masters, state: request.dropOptimizer ? undefined : recuttableState(), untrained: [...frozen.map(({name}) => name), ...untrained],
		}),
	};
}

// DeepSpeed's own Adams count steps in a plain number, some of them in the param group. Torch wants a tensor for each parameter.
function withSteps({groups, settings}: ZeroState, state: Map<string, Map<string, SlotValue>>): Map<string, Map<string, SlotValue>> {
	return new Map(groups.flatMap((parameters, index) => parameters.map(({name}) => {
		const slots = new Map(state.get(name));
		const own = slots.get('step');
		const count = asNumber(own?.value() ?? settings.find(group => asIntegers(group.get('params'))?.includes(index))?.get('step'));
		return [name, count === undefined ? slots : slots.set('step', {value: () => literalTensor(new Float32Array([count]), [])})] as const;
	})));
}

function nameOptimizer({groups, settings}: ZeroState, state: Map<string, Map<string, SlotValue>>): NamedOptimizer {
	if (settings.length === 0) {
		throw unsupportedOptimizer('it has no param_groups');
	}

	const namesIn = (numbers: Value | undefined): string[] => (asIntegers(numbers) ?? []).flatMap(index => groups[index] ?? []).map(({name}) => cleanName(name));
	return {
		state: new Map([...state].filter(([, slots]) => slots.size > 0).map(([name, slots]) => [cleanName(name), slots])),
		groups: settings.map(group => new Map(group).set('params', namesIn(group.get('params')))),
		notes: [],
	};
}
