// From Megatron's settings to transformers' config: to write one, or to check one that is given.
import {isDeepStrictEqual} from 'node:util';
import {type AllowOptions, refuseUnlessAllowed} from '../../../core/allow.js';
import {indices} from '../../../core/box.js';
import {UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import type {Config} from '../../../formats/hf/config.js';
import {type Architecture, type ModelType, mostLayers} from '../architecture.js';
import type {MegatronSettings} from './settings.js';
import {unsupportedSetting} from './supported-settings.js';
import type {TokenIds} from './tokenizer.js';

/** The parts of Llama 3's RoPE scaling that Megatron has no setting for. */
export const fixedRopeScaling = {low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192};

export const defaultRopeFactor = 8;

const modelClasses: Partial<Record<ModelType, string>> = {
	llama: 'LlamaForCausalLM',
	mistral: 'MistralForCausalLM',
	qwen2: 'Qwen2ForCausalLM',
	qwen3: 'Qwen3ForCausalLM',
	qwen3_moe: 'Qwen3MoeForCausalLM',
	mixtral: 'MixtralForCausalLM',
};

/** Values by their keys in an `Architecture`. One that the checkpoint does not record is undefined. */
type RecordedConfig = Partial<Record<keyof Architecture, unknown>>;

function recordedConfig(settings: MegatronSettings): RecordedConfig {
	const {hidden_size: hidden, num_attention_heads: heads, num_query_groups: groups, kv_channels: width} = settings;
	return {
		num_hidden_layers: settings['num_layers'],
		hidden_size: hidden,
		intermediate_size: settings['ffn_hidden_size'] ?? undefined,
		num_attention_heads: heads,
		num_key_value_heads: groups === null ? heads : groups,
		head_dim: width === null ? Math.floor(Number(hidden) / Number(heads)) : width,
		rms_norm_eps: settings['layernorm_epsilon'],
		tie_word_embeddings: settings['share_embeddings_and_output_weights'],
		rope_parameters: recordedRope(settings),
		...(settings['num_moe_experts'] ? recordedExperts(settings) : {}),
	};
}

function recordedRope(settings: MegatronSettings): Record<string, unknown> | undefined {
	const {rotary_base: theta, rope_scaling: isScaled, rope_scaling_factor: factor = defaultRopeFactor} = settings;
	if (theta === undefined) {
		return undefined;
	}

	// Early releases of Megatron-Bridge scale Llama 3.1 themselves, with settings of their own.
	if (settings['old_context_len'] !== undefined) {
		return {
			rope_type: 'llama3',
			rope_theta: theta,
			factor: settings['scale_factor'],
			low_freq_factor: settings['low_freq_factor'],
			high_freq_factor: settings['high_freq_factor'],
			original_max_position_embeddings: settings['old_context_len'],
		};
	}

	return isScaled
		? {rope_type: 'llama3', rope_theta: theta, factor, ...fixedRopeScaling}
		: {rope_type: 'default', rope_theta: theta};
}

/** Says so if the run asked for a RoPE factor that its release ignores. */
export function describeIgnoredFactor(settings: MegatronSettings): string | undefined {
	const {requested_rope_scaling_factor: requested, rope_scaling_factor: used = defaultRopeFactor} = settings;
	return settings['rope_scaling'] && typeof requested === 'number' && requested !== used
		? `The run had --rope-scaling-factor ${requested}, but Megatron-LM up to 0.19 ignores that flag and uses `
		+ `${String(used)}. Some forks do use it.`
		: undefined;
}

function recordedExperts(settings: MegatronSettings): RecordedConfig {
	const {moe_layer_freq: frequency = 1, moe_router_pre_softmax: isPreSoftmax = false} = settings;
	const hasExperts = (layer: number): boolean =>
		Array.isArray(frequency) ? frequency[layer] !== 0 : layer % Number(frequency) === 0;
	const layers = indices(Math.min(Number(settings['num_layers']), mostLayers));
	const denseLayers = layers.filter(layer => !hasExperts(layer));
	return {
		num_local_experts: settings['num_moe_experts'],
		num_experts_per_tok: settings['moe_router_topk'],
		moe_intermediate_size: settings['moe_ffn_hidden_size'] ?? settings['ffn_hidden_size'],
		norm_topk_prob: !isPreSoftmax,
		mlp_only_layers: denseLayers,
	};
}

/** How many tokens each one attends to, or null if that is all of them. */
function recordedWindow({window_size: window}: MegatronSettings): number | null {
	const [earlierTokens] = [window ?? -1].flat();
	return earlierTokens === -1 ? null : Number(earlierTokens) + 1;
}

/** The vocabulary and the context length are not compared: a config may have its own. Returns warnings. */
export function requireAgreement(
	architecture: Architecture,
	settings: MegatronSettings,
	options: AllowOptions,
): string[] {
	const recorded = recordedConfig(settings);
	if (architecture.mlp_only_layers.length === 0) {
		// No layer has a dense MLP, so its width means nothing.
		delete recorded.intermediate_size;
	}

	// A window that is as long as the context hides nothing.
	const withinContext = (window: number | null): number | null =>
		window !== null && window >= Number(settings['seq_length']) ? null : window;
	const stated: RecordedConfig = {...architecture, sliding_window: withinContext(architecture.sliding_window)};
	recorded.sliding_window = withinContext(recordedWindow(settings));

	const warnings: string[] = [];
	for (const [setting, expected] of Object.entries(recorded)) {
		const value = stated[setting as keyof Architecture];
		if (expected !== undefined && !isDeepStrictEqual(value, expected)) {
			const trained = setting === 'sliding_window' && expected !== null
				? `window_size ${JSON.stringify(settings['window_size'])}, which is ${JSON.stringify(expected)}`
				: JSON.stringify(expected);
			const message = `config.json has ${setting} ${JSON.stringify(value)}, `
				+ `but the model was trained with ${trained}.`;
			const reason = setting === 'rope_parameters' ? describeIgnoredFactor(settings) : undefined;
			const explained = reason ? `${message} ${reason}` : message;
			const refusal = new UserError('config-mismatch', explained, {setting, value, expected});
			warnings.push(refuseUnlessAllowed(refusal, options));
		}
	}

	return warnings;
}

/** `vocabulary` is the number of the embedding's rows to keep. */
export function deriveConfig(settings: MegatronSettings, vocabulary: number, tokenIds: TokenIds): Config {
	if (recordedWindow(settings) !== null) {
		const reason = `so give a mistral or mixtral config with the same sliding_window, by ${mention('config')}`;
		throw unsupportedSetting('window_size', settings['window_size'], reason);
	}

	const family = familyOf(settings);
	const recorded = {...recordedConfig(settings), max_position_embeddings: settings['seq_length']};
	const unknown = Object.entries(recorded).filter(([, value]) => value === undefined).map(([key]) => key);
	if (unknown.length > 0) {
		const message = `The checkpoint does not record ${unknown.join(', ')}. `
			+ `Give a config with ${mention('config')}.`;
		throw new UserError('config-needed', message, {missing: unknown});
	}

	const {rope_theta: theta, ...scaling} = recordedRope(settings)!;
	const values: Record<string, unknown> = {
		architectures: [modelClasses[family]],
		model_type: family,
		vocab_size: vocabulary,
		hidden_act: 'silu',
		...tokenIds,
		...(family === 'mixtral' ? asMixtral(recorded, settings) : recorded),
		...(family === 'mistral' && {sliding_window: null}),
		// These are the keys that transformers 4 reads.
		rope_theta: theta,
		...(scaling['rope_type'] !== 'default' && {rope_scaling: scaling}),
		...(family === 'qwen3_moe' && {num_experts: recorded.num_local_experts}),
	};
	return {text: formatConfig(values), values, family};
}

// Megatron does not record the family, but these settings tell the supported ones apart.
function familyOf(settings: MegatronSettings): ModelType {
	const hasExperts = Boolean(settings['num_moe_experts']);
	if (settings['qk_layernorm']) {
		return hasExperts ? 'qwen3_moe' : 'qwen3';
	}

	if (hasExperts) {
		return 'mixtral';
	}

	if (settings['add_qkv_bias']) {
		return 'qwen2';
	}

	// Without a window mistral computes what llama does, and transformers lets its heads have any number.
	return Number(settings['hidden_size']) % Number(settings['num_attention_heads']) === 0 ? 'llama' : 'mistral';
}

function asMixtral(recorded: RecordedConfig, settings: MegatronSettings): RecordedConfig {
	const {moe_intermediate_size: width, norm_topk_prob: isNormalized, mlp_only_layers: dense, ...rest} = recorded;
	const reason = 'which mixtral, the family for experts without qk_layernorm, cannot express';
	if (!isNormalized) {
		throw unsupportedSetting('moe_router_pre_softmax', true, reason);
	}

	if (!isDeepStrictEqual(dense, [])) {
		throw unsupportedSetting('moe_layer_freq', settings['moe_layer_freq'], reason);
	}

	return {...rest, intermediate_size: width};
}

// As save_pretrained writes it: keys in order, and a float with its point.
function formatConfig(values: Record<string, unknown>): string {
	const sorted = Object.fromEntries(Object.entries(values).toSorted(([a], [b]) => a < b ? -1 : 1));
	const text = JSON.stringify(sorted, undefined, 2);
	return `${text.replaceAll(/(?<=(?:theta|factor)": \d+)(?=,?\n)/g, '.0')}\n`;
}
