// What a Megatron checkpoint records of the run: `args` in its common state, run_config.yaml, both or neither.
import {
	Instance, type Value, asDict, asList, asNumber, classOf, lookUp,
} from '../../../formats/codecs/pickle/values.js';
import {readArchive} from '../../../formats/codecs/torch/read.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import {withByteSource} from '../../../storage/byte-source.js';
import {describeFile, isFile} from '../../../storage/files.js';
import * as path from '../../../storage/location.js';
import {commonStateFile, commonStateKey, runConfigFile} from './files.js';

/** By their names in run_config.yaml, which are those of TransformerConfig. `args` also keep their own names. */
export type MegatronSettings = Record<string, unknown>;

/** Where both records have a setting, run_config.yaml wins, as it does when Megatron checks a checkpoint. */
export async function readMegatronSettings(checkpoint: OpenCheckpoint): Promise<MegatronSettings | undefined> {
	const fromArguments = readArguments(checkpoint);
	const fromRunConfig = await readRunConfig(checkpoint);
	return (fromArguments ?? fromRunConfig) && {...fromArguments, ...fromRunConfig};
}

function readArguments(checkpoint: OpenCheckpoint): MegatronSettings | undefined {
	const file = describeFile(path.join(checkpoint.path, commonStateFile));
	const commonState = file
		? withByteSource(file, readArchive).root
		: asList(checkpoint.objects?.get(commonStateKey)?.value())?.[0];
	const namespace = lookUp(commonState, 'args');
	const members = asDict(namespace instanceof Instance ? namespace.state : namespace);
	if (!members) {
		return undefined;
	}

	const plain = [...members].flatMap(([name, value]) => typeof name === 'string' ? [[name, plainValue(value)]] : []);
	return withConfigNames(Object.fromEntries(plain) as MegatronSettings);
}

// No setting that matters here is nested deeper than a list of numbers.
function plainValue(value: Value): unknown {
	const plainItem = (item: Value): unknown =>
		typeof item === 'object' && item !== null ? asNumber(item) ?? classOf(item) ?? 'an object' : item;
	return asList(value)?.map(item => plainItem(item)) ?? plainItem(value);
}

function withConfigNames(flags: MegatronSettings): MegatronSettings {
	const isUntied = flags['untie_embeddings_and_output_weights'];
	const hasSwiglu = flags['swiglu'];
	// Up to 0.19, pretrain_gpt.py does not hand the factor to the model. `args` do not name their release, but this
	// setting came after those.
	const isFactorUsed = 'moe_num_hash_layers' in flags;
	return withoutUndefined({
		...flags,
		layernorm_epsilon: flags['layernorm_epsilon'] ?? flags['norm_epsilon'],
		// Without the switch, `args` keep a default of 1 that the model does not use.
		num_query_groups: flags['group_query_attention'] === false ? null : flags['num_query_groups'],
		num_moe_experts: flags['num_experts'],
		rope_scaling: flags['use_rope_scaling'],
		rope_scaling_factor: isFactorUsed ? flags['rope_scaling_factor'] : undefined,
		requested_rope_scaling_factor: flags['rope_scaling_factor'],
		seq_length: flags['max_position_embeddings'],
		share_embeddings_and_output_weights: isUntied === undefined ? undefined : !isUntied,
		activation_func: hasSwiglu === undefined ? undefined : (hasSwiglu ? 'silu' : 'gelu'),
		gated_linear_unit: hasSwiglu,
	});
}

async function readRunConfig(checkpoint: OpenCheckpoint): Promise<MegatronSettings | undefined> {
	const file = path.join(checkpoint.path, runConfigFile);
	if (!isFile(file)) {
		return undefined;
	}

	// The YAML parser is large, and `inspect` can mostly do without it.
	const {runConfigSettings} = await import('./run-config.js');
	return withoutUndefined(runConfigSettings(file));
}

function withoutUndefined(settings: MegatronSettings): MegatronSettings {
	return Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined));
}

const parallelSettings = {
	tensor: 'tensor_model_parallel_size',
	pipeline: 'pipeline_model_parallel_size',
	virtual_pipeline: 'virtual_pipeline_model_parallel_size',
	context: 'context_parallel_size',
	expert: 'expert_model_parallel_size',
	data: 'data_parallel_size',
};

/** Those of the run's parallel sizes that the checkpoint records. */
export async function readParallelSizes(checkpoint: OpenCheckpoint): Promise<Record<string, number> | undefined> {
	// `args` have them all, and are much quicker to read.
	const settings = readArguments(checkpoint) ?? await readRunConfig(checkpoint);
	const sizes = Object.entries(parallelSettings)
		.map(([kind, setting]) => [kind, settings?.[setting]] as const)
		.filter((entry): entry is [string, number] => typeof entry[1] === 'number');
	return sizes.length > 0 ? Object.fromEntries(sizes) : undefined;
}
