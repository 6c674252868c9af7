// The families that can be written as GGUF, by their `model_type`. llama.cpp has fixed code for each architecture and
// reads few settings, so an entry also says what that code takes for granted.
import {indices} from '../../core/box.js';
import {UserError} from '../../core/errors.js';
import {type GgufMetadata, f32, u32} from '../../formats/gguf/write.js';
import type {Config} from '../../formats/hf/config.js';
import {type ModelSettings, wrongInLlamaCpp} from './settings.js';

export type GgufFamily = {
	architecture: string;
	/** What the class of transformers assumes where config.json is silent. */
	defaults: Record<string, unknown>;
	/** The modules that every layer has, each with its name in GGUF. `*` stands for an expert's number. */
	layer: Record<string, string>;
	/** Matches the modules that may have a bias, by their names in GGUF. */
	biases?: RegExp;
	/** The only values of a setting that llama.cpp computes. A setting that is not stated passes. */
	fixed: Record<string, unknown[]>;
	/** The values of `rope_type` that it computes, besides `default`. */
	ropes: string[];
	/** Set if it rotates neighbouring values of a head, where transformers pairs the two halves. */
	interleavesHeads?: boolean;
	/** Set if transformers adds 1 to the weight of each norm. */
	shiftsNorms?: boolean;
	/** Set if it takes the heads to divide `hidden_size` among them. */
	derivesHeadSize?: boolean;
	/** Set if it cannot use the embedding as the head. */
	needsHead?: boolean;
	/** The sliding window that transformers applies and it does not. */
	ignoredWindow?: (settings: ModelSettings) => number | undefined;
	/** Refuses what `fixed` cannot express. */
	check?: (settings: ModelSettings) => void;
	/** Further keys, without the architecture's prefix. */
	metadata?: (settings: ModelSettings) => GgufMetadata;
};

const attention = {
	'self_attn.q_proj': 'attn_q',
	'self_attn.k_proj': 'attn_k',
	'self_attn.v_proj': 'attn_v',
	'self_attn.o_proj': 'attn_output',
};
const headNorms = {'self_attn.q_norm': 'attn_q_norm', 'self_attn.k_norm': 'attn_k_norm'};
const normsBefore = {input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm'};
const normsAfter = {post_attention_layernorm: 'post_attention_norm', post_feedforward_layernorm: 'post_ffw_norm'};

const feedForward = (module: string, suffix = '', [gate, up, down] = ['gate_proj', 'up_proj', 'down_proj']) => ({
	[`${module}.${gate}`]: `ffn_gate${suffix}`,
	[`${module}.${up}`]: `ffn_up${suffix}`,
	[`${module}.${down}`]: `ffn_down${suffix}`,
});

const dense = {...normsBefore, ...attention, ...feedForward('mlp')};
const sparse = {...normsBefore, ...attention, 'mlp.gate': 'ffn_gate_inp', ...feedForward('mlp.experts.*', '_exps')};
const gemmaLayer = {...dense, ...normsAfter, pre_feedforward_layernorm: 'ffn_norm'};

const silu = {hidden_act: ['silu', 'swish']};
const unbiased = {...silu, attention_bias: [false], mlp_bias: [false]};
const allSparse = {decoder_sparse_step: [1], mlp_only_layers: [[], null]};
const scaledRopes = ['linear', 'yarn', 'dynamic'];

const anyWindow = (settings: ModelSettings) => settings.sliding_window ?? undefined;

function windowIfUsed(settings: ModelSettings, byDefault = true): number | undefined {
	const hasSlidingLayers = settings.layer_types?.includes('sliding_attention') ?? byDefault;
	return settings.use_sliding_window && hasSlidingLayers ? anyWindow(settings) : undefined;
}

const llama: GgufFamily = {
	architecture: 'llama',
	defaults: {max_position_embeddings: 2048},
	layer: dense,
	biases: /^(?:attn_(?:[qkv]|output)|ffn_(?:gate|up|down))$/,
	fixed: silu,
	ropes: [...scaledRopes, 'llama3'],
	interleavesHeads: true,
};

const mistral: GgufFamily = {
	...llama,
	defaults: {num_key_value_heads: 8, max_position_embeddings: 131_072, sliding_window: 4096},
	ignoredWindow: anyWindow,
};

const qwen2: GgufFamily = {
	architecture: 'qwen2',
	defaults: {num_key_value_heads: 32, sliding_window: 4096, max_window_layers: 28},
	layer: dense,
	biases: /^attn_[qkv]$/,
	fixed: silu,
	ropes: scaledRopes,
	derivesHeadSize: true,
	ignoredWindow: settings =>
		windowIfUsed(settings, settings.num_hidden_layers > Number(settings['max_window_layers'])),
};

const qwen3: GgufFamily = {
	architecture: 'qwen3',
	defaults: {...qwen2.defaults, head_dim: 128},
	layer: {...dense, ...headNorms},
	fixed: unbiased,
	ropes: scaledRopes,
	ignoredWindow: qwen2.ignoredWindow,
};

const gemma2: GgufFamily = {
	architecture: 'gemma2',
	defaults: {
		hidden_size: 2304,
		intermediate_size: 9216,
		num_hidden_layers: 26,
		num_attention_heads: 8,
		num_key_value_heads: 4,
		head_dim: 256,
		query_pre_attn_scalar: 256,
		max_position_embeddings: 8192,
		sliding_window: 4096,
		tie_word_embeddings: true,
		attn_logit_softcapping: 50,
		final_logit_softcapping: 30,
	},
	layer: gemmaLayer,
	fixed: {
		hidden_activation: ['gelu_pytorch_tanh', 'gelu_new', 'gelu_fast'],
		attention_bias: [false],
		use_bidirectional_attention: [false, null],
		tie_word_embeddings: [true],
	},
	ropes: [],
	shiftsNorms: true,
	check(settings) {
		requireGemmaAttention(settings, {period: 2, layersOf27B: 46});
		const uncapped = ['attn_logit_softcapping', 'final_logit_softcapping'].find(key => settings[key] === null);
		if (uncapped !== undefined) {
			throw wrongInLlamaCpp(uncapped, null, 'always caps those of Gemma 2');
		}
	},
	metadata: settings => ({
		'attention.sliding_window': u32(anyWindow(settings)),
		attn_logit_softcapping: f32(settings.attn_logit_softcapping ?? undefined),
		final_logit_softcapping: f32(settings.final_logit_softcapping ?? undefined),
	}),
};

const gemma3: GgufFamily = {
	architecture: 'gemma3',
	defaults: {
		...gemma2.defaults,
		max_position_embeddings: 131_072,
		rope_theta: 1e6,
		attn_logit_softcapping: null,
		final_logit_softcapping: null,
	},
	layer: {...gemmaLayer, ...headNorms},
	fixed: {...gemma2.fixed, tie_word_embeddings: [true, false], attn_logit_softcapping: [null]},
	ropes: ['linear'],
	shiftsNorms: true,
	check(settings) {
		const statedPeriod = Number(settings['sliding_window_pattern'] ?? 6);
		requireGemmaAttention(settings, {period: 6, statedPeriod, layersOf27B: 62});
		if (settings.localRope.rope_type !== 'default') {
			throw wrongInLlamaCpp('rope_type', settings.localRope.rope_type, 'does not scale the layers that slide');
		}
	},
	metadata: settings => ({...gemma2.metadata!(settings), 'rope.freq_base_swa': f32(settings.localRope.rope_theta)}),
};

const families: Record<string, GgufFamily> = {
	llama,
	mistral,
	mixtral: {
		...mistral,
		defaults: {
			...mistral.defaults,
			sliding_window: null,
			rms_norm_eps: 1e-5,
			rope_theta: 1e6,
			num_experts: 8,
			num_experts_per_tok: 2,
		},
		layer: {
			...normsBefore,
			...attention,
			'block_sparse_moe.gate': 'ffn_gate_inp',
			...feedForward('block_sparse_moe.experts.*', '_exps', ['w1', 'w3', 'w2']),
		},
	},
	qwen2,
	qwen2_moe: {
		...qwen2,
		architecture: 'qwen2moe',
		defaults: {
			num_key_value_heads: 16,
			sliding_window: 4096,
			num_experts: 60,
			num_experts_per_tok: 4,
			moe_intermediate_size: 1408,
			shared_expert_intermediate_size: 5632,
		},
		layer: {
			...sparse, 'mlp.shared_expert_gate': 'ffn_gate_inp_shexp', ...feedForward('mlp.shared_expert', '_shexp'),
		},
		fixed: {...silu, ...allSparse, norm_topk_prob: [false]},
		needsHead: true,
		ignoredWindow: settings => windowIfUsed(settings),
		metadata: settings => ({
			expert_feed_forward_length: u32(settings.moe_intermediate_size ?? undefined),
			expert_shared_feed_forward_length: u32(settings.shared_expert_intermediate_size ?? undefined),
		}),
	},
	qwen3,
	qwen3_moe: {
		...qwen3,
		architecture: 'qwen3moe',
		defaults: {
			num_key_value_heads: 4,
			sliding_window: 4096,
			num_experts: 128,
			num_experts_per_tok: 8,
			moe_intermediate_size: 768,
			norm_topk_prob: false,
		},
		layer: {...sparse, ...headNorms},
		fixed: {...unbiased, ...allSparse, norm_topk_prob: [true]},
		ignoredWindow: settings => windowIfUsed(settings),
		metadata: settings => ({expert_feed_forward_length: u32(settings.moe_intermediate_size ?? undefined)}),
	},
	gemma2,
	gemma3_text: gemma3,
	// The class with a vision tower does not cap its logits, whatever its config says.
	gemma3: {...gemma3, fixed: {...gemma3.fixed, final_logit_softcapping: [null]}},
	phi3: {
		architecture: 'phi3',
		defaults: {max_position_embeddings: 4096, original_max_position_embeddings: 4096, rms_norm_eps: 1e-5},
		layer: {
			...normsBefore,
			'self_attn.qkv_proj': 'attn_qkv',
			'self_attn.o_proj': 'attn_output',
			'mlp.gate_up_proj': 'ffn_up',
			'mlp.down_proj': 'ffn_down',
		},
		fixed: silu,
		ropes: ['longrope'],
		derivesHeadSize: true,
		ignoredWindow: anyWindow,
		metadata: settings => ({
			'attention.sliding_window': u32(anyWindow(settings) ?? 0),
			'rope.scaling.original_context_length': u32(settings.original_max_position_embeddings ?? undefined),
		}),
	},
	smollm3: {
		architecture: 'smollm3',
		defaults: {num_key_value_heads: 4, rope_theta: 2e6, tie_word_embeddings: true},
		layer: dense,
		fixed: unbiased,
		ropes: scaledRopes,
		interleavesHeads: true,
		ignoredWindow: settings => windowIfUsed(settings),
		check({no_rope_layers: stated, no_rope_layer_interval: interval = 4, num_hidden_layers: layers}) {
			const lacksRope = (layer: number) => stated ? stated[layer] === 0 : endsPeriod(layer, Number(interval));
			if (indices(layers).some(layer => lacksRope(layer) !== endsPeriod(layer, 4))) {
				const setting = stated ? 'no_rope_layers' : 'no_rope_layer_interval';
				throw wrongInLlamaCpp(setting, stated ?? interval, 'leaves rope out of just every fourth layer');
			}
		},
	},
	granite: {
		...llama,
		architecture: 'granite',
		metadata: settings => ({
			'attention.scale': f32(settings.attention_multiplier),
			embedding_scale: f32(settings.embedding_multiplier),
			residual_scale: f32(settings.residual_multiplier),
			logit_scale: f32(settings.logits_scaling),
		}),
	},
	olmo2: {
		architecture: 'olmo2',
		defaults: {max_position_embeddings: 2048, rms_norm_eps: 1e-5},
		layer: {...attention, ...headNorms, ...normsAfter, ...feedForward('mlp')},
		fixed: unbiased,
		ropes: scaledRopes,
		derivesHeadSize: true,
		needsHead: true,
	},
};

export function ggufFamilyOf({family}: Config): GgufFamily {
	if (family === undefined || !Object.hasOwn(families, family)) {
		const known = Object.keys(families).filter(name => name !== 'gemma3_text');
		const stated = family === undefined ? 'has no model_type' : `is for ${family}`;
		const message = `config.json ${stated}, but ckptop writes GGUF only for ${known.join(', ')}.`;
		throw new UserError('unsupported-family', message, {family: family ?? null, families: known});
	}

	return families[family]!;
}

const endsPeriod = (layer: number, period: number): boolean => (layer + 1) % period === 0;

function requireGemmaAttention(
	settings: ModelSettings,
	{period, statedPeriod = period, layersOf27B}: {period: number; statedPeriod?: number; layersOf27B: number},
): void {
	const {layer_types: types, num_hidden_layers: layers, query_pre_attn_scalar: scalar} = settings;
	const isGlobal = (layer: number) => types ? types[layer] === 'full_attention' : endsPeriod(layer, statedPeriod);
	if (indices(layers).some(layer => isGlobal(layer) !== endsPeriod(layer, period))) {
		const instead = `gives global attention to just the last layer of every ${period}`;
		throw wrongInLlamaCpp(types ? 'layer_types' : 'sliding_window_pattern', types ?? statedPeriod, instead);
	}

	if (!settings.sliding_window) {
		throw wrongInLlamaCpp('sliding_window', settings.sliding_window, 'needs a window for Gemma');
	}

	// It knows the one released size with another scale by the number of its layers.
	const assumed = layers === layersOf27B ? settings.hidden_size / settings.num_attention_heads : settings.head_dim;
	if (scalar !== assumed) {
		throw wrongInLlamaCpp('query_pre_attn_scalar', scalar, `takes it to be ${assumed}`);
	}
}
