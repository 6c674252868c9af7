// The names and layouts of Megatron's GPTModel in a torch_dist checkpoint. They do not depend on TP, PP or EP.
import {groupedQkv, halves} from '../packings.js';
import type {PackingRule, Variant} from '../rules.js';

export const layerPrefix = 'decoder.layers.';

export const modelRules: PackingRule[] = [
	['embedding.word_embeddings.weight', 'model.embed_tokens.weight'],
	['decoder.final_layernorm.weight', 'model.norm.weight'],
	['output_layer.weight', 'lm_head.weight'],
];

const qkv = (kind: string): string[] => ['q', 'k', 'v'].map(part => `self_attn.${part}_proj.${kind}`);

const mlp = (stored: string, module: string): PackingRule[] => [
	[`${stored}.linear_fc1.weight`, [`${module}.gate_proj.weight`, `${module}.up_proj.weight`], halves],
	[`${stored}.linear_fc2.weight`, `${module}.down_proj.weight`],
];

/** The norm before the MLP. In a layer with experts, TransformerEngine's spec saves it under another name. */
export const mlpNorm = {usual: 'mlp.linear_fc1.layer_norm_weight', beforeExperts: 'pre_mlp_layernorm.weight'};

export const layerRules: PackingRule[] = [
	['self_attention.linear_qkv.layer_norm_weight', 'input_layernorm.weight'],
	['self_attention.linear_qkv.weight', qkv('weight'), groupedQkv],
	['self_attention.linear_qkv.bias', qkv('bias'), groupedQkv],
	['self_attention.q_layernorm.weight', 'self_attn.q_norm.weight'],
	['self_attention.k_layernorm.weight', 'self_attn.k_norm.weight'],
	['self_attention.linear_proj.weight', 'self_attn.o_proj.weight'],
	[mlpNorm.usual, 'post_attention_layernorm.weight'],
	...mlp('mlp', 'mlp'),
	['mlp.router.weight', 'mlp.gate.weight'],
	...mlp('mlp.experts.experts', 'mlp.experts.*'),
];

/** The names that the norms have when a layer spec does not rename them. */
export const otherNormNames: PackingRule[] = [
	['input_layernorm.weight', 'input_layernorm.weight'],
	[mlpNorm.beforeExperts, 'post_attention_layernorm.weight'],
];

export const megatronVariants: Variant[] = [
	[/\.mixer\./, 'Mamba or other hybrid layers'],
	[/\.linear_(?:q|kv|qkv)_(?:down|up)_proj\./, 'multi-latent attention'],
	[/\.shared_experts\./, 'shared experts'],
	[/\.router\.(?:expert_)?bias$/, 'a router bias'],
	[/\.weight_[wv]$|(?:\.experts){2}\.\d+\./, 'a key for each piece, as singleton_local_shards saves them'],
	[/(?:layer_norm_|layernorm\.)bias$/, 'LayerNorm in place of RMSNorm'],
	[/\.position_embeddings\./, 'learned positions'],
	[/\.linear_(?:proj|fc\d)\.bias$/, 'a bias in every linear layer, from add_bias_linear'],
	[/\.adapter\./, 'a LoRA adapter'],
	[/^language_model\./, 'a language model within a multimodal one'],
];
