// The weights that transformers saves for an architecture.
import {indices} from '../../core/box.js';
import type {Architecture} from './architecture.js';

type Shapes = Record<string, number[]>;

export const embeddingName = 'model.embed_tokens.weight';
export const headName = 'lm_head.weight';

/**
Each weight's shape, by its name. A `*` in a name stands for every expert, and its shape then starts with their number.
The head is listed only if it is not tied.
*/
export function weightShapes(architecture: Architecture): Map<string, number[]> {
	const {vocab_size: vocabulary, hidden_size: hidden} = architecture;
	const shapes = new Map([[embeddingName, [vocabulary, hidden]], ['model.norm.weight', [hidden]]]);
	if (!architecture.tie_word_embeddings) {
		shapes.set(headName, [vocabulary, hidden]);
	}

	for (const layer of indices(architecture.num_hidden_layers)) {
		const isDense = architecture.mlp_only_layers.includes(layer);
		const layerShapes = {
			'input_layernorm.weight': [hidden],
			'post_attention_layernorm.weight': [hidden],
			...(architecture.model_type === 'deepseek_v3' ? latentAttention(architecture) : attention(architecture)),
			...(isDense ? mlp('mlp', hidden, architecture.intermediate_size) : experts(architecture)),
		};
		for (const [name, shape] of Object.entries(layerShapes)) {
			shapes.set(`model.layers.${layer}.${name}`, shape);
		}
	}

	return shapes;
}

function attention(architecture: Architecture): Shapes {
	const {model_type: family, hidden_size: hidden, head_dim: width} = architecture;
	const queries = architecture.num_attention_heads * width;
	const keys = architecture.num_key_value_heads * width;
	const biases = {
		'self_attn.q_proj.bias': [queries],
		'self_attn.k_proj.bias': [keys],
		'self_attn.v_proj.bias': [keys],
	};
	const norms = {'self_attn.q_norm.weight': [width], 'self_attn.k_norm.weight': [width]};
	return {
		'self_attn.q_proj.weight': [queries, hidden],
		'self_attn.k_proj.weight': [keys, hidden],
		'self_attn.v_proj.weight': [keys, hidden],
		'self_attn.o_proj.weight': [hidden, queries],
		...(family === 'qwen2' && biases),
		...(family.startsWith('qwen3') && norms),
	};
}

function latentAttention(architecture: Architecture): Shapes {
	const {hidden_size: hidden, num_attention_heads: heads, q_lora_rank: queryRank, kv_lora_rank: rank} = architecture;
	const {qk_nope_head_dim: plainWidth, qk_rope_head_dim: rotaryWidth, v_head_dim: valueWidth} = architecture;
	const queries = heads * (plainWidth + rotaryWidth);
	const query: Shapes = queryRank
		? {
			'self_attn.q_a_proj.weight': [queryRank, hidden],
			'self_attn.q_a_layernorm.weight': [queryRank],
			'self_attn.q_b_proj.weight': [queries, queryRank],
		}
		: {'self_attn.q_proj.weight': [queries, hidden]};
	return {
		...query,
		'self_attn.kv_a_proj_with_mqa.weight': [rank + rotaryWidth, hidden],
		'self_attn.kv_a_layernorm.weight': [rank],
		'self_attn.kv_b_proj.weight': [heads * (plainWidth + valueWidth), rank],
		'self_attn.o_proj.weight': [hidden, heads * valueWidth],
	};
}

function mlp(module: string, hidden: number, width: number, leadingAxes: number[] = []): Shapes {
	return {
		[`${module}.gate_proj.weight`]: [...leadingAxes, width, hidden],
		[`${module}.up_proj.weight`]: [...leadingAxes, width, hidden],
		[`${module}.down_proj.weight`]: [...leadingAxes, hidden, width],
	};
}

function experts(architecture: Architecture): Shapes {
	const {hidden_size: hidden, num_local_experts: count, moe_intermediate_size: width} = architecture;
	const routed = {'mlp.gate.weight': [count, hidden], ...mlp('mlp.experts.*', hidden, width, [count])};
	if (architecture.model_type !== 'deepseek_v3') {
		return routed;
	}

	const shared = mlp('mlp.shared_experts', hidden, width * architecture.n_shared_experts);
	return {...routed, ...shared, 'mlp.gate.e_score_correction_bias': [count]};
}

const mixtralNames = [
	['.mlp.', '.block_sparse_moe.'],
	['.gate_proj.', '.w1.'],
	['.down_proj.', '.w2.'],
	['.up_proj.', '.w3.'],
] as const;

/** The names on disk of one entry of `weightShapes`: one for each expert if it has a `*`. */
export function savedNames(name: string, architecture: Architecture): string[] {
	let saved = name;
	for (const [usual, own] of architecture.model_type === 'mixtral' ? mixtralNames : []) {
		saved = saved.replace(usual, own);
	}

	const {num_local_experts: count} = architecture;
	return isPerExpert(name) ? indices(count).map(expert => saved.replace('*', String(expert))) : [saved];
}

export const isPerExpert = (name: string): boolean => name.includes('*');
