// Settings that change what a model computes, mostly without changing the name or shape of any weight.
import {type AllowOptions, refuseUnlessAllowed} from '../../../core/allow.js';
import {UserError} from '../../../core/errors.js';
import type {MegatronSettings} from './settings.js';

/** The values with which the model computes what transformers does. An unset or null setting always passes. */
type SupportedValues = Record<string, unknown[]>;

const off = [false];
const unset: unknown[] = [];

const forEveryModel: SupportedValues = {
	// The true weight of such a norm is the stored one plus 1, which bfloat16 cannot hold exactly.
	apply_layernorm_1p: off,
	layernorm_zero_centered_gamma: off,
	normalization: ['RMSNorm'],
	apply_residual_connection_post_layernorm: off,
	add_bias_linear: off,

	squared_relu: off,
	quick_geglu: off,
	activation_func: ['silu', 'swiglu'],
	gated_linear_unit: [true],
	activation_func_clamp_value: unset,
	activation_func_tanh_clamp_scale: unset,
	activation_func_tanh_clamp_scale_linear: unset,
	glu_linear_offset: [0],

	position_embedding_type: ['rope'],
	rotary_percent: [1],
	rotary_seq_len_interpolation_factor: [1],
	seq_len_interpolation_factor: [1],
	no_rope_freq: unset,

	multi_latent_attention: off,
	experimental_attention_variant: unset,
	attention_output_gate: off,
	qk_l2_norm: off,
	softmax_type: ['vanilla'],
	softmax_scale: unset,
	attn_logit_softcapping: unset,
	final_logit_softcapping: unset,
	window_attn_skip_freq: unset,

	use_mup: off,
	is_hybrid_model: off,
	enable_mhc_connections: off,
	wide_residual: unset,
};

const forExperts: SupportedValues = {
	moe_router_score_function: ['softmax'],
	moe_router_topk_scaling_factor: [1],
	moe_router_num_groups: [1],
	moe_router_topk_limited_devices: unset,
	moe_router_enable_expert_bias: off,
	moe_router_force_load_balancing: off,
	moe_router_force_biased: unset,
	// The other kinds, such as sinkhorn, change the routing itself.
	moe_router_load_balancing_type: ['aux_loss', 'seq_aux_loss', 'global_aux_loss', 'none'],
	moe_apply_probs_on_input: off,
	moe_num_hash_layers: [0],
	moe_shortcut_connection: off,
	moe_latent_size: unset,
	moe_shared_expert_intermediate_size: unset,
	// 0.21 saves such weights as two halves, but a checkpoint does not say which release wrote it.
	moe_mlp_glu_interleave_size: unset,
};

export function requireSupportedSettings(settings: MegatronSettings): void {
	const supported = {...forEveryModel, ...(settings['num_moe_experts'] ? forExperts : {})};
	for (const [setting, values] of Object.entries(supported)) {
		const value = settings[setting] ?? [];
		if (![value].flat().every(each => values.includes(each))) {
			throw unsupportedSetting(setting, value, 'which ckptop cannot express in a transformers model');
		}
	}
}

/** With a capacity, the router skips the tokens that a full expert has no room for, also in evaluation. */
export function refuseTokenDropping(settings: MegatronSettings, options: AllowOptions): string[] {
	const capacities = settings['num_moe_experts']
		? ['moe_expert_capacity_factor', 'moe_expert_rank_capacity_factor']
		: [];
	return capacities.filter(setting => typeof settings[setting] === 'number').map(setting => {
		const value = settings[setting];
		const message = `The model was trained with ${setting} ${String(value)}, so its experts drop tokens. `
			+ 'Those of transformers drop none, and give other logits.';
		return refuseUnlessAllowed(new UserError('token-dropping', message, {setting, value}), options);
	});
}

/** `reason` goes on from the setting and its value. */
export function unsupportedSetting(setting: string, value: unknown, reason: string): UserError {
	const message = `The model was trained with ${setting} ${JSON.stringify(value)}, ${reason}.`;
	return new UserError('unsupported-setting', message, {setting, value});
}
