// A transformers config.json, reduced to what decides a model's weights and arithmetic.
import * as v from 'valibot';
import {indices} from '../../core/box.js';
import {UserError} from '../../core/errors.js';
import type {Config} from '../../formats/hf/config.js';

/** What transformers assumes where a config is silent, apart from the defaults in `configSchema`. */
const familyDefaults = {
	llama: {max_position_embeddings: 2048},
	mistral: {num_key_value_heads: 8, sliding_window: 4096, max_position_embeddings: 131_072},
	qwen2: {num_key_value_heads: 32},
	qwen3: {num_key_value_heads: 32, head_dim: 128},
	qwen3_moe: {num_key_value_heads: 4, num_local_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768},
	mixtral: {
		num_key_value_heads: 8,
		num_local_experts: 8,
		rms_norm_eps: 1e-5,
		rope_theta: 1e6,
		max_position_embeddings: 131_072,
	},
	deepseek_v3: {
		num_local_experts: 256,
		moe_intermediate_size: 2048,
		n_shared_experts: 1,
		first_k_dense_replace: 3,
		q_lora_rank: 1536,
	},
};

export type ModelType = keyof typeof familyDefaults;

const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
/** GGUF stores a size in 32 bits, and no model comes near that. */
export const sizeSchema = v.pipe(count, v.minValue(1), v.maxValue((2 ** 32) - 1));
export const mostLayers = 4096;

/** What the config of every Llama-like family states. */
export const decoderSizes = {
	hidden_size: sizeSchema,
	intermediate_size: sizeSchema,
	num_hidden_layers: v.pipe(sizeSchema, v.maxValue(mostLayers)),
	num_attention_heads: sizeSchema,
	num_key_value_heads: v.nullish(sizeSchema),
	head_dim: v.nullish(sizeSchema),
};

const ropeSchema = v.object({
	rope_type: v.nullish(v.string()),
	type: v.nullish(v.string()),
	rope_theta: v.nullish(v.number()),
	factor: v.optional(v.number()),
	low_freq_factor: v.optional(v.number()),
	high_freq_factor: v.optional(v.number()),
	original_max_position_embeddings: v.optional(v.number()),
});

const configSchema = v.object({
	vocab_size: sizeSchema,
	...decoderSizes,
	max_position_embeddings: v.nullish(sizeSchema, 32_768),
	attention_dropout: v.nullish(v.number(), 0),
	hidden_act: v.optional(v.string(), 'silu'),
	rms_norm_eps: v.optional(v.number(), 1e-6),
	tie_word_embeddings: v.nullish(v.boolean(), false),
	attention_bias: v.nullish(v.boolean(), false),
	mlp_bias: v.nullish(v.boolean(), false),

	rope_theta: v.nullish(v.number(), 10_000),
	rope_parameters: v.nullish(ropeSchema),
	rope_scaling: v.nullish(ropeSchema),
	rope_interleave: v.nullish(v.boolean(), true),
	sliding_window: v.nullish(sizeSchema),
	use_sliding_window: v.nullish(v.boolean(), false),

	num_local_experts: v.nullish(count, 0),
	num_experts_per_tok: v.nullish(count, 2),
	moe_intermediate_size: v.nullish(sizeSchema),
	norm_topk_prob: v.nullish(v.boolean(), false),
	decoder_sparse_step: v.nullish(sizeSchema, 1),
	mlp_only_layers: v.nullish(v.array(count), []),
	first_k_dense_replace: v.nullish(count, 0),
	n_shared_experts: v.nullish(count, 0),

	q_lora_rank: v.nullish(count),
	kv_lora_rank: v.optional(sizeSchema, 512),
	qk_nope_head_dim: v.optional(count, 128),
	qk_rope_head_dim: v.optional(sizeSchema, 64),
	v_head_dim: v.optional(sizeSchema, 128),
});

type StatedConfig = v.InferOutput<typeof configSchema>;

export type Rope = {rope_type: string; rope_theta: number} & Record<string, string | number>;

/** Its keys are those of config.json, with one spelling for each and every default filled in. */
export type Architecture = Omit<StatedConfig, 'rope_parameters' | 'rope_scaling' | 'rope_theta'> & {
	model_type: ModelType;
	num_key_value_heads: number;
	head_dim: number;
	rope_parameters: Rope;
	/** Null if every layer attends to all earlier tokens. */
	sliding_window: number | null;
	/** The width of one expert. */
	moe_intermediate_size: number;
	/** Every layer that has no experts. */
	mlp_only_layers: number[];
};

/** Refuses a config of any family but `families`, which are those that `framework` has. */
export function architectureOf(config: Config, framework: string, families: ModelType[]): Architecture {
	const family = families.find(name => name === config.family);
	if (!family) {
		const stated = config.family === undefined ? 'has no model_type' : `is for ${config.family}`;
		const message = `config.json ${stated}, but for ${framework} ckptop converts only ${families.join(', ')}.`;
		throw new UserError('config-mismatch', message, {setting: 'model_type', families});
	}

	const stated = parseConfig(config.values, family);
	const isMixtral = family === 'mixtral';
	const hasWindow = isMixtral || family === 'mistral' || (family.startsWith('qwen') && stated.use_sliding_window);
	const architecture = {
		...stated,
		model_type: family,
		num_key_value_heads: stated.num_key_value_heads ?? stated.num_attention_heads,
		head_dim: stated.head_dim ?? Math.floor(stated.hidden_size / stated.num_attention_heads),
		rope_parameters: ropeOf(stated),
		sliding_window: hasWindow ? stated.sliding_window ?? null : null,
		moe_intermediate_size: isMixtral ? stated.intermediate_size : stated.moe_intermediate_size ?? 0,
		norm_topk_prob: isMixtral || stated.norm_topk_prob,
		mlp_only_layers: indices(stated.num_hidden_layers).filter(layer => !hasExperts(stated, family, layer)),
	};
	requireBuildable(architecture, framework);
	return architecture;
}

function parseConfig(values: Config['values'], family: ModelType): StatedConfig {
	const merged: Record<string, unknown> = {...familyDefaults[family], ...values};
	const experts = values['n_routed_experts'] ?? values['num_experts'] ?? merged['num_local_experts'];
	return parseSettings(configSchema, {...merged, num_local_experts: experts});
}

/** Refuses the first setting of config.json that does not fit the schema. */
export function parseSettings<Schema extends v.GenericSchema>(schema: Schema, values: unknown): v.InferOutput<Schema> {
	const result = v.safeParse(schema, values, {abortEarly: true});
	if (!result.success) {
		const [issue] = result.issues;
		const setting = v.getDotPath(issue);
		const problem = issue.input === undefined ? `has no ${setting}` : `has a wrong ${setting}. ${issue.message}`;
		throw new UserError('config-mismatch', `config.json ${problem}.`, {setting});
	}

	return result.output;
}

// Before transformers 5, the base was `rope_theta` and the rest was `rope_scaling`. Where both exist, that still wins.
function ropeOf(stated: StatedConfig): Rope {
	const parameters = stated.rope_scaling ?? stated.rope_parameters ?? {};
	const {rope_type: name, type: oldName, rope_theta: theta, ...scaling} = parameters;
	const kind = name ?? oldName ?? 'default';
	return {rope_type: kind, rope_theta: theta ?? stated.rope_theta, ...(kind === 'default' ? {} : scaling)};
}

function hasExperts(stated: StatedConfig, family: ModelType, layer: number): boolean {
	if (family === 'qwen3_moe') {
		const isDense = stated.mlp_only_layers.includes(layer) || (layer + 1) % stated.decoder_sparse_step !== 0;
		return stated.num_local_experts > 0 && !isDense;
	}

	return family === 'mixtral' || (family === 'deepseek_v3' && layer >= stated.first_k_dense_replace);
}

function requireBuildable(architecture: Architecture, framework: string): void {
	const {hidden_act: activation, num_attention_heads: heads, num_key_value_heads: groups} = architecture;
	if (activation !== 'silu' && activation !== 'swish') {
		throw unsupportedConfig('hidden_act', activation, framework);
	}

	for (const setting of ['attention_bias', 'mlp_bias'] as const) {
		// The published qwen2 configs that have this key mean the biases that qwen2 always has.
		if (architecture[setting] && architecture.model_type !== 'qwen2') {
			throw unsupportedConfig(setting, true, framework);
		}
	}

	if (heads % groups !== 0) {
		const message = `config.json has num_key_value_heads ${groups}, which does not divide its ${heads} heads.`;
		throw new UserError('config-mismatch', message, {setting: 'num_key_value_heads'});
	}
}

export function unsupportedConfig(setting: string, value: unknown, framework: string): UserError {
	const message = `config.json has ${setting} ${JSON.stringify(value)}, `
		+ `which ckptop cannot convert for ${framework}.`;
	return new UserError('unsupported-setting', message, {setting, value});
}
