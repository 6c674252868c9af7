// GPT-2's Conv1D is a linear layer whose weight is stored as [in, out]. Other families give its names to nn.Linear.
import {asRecord} from '../../formats/codecs/json.js';
import type {Config} from '../../formats/hf/config.js';

export const conv1dNames = /^(?:c_attn|c_fc|c_proj|q_attn)$/;

export const conv1dFamilies = new Set([
	'clvp', 'clvp_decoder', 'decision_transformer', 'gpt2', 'imagegpt', 'openai-gpt',
]);

const linearFamilies = new Set(['exaone', 'gpt_bigcode', 'gpt_neo', 'qwen', 'starcoder2']);

/** What the layers with `conv1dNames` are, in this model or in one that it nests. Undefined if that is not known. */
export function classOfConv1dNames(config: Config | undefined): 'Conv1D' | 'Linear' | undefined {
	const sections = [config?.values, ...Object.values(config?.values ?? {})];
	const types = sections.map(section => String(asRecord(section)['model_type']));
	const [isConv1d, isLinear] = [conv1dFamilies, linearFamilies].map(each => types.some(type => each.has(type)));
	if (isConv1d === isLinear) {
		return undefined;
	}

	return isConv1d ? 'Conv1D' : 'Linear';
}
