// Unsloth has packed the `lora_B` of fused experts in two orders, which have the same shape.
import {UserError} from '../../core/errors.js';
import type {LoraSettings} from './settings.js';

// Before it marked the order, these families were trained grouped by expert, and all others in peft's order.
const groupedWhenUnmarked = new Set(`
	deepseek_v3 ernie4_5_moe ernie4_5_vl_moe gemma4 glm4_moe glm4_moe_lite gpt_oss lfm2_moe mixtral qwen3_5_moe
	qwen3_moe qwen3_next qwen3_vl_moe
`.trim().split(/\s+/));

/** Whether each expert has a block of adjacent columns. In peft's order, `rank_major`, the experts take turns. */
export function isGroupedByExpert(settings: LoraSettings, parameter: string, modelType = ''): boolean {
	const {path, auto_mapping: mapping} = settings;
	if (!/^(?:gate_up|down)_proj$/.test(parameter)) {
		return false;
	}

	const marks = [settings, mapping].map(each =>
		each?.unsloth_fused_expert_lora?.parameters?.get(parameter)?.lora_B_layout ?? each?.lora_B_layout);
	const layout = marks.find(mark => typeof mark === 'string');
	if (layout === undefined) {
		return mapping?.unsloth_fixed === true && (settings.target_parameters ?? []).length > 0
			&& groupedWhenUnmarked.has(modelType.replace(/_text$/, ''));
	}

	if (layout !== 'rank_major' && layout !== 'grouped_by_expert') {
		const message = `${path} gives ${parameter} the lora_B_layout "${layout}", which ckptop does not know. `
			+ 'Merge it with unsloth.';
		throw new UserError('unsupported-setting', message, {path, setting: 'lora_B_layout'});
	}

	return layout === 'grouped_by_expert';
}

/** For where the base's family is not known. */
export function mayBeGroupedByExpert(settings: LoraSettings): boolean {
	const [family] = groupedWhenUnmarked;
	return ['gate_up_proj', 'down_proj'].some(parameter => isGroupedByExpert(settings, parameter, family));
}
