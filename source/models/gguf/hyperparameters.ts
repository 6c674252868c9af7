// A model's settings as the metadata of its architecture. What llama.cpp would run wrongly is refused.
import {isDeepStrictEqual} from 'node:util';
import {grouped} from '../../core/text.js';
import {type GgufTensor, type GgufMetadata, f32, u32} from '../../formats/gguf/write.js';
import type {GgufFamily} from './families.js';
import {describeRope} from './rope.js';
import {type ModelSettings, wrongInLlamaCpp} from './settings.js';

export type GgufHyperparameters = {
	metadata: GgufMetadata;
	/** Those that hold settings, such as the factors of rope. */
	tensors: GgufTensor[];
	/** The context to run it with, if llama.cpp would compute something else with the model's full one. */
	exactContext: number | undefined;
	lines: string[];
	warnings: string[];
};

export function hyperparametersOf(family: GgufFamily, settings: ModelSettings): GgufHyperparameters {
	requireComputable(family, settings);
	const {experts, max_position_embeddings: context} = settings;
	const rope = describeRope(family, settings);
	const metadata = {
		block_count: u32(settings.num_hidden_layers),
		context_length: u32(context),
		embedding_length: u32(settings.hidden_size),
		feed_forward_length: u32(settings.intermediate_size),
		'attention.head_count': u32(settings.num_attention_heads),
		'attention.head_count_kv': u32(settings.num_key_value_heads),
		'attention.key_length': u32(settings.head_dim),
		'attention.value_length': u32(settings.head_dim),
		'attention.layer_norm_rms_epsilon': f32(settings.rms_norm_eps),
		expert_count: u32(experts > 0 ? experts : undefined),
		expert_used_count: u32(experts > 0 ? settings.num_experts_per_tok ?? undefined : undefined),
		...rope.metadata,
		...family.metadata?.(settings),
	};
	const window = family.ignoredWindow?.(settings) ?? context;
	const warning = `llama.cpp ignores this model's sliding window of ${grouped(window)} tokens, so it computes what `
		+ `was trained only up to that length, and not up to ${grouped(context)}. Run it with -c ${window}.`;
	const ignoresWindow = window > 0 && window < context;
	const limits = [ignoresWindow ? window : undefined, rope.shortContext].filter(limit => limit !== undefined);
	const prefixed = Object.entries(metadata).map(([key, value]) => [`${family.architecture}.${key}`, value] as const);
	return {
		metadata: Object.fromEntries(prefixed),
		tensors: rope.tensors,
		exactContext: limits.length > 0 ? Math.min(...limits) : undefined,
		lines: rope.shortContext === undefined ? [] : [describeLongRope(rope.shortContext)],
		warnings: ignoresWindow ? [warning] : [],
	};
}

function describeLongRope(shortContext: number): string {
	return 'llama.cpp chooses LongRoPE\'s factors by the size of the context, and transformers by the length of the '
		+ `text. So raise -c or num_ctx above ${shortContext} only for texts that are longer than that.`;
}

function requireComputable({architecture, fixed, derivesHeadSize, check}: GgufFamily, settings: ModelSettings): void {
	for (const [setting, values] of Object.entries(fixed)) {
		const value = settings[setting];
		if (value !== undefined && !values.some(each => isDeepStrictEqual(each, value))) {
			throw wrongInLlamaCpp(setting, value, `runs ${architecture} only with ${JSON.stringify(values[0])}`);
		}
	}

	if (derivesHeadSize && settings.head_dim * settings.num_attention_heads !== settings.hidden_size) {
		const instead = `divides the hidden_size of ${architecture} among its heads`;
		throw wrongInLlamaCpp('head_dim', settings.head_dim, instead);
	}

	check?.(settings);
}
