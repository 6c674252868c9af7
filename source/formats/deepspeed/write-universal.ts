// A universal checkpoint has a file for each slot of each parameter. DeepSpeed partitions them as it loads.
import {UserError} from '../../core/errors.js';
import type {Tensor} from '../../core/checkpoint.js';
import {type Dict, type Value, asDict, asList, dict, lookUp} from '../codecs/pickle/values.js';
import {archiveOutput, tensorValue} from '../codecs/torch/write.js';
import {type Output, copyOf, textOutput} from '../../engine/plan.js';
import * as path from '../../storage/location.js';
import {listSome} from '../../core/text.js';
import type {OptimizerState, ReshardedFiles, ReshardTarget, SlotValue} from '../format.js';
import {tensorComponents, unsupportedOptimizer} from '../reshard-target.js';
import {type Tag, rankModelName, sharedModelName} from './files.js';
import {tiedNames} from './model-files.js';
import {isEnabled, stageOf, zeroSettings} from './settings.js';
import type {ZeroOptimizer} from './zero-optimizer.js';

/** `masters` are the trained parameters, and `weights` the whole state dict. */
export type ZeroSave = {tag: Tag; optimizer: ZeroOptimizer; masters: Tensor[]; weights: Tensor[]};

export function layOutUniversal(target: ReshardTarget, save: ZeroSave): ReshardedFiles {
	const {tag, optimizer, masters, weights} = save;
	const name = path.basename(tag.directory);
	const state = target.dropOptimizer ? new Map<string, never>() : optimizer.reshardableState();
	const ties = tiedNames(tag);
	const frozen = weights
		.filter(tensor => !tensor.isBuffer && !optimizer.state.has(tensor.name) && !ties.has(tensor.name));

	const components = tensorComponents(true, target);
	const notes = [
		'This is a universal checkpoint, for any world size. '
		+ 'To load it, put "checkpoint": {"load_universal": true} in the DeepSpeed config.',
	];
	if (isEnabled(lookUp(tag.model, 'lr_scheduler'))) {
		components.scheduler = 'exact';
	}

	if (optimizer.isElastic) {
		notes.push('With elastic_checkpoint, DeepSpeed saved no optimizer settings, so the new job\'s own apply.');
	}

	return {
		outputs: [
			...masters.flatMap(tensor => parameterFiles(`${name}/zero`, tensor, state.get(tensor.name))),
			archiveOutput(`${name}/zero/optimizer_state.pt`, globalOptimizerState(save, state)),
			// Stages 1 and 2 look for the first of these model files, and stage 3 for the second.
			archiveOutput(`${name}/${sharedModelName}`, modelState(tag, frozen)),
			archiveOutput(`${name}/${rankModelName(0)}`, modelState(tag, [])),
			textOutput('latest_universal', name),
		],
		components,
		notes,
		warnings: loaderWarnings(save, state, frozen),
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

const lossScaleKeys = new Set<Value>(['loss_scaler', 'dynamic_loss_scale', 'overflow', 'clip_grad']);

/** Stages 1 and 2 read `param_groups`, and load no weights for a group that it lacks. Stage 3 reads the nested dict. */
function globalOptimizerState({tag, optimizer}: ZeroSave, state: OptimizerState): Dict {
	const groups = optimizer.parameterGroups.map(group => new Map([...group].filter(([key]) => key !== 'params')));
	if (groups.length === 0) {
		const message = `${tag.directory} has no param_groups, without which DeepSpeed would load none of the weights.`;
		throw new UserError('unsupported-layout', message, {path: tag.directory});
	}

	const [firstSlots] = state.values();
	const step = firstSlots?.get('step')?.value();
	const firstGroupState = new Map(step === undefined ? [] : [[0, dict({step})]]);
	return new Map([
		...[...asDict(optimizer.first) ?? []].filter(([key]) => lossScaleKeys.has(key)),
		...dict({
			ds_version: lookUp(tag.model, 'ds_version') ?? lookUp(optimizer.first, 'ds_version') ?? null,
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

const stage3Slots = ['exp_avg', 'exp_avg_sq', 'step'];

/** The ways in which DeepSpeed 0.20 loads a correct universal checkpoint wrongly, where they apply to this one. */
function loaderWarnings(save: ZeroSave, state: OptimizerState, frozen: Tensor[]): string[] {
	const {optimizer} = save;
	const warnings: string[] = [];
	const isStage3 = stageOf(optimizer.first) === 3;
	const groupCount = optimizer.parameterGroups.length;
	const slots = [...new Set([...state.values()].flatMap(values => [...values.keys()]))].toSorted();
	if (!isStage3 && mayUseRoundRobin(save)) {
		warnings.push('Turn round_robin_gradients off in the job that loads this. '
			+ 'With it on, DeepSpeed scrambles the weights of a universal checkpoint, and reports no error.');
	}

	if (frozen.length > 0) {
		warnings.push('DeepSpeed does not load frozen weights from a universal checkpoint, '
			+ `so ${listSome(frozen.map(({name}) => name))} will keep the new job's initial values. `
			+ 'If those differ, load them yourself, from an export.');
	}

	if (groupCount > 1 && !optimizer.isElastic) {
		warnings.push(`${isStage3 ? 'Under stage 3, as here,' : 'If you resume under stage 3,'} DeepSpeed gives `
			+ `all ${groupCount} param groups the first one's settings, such as its weight decay. `
			+ 'Set them again after loading.');
	}

	if (isStage3 && optimizer.flatGroups.length > 1) {
		warnings.push('Under stage 3, DeepSpeed shares one step counter among the flat groups that it loads, '
			+ 'so torch\'s AdamW then counts each step once for every group.');
	}

	if (slots.length === 0) {
		warnings.push('DeepSpeed\'s stage 3 cannot load a universal checkpoint without moments. '
			+ 'Resume under stage 1 or 2, or pass load_optimizer_states=False.');
	} else if (slots.join(',') !== stage3Slots.join(',')) {
		warnings.push(`DeepSpeed's stage 3 loads only Adam's state, but this optimizer has ${slots.join(', ')}. `
			+ 'Resume under stage 1 or 2.');
	}

	return warnings;
}
