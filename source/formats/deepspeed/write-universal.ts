import {UserError} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import {listSome} from '../../text/format.js';
import {
	type Value, asDict, dict, lookUp,
} from '../../codecs/pickle/values.js';
import {archiveOutput, tensorValue} from '../../codecs/torch/write.js';
import {type Output, copyOf, textOutput} from '../../engine/plan.js';
import type {ReshardedFiles, ReshardTarget, SlotValue} from '../format.js';
import {tensorComponents} from '../reshard-target.js';
import type {ZeroState} from './optimizer-files.js';

export type UniversalSource = {
	tag: string;
	/** The model file. */
	root: Value;
	zero: ZeroState;
	masters: Tensor[];
	/** Undefined if the optimizer is dropped. */
	state: Map<string, Map<string, SlotValue>> | undefined;
	/** Frozen parameters and buffers. */
	untrained: string[];
};

// These describe the old partitioning. The rest is counters, the scheduler and whatever the trainer added.
const staleKeys = new Set<Value>([
	'module',
	'optimizer',
	'buffer_names',
	'param_shapes',
	'shared_params',
	'frozen_param_shapes',
	'frozen_param_fragments',
	'sparse_tensor_module_names',
	'ds_config',
]);

/** A universal checkpoint: one file for each parameter and slot, which DeepSpeed cuts as it loads, at any world size and stage. */
export function layOutUniversal(request: ReshardTarget, source: UniversalSource): ReshardedFiles {
	const {tag, root, zero, masters, state} = source;
	const outputs = masters.flatMap(tensor => parameterFiles(`${tag}/zero`, tensor, state?.get(tensor.name)));
	const groups = zero.settings.map(group => new Map([...group].filter(([key]) => key !== 'params')));
	const step = state?.get(masters[0]?.name ?? '')?.get('step')?.value();
	const counters = new Map([...asDict(root)!].filter(([key]) => !staleKeys.has(key)));
	outputs.push(
		// Stages 1 and 2 read the first two keys, and stage 3 the last. Each looks for the model file under its own name.
		archiveOutput(`${tag}/zero/optimizer_state.pt`, dict({
			ds_version: zero.version ?? lookUp(root, 'ds_version') ?? null,
			param_groups: groups,
			optimizer_state_dict: dict({state: new Map(step === undefined ? [] : [[0, dict({step})]]), param_groups: groups}),
		})),
		archiveOutput(`${tag}/mp_rank_00_model_states.pt`, counters),
		archiveOutput(`${tag}/zero_pp_rank_0_mp_rank_00_model_states.pt`, counters),
		textOutput('latest_universal', tag),
	);

	return {
		outputs,
		components: {...tensorComponents(true, request), ...((lookUp(root, 'lr_scheduler') ?? null) === null ? {} : {scheduler: 'exact'})},
		notes: ['This is a universal checkpoint, for any world size. To load it, put "checkpoint": {"load_universal": true} in the DeepSpeed config.'],
		warnings: loaderFaults(source),
	};
}

function parameterFiles(directory: string, fp32: Tensor, slots = new Map<string, SlotValue>()): Output[] {
	const odd = [fp32.name, ...slots.keys()].find(name => /[/\\\0]|^\.{0,2}$/.test(name));
	if (odd !== undefined) {
		throw new UserError('uncoded', `A universal checkpoint names its files after the parameters, and ${JSON.stringify(odd)} cannot be a file's name.`);
	}

	return [['fp32', {tensor: fp32, value: () => null}] as [string, SlotValue], ...slots].map(([slot, {tensor, value}]) => archiveOutput(
		`${directory}/${fp32.name}/${slot}.pt`,
		slot === 'step' || !tensor ? value() : dict({param: tensorValue(copyOf(tensor))}),
	));
}

function loaderFaults({zero, state, untrained}: UniversalSource): string[] {
	const underStage3 = zero.stage === 3 ? 'Under stage 3, as here,' : 'If you resume under stage 3,';
	const faults: Array<[boolean, string]> = [
		[untrained.length > 0, `DeepSpeed does not load frozen weights or buffers from a universal checkpoint, so ${listSome(untrained)} will keep the new job's initial values. Load them yourself, from an export.`],
		[zero.settings.length > 1, `${underStage3} DeepSpeed gives all ${zero.settings.length} param groups the first one's settings, such as its weight decay. Set them again after loading.`],
		[zero.stage === 3 && zero.groups.length > 1, 'Under stage 3, DeepSpeed shares one step counter among the flat groups that it loads, so torch\'s AdamW then counts each step once for every group.'],
		[!state, 'DeepSpeed\'s stage 3 cannot load a universal checkpoint without moments. Start a new job from an export instead.'],
	];
	return faults.filter(([applies]) => applies).map(([, message]) => message);
}
