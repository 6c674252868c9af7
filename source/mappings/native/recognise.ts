// Tells from the weights' names which trainer saved them.
import type {Header} from '../../checkpoint/expression.js';

export type NativeTrainer = 'megatron' | 'torchtitan';
export type TitanRelease = 'torchtitan-0.2' | 'torchtitan-0.3' | 'torchtitan-0.4';

export const trainerNames = {megatron: 'Megatron', torchtitan: 'torchtitan'} as const;

const megatronName = /(?:^|\.)decoder\.layers\.(?:\d+\.)?(?:self_attention\.linear_|mlp\.linear_fc|mixer\.)/;
const titanLayer = /^layers\.\d+\.(?:attention_norm\.|attention\.(?:w[qo]|qkv_linear)\.)/;

const hasName = (weights: Header[], pattern: RegExp): boolean => weights.some(({name}) => pattern.test(name));

export function trainerOf({weights}: {weights: Header[]}): NativeTrainer | undefined {
	if (hasName(weights, megatronName)) {
		return 'megatron';
	}

	return hasName(weights, titanLayer) ? 'torchtitan' : undefined;
}

export function titanReleaseOf(weights: Header[]): TitanRelease {
	if (hasName(weights, /\.w13\.weight$/)) {
		return 'torchtitan-0.4';
	}

	return hasName(weights, /^lm_head\.weight$/) ? 'torchtitan-0.3' : 'torchtitan-0.2';
}
