// What config.json says of a model, with the defaults of its class and one spelling for each setting.
import * as v from 'valibot';
import {UserError} from '../../core/errors.js';
import {asRecord} from '../../formats/codecs/json.js';
import type {Config} from '../../formats/hf/config.js';
import {count} from '../../formats/codecs/schema.js';
import {decoderSizes, parseSettings, sizeSchema} from '../pretraining/architecture.js';

const positive = v.pipe(v.number(), v.gtValue(0), v.finite());

const ropeSchema = v.looseObject({
	rope_type: v.nullish(v.string()),
	type: v.nullish(v.string()),
	rope_theta: v.nullish(positive),
	partial_rotary_factor: v.nullish(positive),
	factor: v.nullish(positive),
	original_max_position_embeddings: v.nullish(sizeSchema),
	attention_factor: v.nullish(positive),
	low_freq_factor: v.nullish(positive),
	high_freq_factor: v.nullish(positive),
	long_factor: v.nullish(v.array(positive)),
	short_factor: v.nullish(v.array(positive)),
});

const schema = v.looseObject({
	...decoderSizes,
	max_position_embeddings: v.optional(sizeSchema, 32_768),
	rms_norm_eps: v.optional(v.number(), 1e-6),
	tie_word_embeddings: v.nullish(v.boolean(), false),

	rope_theta: v.nullish(positive, 10_000),
	rope_local_base_freq: v.nullish(positive, 10_000),
	rope_parameters: v.nullish(ropeSchema),
	rope_scaling: v.nullish(ropeSchema),
	partial_rotary_factor: v.nullish(positive, 1),
	original_max_position_embeddings: v.nullish(sizeSchema),
	no_rope_layers: v.nullish(v.array(v.number())),

	sliding_window: v.nullish(count),
	use_sliding_window: v.nullish(v.boolean(), false),
	layer_types: v.nullish(v.array(v.string())),
	attn_logit_softcapping: v.nullish(positive),
	final_logit_softcapping: v.nullish(positive),

	num_experts: v.nullish(sizeSchema),
	num_local_experts: v.nullish(sizeSchema),
	num_experts_per_tok: v.nullish(sizeSchema),
	moe_intermediate_size: v.nullish(sizeSchema),
	shared_expert_intermediate_size: v.nullish(sizeSchema),

	attention_multiplier: v.optional(positive, 1),
	embedding_multiplier: v.optional(positive, 1),
	residual_multiplier: v.optional(positive, 1),
	logits_scaling: v.optional(positive, 1),
});

type Stated = v.InferOutput<typeof schema>;

export type RopeSettings = v.InferOutput<typeof ropeSchema> & {rope_type: string; rope_theta: number};

export type ModelSettings = Stated & {
	num_key_value_heads: number;
	head_dim: number;
	/** 0 for a dense model. */
	experts: number;
	rope: RopeSettings;
	/** That of the layers with a sliding window, where they have their own. */
	localRope: RopeSettings;
};

export function readModelSettings({values}: Config, defaults: Record<string, unknown>): ModelSettings {
	const language = 'text_config' in values ? asRecord(values['text_config']) : values;
	const tie = values['tie_word_embeddings'] ?? language['tie_word_embeddings'] ?? defaults['tie_word_embeddings'];
	const stated = parseSettings(schema, {...defaults, ...language, tie_word_embeddings: tie});
	const {full_attention: full = stated.rope_parameters, sliding_attention: sliding} = stated.rope_parameters ?? {};
	// `rope_scaling` replaces `rope_parameters`, unless that has a section for each kind of layer.
	const global = sliding ? {...asRecord(full), ...stated.rope_scaling} : stated.rope_scaling ?? full;
	const experts = language['num_experts'] === undefined ? stated.num_local_experts : undefined;
	const settings = {
		...stated,
		num_key_value_heads: stated.num_key_value_heads ?? stated.num_attention_heads,
		head_dim: stated.head_dim ?? Math.floor(stated.hidden_size / stated.num_attention_heads),
		experts: defaults['num_experts'] === undefined ? 0 : experts ?? stated.num_experts ?? 0,
		rope: ropeOf(global, stated.rope_theta),
		localRope: ropeOf(sliding, stated.rope_local_base_freq),
	};
	if (settings.num_attention_heads % settings.num_key_value_heads !== 0) {
		const message = 'config.json has a num_key_value_heads that does not divide its num_attention_heads.';
		throw new UserError('config-mismatch', message, {setting: 'num_key_value_heads'});
	}

	return settings;
}

function ropeOf(parameters: unknown, theta: number): RopeSettings {
	const rope = parseSettings(ropeSchema, asRecord(parameters));
	return {...rope, rope_type: rope.rope_type ?? rope.type ?? 'default', rope_theta: rope.rope_theta ?? theta};
}

/** The refusal of a setting that llama.cpp would ignore, and so compute other logits than were trained. */
export function wrongInLlamaCpp(setting: string, value: unknown, instead: string): UserError {
	const message = `config.json has ${setting} ${JSON.stringify(value ?? null)}, but llama.cpp ${instead}. `
		+ 'A GGUF file would not compute what was trained.';
	return new UserError('unsupported-setting', message, {setting, value});
}
