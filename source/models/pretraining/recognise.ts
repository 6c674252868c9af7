// Tells from the weights' names which framework saved them.
import type {Header} from '../../core/expression.js';

export type PretrainingFramework = 'megatron' | 'torchtitan';
export type TitanRelease = 'torchtitan-0.2' | 'torchtitan-0.3' | 'torchtitan-0.4';

export const frameworkTitles = {megatron: 'Megatron', torchtitan: 'torchtitan'} as const;

// These also match models that no rule converts, such as Megatron's BERT, so that those are refused.
const megatronName = /\.self_attention\.linear_(?:qkv|proj)\.|^(?:language_model\.)?embedding\.word_embeddings\./;
const titanName = /^tok_embeddings\.weight$/;

const hasName = (weights: Header[], pattern: RegExp): boolean => weights.some(({name}) => pattern.test(name));

export function frameworkOf({weights}: {weights: Header[]}): PretrainingFramework | undefined {
	if (hasName(weights, megatronName)) {
		return 'megatron';
	}

	return hasName(weights, titanName) ? 'torchtitan' : undefined;
}

export function titanReleaseOf(weights: Header[]): TitanRelease {
	if (hasName(weights, /\.w13\.weight$/)) {
		return 'torchtitan-0.4';
	}

	return hasName(weights, /^lm_head\.weight$/) ? 'torchtitan-0.3' : 'torchtitan-0.2';
}
