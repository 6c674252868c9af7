// The names and layouts of each release of torchtitan.
import {groupedQkv, pair} from '../packings.js';
import type {TitanRelease} from '../recognise.js';
import type {RuleTable, PackingRule, Variant} from '../rules.js';

const outsideLayers = (head: string): PackingRule[] => [
	['tok_embeddings.weight', 'model.embed_tokens.weight'],
	['norm.weight', 'model.norm.weight'],
	[head, 'lm_head.weight'],
];

const inEveryRelease: PackingRule[] = [
	['attention_norm.weight', 'input_layernorm.weight'],
	['ffn_norm.weight', 'post_attention_layernorm.weight'],
	['attention.wo.weight', 'self_attn.o_proj.weight'],
];

const queryAndKeyNorms: PackingRule[] = [
	['attention.q_norm.weight', 'self_attn.q_norm.weight'],
	['attention.k_norm.weight', 'self_attn.k_norm.weight'],
];

const separateQkv = (module: string): PackingRule[] => [
	[`${module}.wq.weight`, 'self_attn.q_proj.weight'],
	[`${module}.wk.weight`, 'self_attn.k_proj.weight'],
	[`${module}.wv.weight`, 'self_attn.v_proj.weight'],
];

const fusedQkv: PackingRule = [
	'attention.qkv_linear.wqkv.weight',
	['self_attn.q_proj.weight', 'self_attn.k_proj.weight', 'self_attn.v_proj.weight'],
	groupedQkv,
];

const latentAttention = (keyValueModule: string): PackingRule[] => [
	['attention.wq.weight', 'self_attn.q_proj.weight'],
	['attention.wq_a.weight', 'self_attn.q_a_proj.weight'],
	['attention.q_norm.weight', 'self_attn.q_a_layernorm.weight'],
	['attention.wq_b.weight', 'self_attn.q_b_proj.weight'],
	['attention.wkv_a.weight', 'self_attn.kv_a_proj_with_mqa.weight'],
	['attention.kv_norm.weight', 'self_attn.kv_a_layernorm.weight'],
	[`${keyValueModule}.wkv_b.weight`, 'self_attn.kv_b_proj.weight'],
];

const separateMlp = (stored: string, module: string, suffixes = ['.weight', '.weight']): PackingRule[] => [
	[`${stored}.w1${suffixes[0]}`, `${module}.gate_proj.weight`],
	[`${stored}.w3${suffixes[0]}`, `${module}.up_proj.weight`],
	[`${stored}.w2${suffixes[1]}`, `${module}.down_proj.weight`],
];

const fusedMlp = (stored: string, module: string): PackingRule[] => [
	[`${stored}.w13.weight`, [`${module}.gate_proj.weight`, `${module}.up_proj.weight`], pair],
	[`${stored}.w2.weight`, `${module}.down_proj.weight`],
];

export type Release = {
	model: PackingRule[];
	attention: PackingRule[];
	/** What deepseek_v3 has in place of `attention`. */
	latentAttention: PackingRule[];
	feedForward: PackingRule[];
	/** The bias that steers the router. Before 0.4, qwen3 has one too, though transformers' qwen3_moe has none. */
	expertBias: string;
};

export const releases: Record<TitanRelease, Release> = {
	'torchtitan-0.2': {
		model: outsideLayers('output.weight'),
		attention: separateQkv('attention'),
		latentAttention: latentAttention('attention'),
		feedForward: [
			...separateMlp('feed_forward', 'mlp'),
			['moe.router.gate.weight', 'mlp.gate.weight'],
			...separateMlp('moe.experts', 'mlp.experts.*', ['', '']),
			...separateMlp('moe.shared_experts', 'mlp.shared_experts'),
		],
		expertBias: 'moe.expert_bias',
	},
	'torchtitan-0.3': {
		model: outsideLayers('lm_head.weight'),
		attention: separateQkv('attention.qkv_linear'),
		latentAttention: latentAttention('attention'),
		feedForward: [
			...separateMlp('feed_forward', 'mlp'),
			['moe.router.gate.weight', 'mlp.gate.weight'],
			...separateMlp('moe.routed_experts.inner_experts', 'mlp.experts.*', ['_EFD', '_EDF']),
			...separateMlp('moe.shared_experts', 'mlp.shared_experts'),
		],
		expertBias: 'moe.expert_bias_E',
	},
	'torchtitan-0.4': {
		model: outsideLayers('lm_head.weight'),
		attention: [fusedQkv],
		latentAttention: latentAttention('attention.inner_attention'),
		feedForward: [
			...fusedMlp('feed_forward', 'mlp'),
			['feed_forward.router.gate.weight', 'mlp.gate.weight'],
			...fusedMlp('feed_forward.routed_experts', 'mlp.experts.*'),
			...fusedMlp('feed_forward.shared_experts', 'mlp.shared_experts'),
		],
		expertBias: 'feed_forward.expert_bias_E',
	},
};

export type TitanFamily = 'llama' | 'qwen3' | 'qwen3_moe' | 'deepseek_v3';

/** With several releases it takes any of their names, as a run from torchtitan's main branch may mix them. */
export function mappingOf(family: TitanFamily, chosen: Release[]): RuleTable {
	const layerRules = (release: Release): PackingRule[] => [
		...(family === 'deepseek_v3' ? release.latentAttention : release.attention),
		...release.feedForward,
		[release.expertBias, 'mlp.gate.e_score_correction_bias'],
	];
	return {
		model: chosen.flatMap(release => release.model),
		layer: [...inEveryRelease, ...queryAndKeyNorms, ...chosen.flatMap(release => layerRules(release))],
		layerPrefix: 'layers.',
		// DeepSeek-V3 interleaves too, but so does transformers' version of it.
		hasInterleavedRope: family === 'llama',
	};
}

export const titanVariants: Variant[] = [
	[/\.attention\.sinks$/, 'the attention sinks of gpt_oss'],
	[/(?:^|\.)lora_[ab]\./, 'a LoRA adapter'],
];
