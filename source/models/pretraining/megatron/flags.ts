// From transformers' config to the flags that make Megatron-LM build the same model.
import {isDeepStrictEqual} from 'node:util';
import {indices} from '../../../core/box.js';
import {UserError} from '../../../core/errors.js';
import {type Architecture, unsupportedConfig} from '../architecture.js';
import {defaultRopeFactor, fixedRopeScaling} from './config.js';

/** A flag's value. It is left out if that is false or null, and stands alone if that is true. */
type Flags = Record<string, string | number | boolean | null | undefined>;

// Megatron splits the embedding evenly among the tensor-parallel ranks, of which there are seldom more.
const vocabularyMultiple = 8;

/** Refuses an architecture that Megatron has no flags for. */
export function modelFlags(architecture: Architecture): string[] {
	const {model_type: family, sliding_window: window} = architecture;
	const flags: Flags = {
		'num-layers': architecture.num_hidden_layers,
		'hidden-size': architecture.hidden_size,
		'ffn-hidden-size': architecture.intermediate_size,
		'num-attention-heads': architecture.num_attention_heads,
		'group-query-attention': true,
		'num-query-groups': architecture.num_key_value_heads,
		'kv-channels': architecture.head_dim,
		'window-size': window && `${window - 1},0`,
		'vocab-size': architecture.vocab_size,
		// Without this, Megatron sizes the embedding by its tokenizer, and drops the rows past that as it loads.
		'padded-vocab-size': Math.ceil(architecture.vocab_size / vocabularyMultiple) * vocabularyMultiple,
		'max-position-embeddings': architecture.max_position_embeddings,
		'untie-embeddings-and-output-weights': !architecture.tie_word_embeddings,
		normalization: 'RMSNorm',
		'norm-epsilon': architecture.rms_norm_eps,
		swiglu: true,
		'disable-bias-linear': true,
		'add-qkv-bias': family === 'qwen2',
		'qk-layernorm': family.startsWith('qwen3'),
		// Both default to 0.1, and these families have no hidden dropout.
		'attention-dropout': architecture.attention_dropout,
		'hidden-dropout': 0,
		...ropeFlags(architecture),
		...expertFlags(architecture),
	};
	return Object.entries(flags)
		.filter(([, value]) => (value ?? false) !== false)
		.flatMap(([flag, value]) => value === true ? [`--${flag}`] : [`--${flag}`, String(value)]);
}

/** What those flags need of Megatron's release. */
export function releaseNote({rope_parameters: rope}: Architecture): string {
	const {factor = defaultRopeFactor} = rope;
	return factor === defaultRopeFactor
		? 'Before 0.14, leave out --padded-vocab-size.'
		: `Use Megatron-LM 0.21 or later: 0.12 to 0.19 take --rope-scaling-factor ${factor}, `
			+ `but compute with ${defaultRopeFactor}.`;
}

function ropeFlags({rope_parameters: rope}: Architecture): Flags {
	const {rope_type: kind, rope_theta: theta, factor, ...rest} = rope;
	const isScaled = kind === 'llama3' && isDeepStrictEqual(rest, fixedRopeScaling);
	if ((kind !== 'default' && !isScaled) || !Number.isInteger(theta)) {
		throw unsupportedConfig('rope_parameters', rope, 'Megatron');
	}

	return {
		'position-embedding-type': 'rope',
		'rotary-base': theta,
		'use-rope-scaling': isScaled,
		'rope-scaling-factor': factor,
	};
}

function expertFlags(architecture: Architecture): Flags {
	const {num_hidden_layers: layers, mlp_only_layers: denseLayers} = architecture;
	if (denseLayers.length === layers) {
		return {};
	}

	if (architecture.num_experts_per_tok === 1 && architecture.norm_topk_prob) {
		const message = 'config.json has num_experts_per_tok 1 and normalises that expert\'s weight to 1. '
			+ 'Megatron refuses a top-k of 1 without --moe-router-pre-softmax, which computes something else.';
		throw new UserError('unsupported-setting', message, {setting: 'num_experts_per_tok', value: 1});
	}

	const pattern = indices(layers).map(layer => denseLayers.includes(layer) ? 0 : 1);
	return {
		'num-experts': architecture.num_local_experts,
		'moe-ffn-hidden-size': architecture.moe_intermediate_size,
		'moe-router-topk': architecture.num_experts_per_tok,
		'moe-router-pre-softmax': !architecture.norm_topk_prob,
		'moe-layer-freq': denseLayers.length > 0 && JSON.stringify(pattern),
	};
}
