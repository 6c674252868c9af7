// Everything that a ZeRO save records about its own layout, and whether ckptop can convert it.
// The lists follow DeepSpeed 0.20's zero/config.py and its optimizers' `state_dict` methods, and keep older names.
import {Instance, type Value, asDict, asList, asNumber, lookUp} from '../codecs/pickle/values.js';
import {type Tag, stateFile} from './files.js';

/** Settings that change what is saved, and that the reader or the universal writer takes into account. */
const handledSettings = [
	'stage',
	'sub_group_size',
	'parameter_alignment',
	'elastic_checkpoint',
	'round_robin_gradients',
	'offload_optimizer',
];

/** Settings of communication, memory and logging, which leave the saved tensors as they are. */
const harmlessSettings = `
	allgather_bucket_size allgather_partitions allgather_sequential compute_grad_norm contiguous_gradients cpu_offload
	cpu_offload_param cpu_offload_params cpu_offload_use_pin_memory enable_sanity_checks
	gather_16bit_weights_on_model_save gather_fp16_weights_on_model_save grad_hooks ignore_unused_parameters leaf_module
	legacy_stage1 load_from_fp32_weights log_trace_cache_warnings max_live_parameters max_reuse_distance
	memory_efficient_linear mics_hierarchical_params_gather model_persistence_threshold module_granularity_threshold
	offload_param overlap_comm override_module_apply param_persistence_threshold pipeline_loading_checkpoint
	prefetch_bucket_size reduce_bucket_size reduce_scatter reflow retain_gpu_grad_partition_until_step
	save_muon_momentum_buffer_in_memory use_all_reduce_for_fetch_params use_multi_rank_bucket_allreduce
	zero_hpz_partition_size zero_quantized_gradients zero_quantized_weights zeropp_loco_param
`.trim().split(/\s+/);

const convertibleSettings = new Set([...handledSettings, ...harmlessSettings]);

const refusedSettings = new Map([
	['mics_shard_size', 'which partitions the model over only some of the ranks'],
	['zero_quantized_nontrainable_weights', 'which saves frozen weights quantised and without their scales'],
	['zenflow', 'which keeps the newest updates outside the saved fp32 weights'],
]);

/** The keys of `optimizer_state_dict` that the reader understands. */
const knownStateKeys = new Set<Value>([
	'base_optimizer_state',
	'base_optimizer_state_step',
	'clip_grad',
	'ds_version',
	'dynamic_loss_scale',
	'fp32_flat_groups',
	'group_paddings',
	'loss_scaler',
	'optimizer_state_dict',
	'overflow',
	'param_alignment_paddings',
	'param_slice_mappings',
	'partition_count',
	'single_partition_of_fp32_groups',
	'universal_checkpoint_info',
	'zero_stage',
]);

/** The `zero_optimization` section. It is empty if the save records only the path of its config. */
export function zeroSettings(model: Value): Map<Value, Value> {
	return asDict(lookUp(model, 'ds_config', 'zero_optimization')) ?? new Map<Value, Value>();
}

/** DeepSpeed turns an option off with None or False, and a size with 0 or -1. */
export function isEnabled(value: Value | undefined): boolean {
	return value !== undefined && value !== null && value !== false && (asNumber(value) ?? 1) > 0;
}

/** How many ranks hold different parts of the model, through tensor or pipeline parallelism. */
export function countModelParallelRanks(model: Value): number {
	const degree = (key: string): number | undefined => asNumber(lookUp(model, 'checkpoint_parallel_dimensions', key));
	const tensorParallel = degree('tp_degree') ?? asNumber(lookUp(model, 'mp_world_size')) ?? 1;
	return Math.max(1, Math.trunc(tensorParallel * (degree('pp_degree') ?? 1)));
}

export const usesAutoEp = (model: Value): boolean =>
	(asList(lookUp(model, 'ds_autoep_layers') ?? lookUp(model, 'autoep_layers'))?.length ?? 0) > 0;

/** Why a save with some parallelism besides ZeRO cannot be converted. Undefined if it has none. */
export function findParallelism({names, model}: Tag): string | undefined {
	const hasLaterModelRank = names.some(name => stateFile.test(name) && Number(/mp_rank_(\d+)/.exec(name)?.[1]) > 0);
	const kinds: Array<[string, boolean]> = [
		['an expert-parallel (AutoEP)', usesAutoEp(model)],
		['an expert-parallel', names.some(name => /(?:^|_)expert_\d+_|^expp_rank_/.test(name))],
		['a pipeline-parallel', names.some(name => /^layer_\d+-.*model_states\.pt$/.test(name))],
		['a model-parallel', hasLaterModelRank || countModelParallelRanks(model) > 1],
	];
	const kind = kinds.find(([, applies]) => applies)?.[0];
	return kind && `it is ${kind} DeepSpeed checkpoint, whose ranks hold different parts of the model`;
}

/** Why a ZeRO save cannot be converted, going by its config and by one rank's `optimizer_state_dict`. */
export function findUnsupportedSetting(model: Value, optimizer: Value | undefined): string | undefined {
	const unknown = 'which this ckptop does not know, and which may change where the weights lie. '
		+ 'Try the zero_to_fp32.py that DeepSpeed saved with it';
	for (const [key, value] of zeroSettings(model)) {
		const name = typeof key === 'string' ? key : '';
		if (isEnabled(value) && !convertibleSettings.has(name.replace(/^stage3_/, ''))) {
			return `it was saved with the ZeRO setting ${name}, ${refusedSettings.get(name) ?? unknown}`;
		}
	}

	const entries = [...asDict(optimizer) ?? []];
	const [key] = entries.find(([name, value]) => !knownStateKeys.has(name) && isEnabled(value)) ?? [];
	return typeof key === 'string' ? `its optimizer files have the key ${key}, ${unknown}` : undefined;
}

/** DeepSpeed pickles the stage as a member of an enum, and in older releases as a number. */
export function stageOf(optimizer: Value | undefined): number {
	if (lookUp(optimizer, 'fp32_flat_groups') !== undefined) {
		return 3;
	}

	const stage = lookUp(optimizer, 'zero_stage');
	// The optimizer for bf16 with fp32 gradient accumulation records none, and partitions as stage 1 does.
	return asNumber(stage instanceof Instance ? stage.arguments[0] : stage) ?? 1;
}
