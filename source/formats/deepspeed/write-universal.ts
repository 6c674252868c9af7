// A universal checkpoint has a file for each slot of each parameter. DeepSpeed partitions them as it loads.
import {UserError} from '../../core/errors.js';
import type {Tensor} from '../../core/checkpoint.js';
import {isCount} from '../../core/limits.js';
import {type Dict, type Value, asDict, asList, dict, lookUp} from '../codecs/pickle/values.js';
import {archiveOutput, tensorValue} from '../codecs/torch/write.js';
import {type Output, copyOf, textOutput} from '../../engine/plan.js';
import * as path from '../../storage/location.js';
import type {OptimizerState, ReshardedFiles, ReshardTarget, SlotValue} from '../format.js';
import {numberOf} from '../reading/scalar.js';
import {tensorComponents, unsupportedOptimizer} from '../reshard-target.js';
import {type Tag, rankModelName, sharedModelName} from './files.js';
import {type UniversalState, findLoadFaults, frozenAmong, stage3Losses} from './load-faults.js';
import {isEnabled, stageOf, zeroSettings} from './settings.js';
import type {ZeroOptimizer} from './zero-optimizer.js';

/** `masters` are the trained parameters, and `weights` the whole state dict. */
export type ZeroSave = {tag: Tag; optimizer: ZeroOptimizer; masters: Tensor[]; weights: Tensor[]};

export function layOutUniversal(target: ReshardTarget, save: ZeroSave): ReshardedFiles {
	const {tag, optimizer, masters, weights} = save;
	const name = path.basename(tag.directory);
	const state = target.dropOptimizer ? new Map<string, never>() : optimizer.reshardableState();
	const universal: UniversalState = {
		stage: stageOf(optimizer.first),
		groups: optimizer.parameterGroups,
		flatGroupCount: optimizer.flatGroups.length,
		step: sharedStep(optimizer, state),
		slots: [...new Set([...state.values()].flatMap(slots => [...slots.keys()]))],
		frozen: frozenAmong(weights, tag, parameter => optimizer.state.has(parameter)),
		usesRoundRobin: mayUseRoundRobin(save),
	};

	const components = tensorComponents(true, target);
	const notes = ['This is a universal checkpoint, for any world size.'];
	const losses = universal.stage === 3 ? [] : stage3Losses(universal);
	if (losses.length > 0) {
		notes.push(`Stay with stage 1 or 2. Under stage 3, DeepSpeed ${losses.join(', and ')}.`);
	}

	if (target.dropOptimizer) {
		notes.push('DeepSpeed\'s stage 3 loads it only with load_optimizer_states=False, since it has no moments.');
	}

	if (isEnabled(lookUp(tag.model, 'lr_scheduler'))) {
		components.scheduler = 'exact';
	}

	if (optimizer.isElastic) {
		notes.push('With elastic_checkpoint, DeepSpeed saved no optimizer settings, so the new job\'s own apply.');
	}

	return {
		outputs: [
			...masters.flatMap(tensor => parameterFiles(`${name}/zero`, tensor, state.get(tensor.name))),
			archiveOutput(`${name}/zero/optimizer_state.pt`, globalOptimizerState(save, universal)),
			// Stages 1 and 2 look for the first of these model files, and stage 3 for the second.
			archiveOutput(`${name}/${sharedModelName}`, modelState(tag, universal.frozen)),
			archiveOutput(`${name}/${rankModelName(0)}`, modelState(tag, [])),
			textOutput('latest_universal', name),
		],
		components,
		notes,
		warnings: [],
		loadFaults: findLoadFaults(universal),
	};
}

function parameterFiles(directory: string, fp32: Tensor, slots = new Map<string, SlotValue>()): Output[] {
	const unfit = [fp32.name, ...slots.keys()].find(name => /[/\\\0]|^\.{0,2}$/.test(name));
	if (unfit !== undefined) {
		const message = 'A universal checkpoint names its files after the parameters, '
			+ `and ${JSON.stringify(unfit)} cannot be a file's name.`;
		throw new UserError('unsupported-tensor', message, {tensor: unfit});
	}

	const output = (slot: string, value: Value): Output =>
		archiveOutput(`${directory}/${fp32.name}/${slot}.pt`, value);
	const wrapped = (tensor: Tensor): Value => dict({param: tensorValue(copyOf(tensor))});
	return [output('fp32', wrapped(fp32)), ...[...slots].map(([slot, {tensor, value}]) => {
		if (slot === 'step') {
			return output(slot, value());
		}

		if (tensor?.shape.length !== fp32.shape.length) {
			throw unsupportedOptimizer(`a universal checkpoint has no place for its scalar ${slot}`);
		}

		return output(slot, wrapped(tensor));
	})];
}

/**
Stage 3 gives this one value to every flat group. For a fused or capturable optimizer it then makes a tensor of it, so a
plain number leaves each group with a counter of its own.
*/
function sharedStep({parameterGroups: [group]}: ZeroOptimizer, state: OptimizerState): Value | undefined {
	const [firstSlots] = state.values();
	const step = firstSlots?.get('step');
	const becomesTensor = ['fused', 'capturable'].some(key => group?.get(key) === true);
	const count = step && becomesTensor ? numberOf(step) : undefined;
	return isCount(count) ? count : step?.value();
}

const lossScaleKeys = new Set<Value>(['loss_scaler', 'dynamic_loss_scale', 'overflow', 'clip_grad']);

/** Stages 1 and 2 read `param_groups`, and load no weights for a group that it lacks. Stage 3 reads the nested dict. */
function globalOptimizerState({tag, optimizer}: ZeroSave, {stage, step}: UniversalState): Dict {
	const groups = optimizer.parameterGroups.map(group => new Map([...group].filter(([key]) => key !== 'params')));
	if (groups.length === 0) {
		const message = `${tag.directory} has no param_groups, without which DeepSpeed would load none of the weights.`;
		throw new UserError('unsupported-layout', message, {path: tag.directory});
	}

	const firstGroupState = new Map(step === undefined ? [] : [[0, dict({step})]]);
	return new Map([
		...[...asDict(optimizer.first) ?? []].filter(([key]) => lossScaleKeys.has(key)),
		...dict({
			ds_version: lookUp(tag.model, 'ds_version') ?? lookUp(optimizer.first, 'ds_version') ?? null,
			zero_stage: isCount(stage) ? stage : null,
			param_groups: groups,
			optimizer_state_dict: dict({state: firstGroupState, param_groups: groups}),
		}),
	]);
}

// These belong to the old partitions. The other keys are counters, names, the scheduler and whatever the trainer added.
const partitionedKeys = new Set<Value>([
	'module',
	'optimizer',
	'frozen_param_shapes',
	'frozen_param_fragments',
	'ds_config',
]);

/** DeepSpeed restores the buffers from `module`. It ignores frozen parameters there, but so they are not lost. */
function modelState({model}: Tag, frozen: Tensor[]): Dict {
	const bufferNames = new Set(asList(lookUp(model, 'buffer_names')));
	const buffers = [...asDict(lookUp(model, 'module')) ?? []].filter(([name]) => bufferNames.has(name));
	const module = new Map(buffers);
	for (const tensor of frozen) {
		module.set(tensor.name, tensorValue(copyOf(tensor)));
	}

	return new Map([...asDict(model)!].filter(([key]) => !partitionedKeys.has(key))).set('module', module);
}

/** If the save records only the path of its config, the option shows in how it reorders the parameters. */
function mayUseRoundRobin({tag, optimizer, weights}: ZeroSave): boolean {
	const settings = zeroSettings(tag.model);
	if (settings.size > 0) {
		return isEnabled(settings.get('round_robin_gradients'));
	}

	const placeInModule = new Map(weights.map(({name}, place) => [name, place]));
	return optimizer.flatGroups
		.map(parameters => parameters.map(({name}) => placeInModule.get(name)!))
		.some(places => places.some((place, index) => index > 0 && place < places[index - 1]!));
}
