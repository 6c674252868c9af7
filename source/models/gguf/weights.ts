// From the weights that save_pretrained writes to those that llama.cpp loads, before they are given their types.
import {indices} from '../../core/box.js';
import {isFloat} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {type Expression, named, shapeMismatch} from '../../core/expression.js';
import {listSome} from '../../core/text.js';
import {reshape, transpose} from '../../core/views.js';
import {addOne} from '../../engine/operations/add-one.js';
import type {GgufFamily} from './families.js';
import type {ModelSettings} from './settings.js';

export type GgufWeight = {
	name: string;
	/** The name without its layer and `.weight`, such as `attn_q`. */
	module: string;
	layer?: number;
	shape: number[];
	/** Its data, end to end: one tensor, or one for each expert. They keep their own names, for errors. */
	parts: Expression[];
};

const visionName = /^(?:model\.)?(?:vision_tower|multi_modal_projector)\./;

/** Older transformers saved the frequencies of rope, which follow from the config. */
const ropeBuffer = '.rotary_emb.inv_freq';

export const isVisionTensor = ({name}: Expression): boolean => visionName.test(name);

export function arrangeWeights(tensors: Expression[], family: GgufFamily, settings: ModelSettings): GgufWeight[] {
	const remaining = new Map(tensors
		.filter(tensor => !isVisionTensor(tensor) && !tensor.name.endsWith(ropeBuffer))
		.map(tensor => [tensor.name.replace(/^language_model\./, ''), tensor]));
	const lacking: string[] = [];
	const take = (name: string): Expression[] => {
		const tensor = remaining.get(name);
		remaining.delete(name);
		lacking.push(...tensor ? [] : [name]);
		return tensor ? [tensor] : [];
	};

	const embedding = take('model.embed_tokens.weight');
	const isTied = settings.tie_word_embeddings && !remaining.has('lm_head.weight');
	const found: Array<Omit<GgufWeight, 'shape'>> = [
		{name: 'token_embd.weight', module: 'token_embd', parts: embedding},
		{name: 'output_norm.weight', module: 'output_norm', parts: take('model.norm.weight')},
	];
	if (!isTied || family.needsHead) {
		found.push({name: 'output.weight', module: 'output', parts: isTied ? embedding : take('lm_head.weight')});
	}

	for (const layer of indices(settings.num_hidden_layers)) {
		for (const [source, module] of Object.entries(family.layer)) {
			const path = `model.layers.${layer}.${source}`;
			const paths = indices(path.includes('*') ? settings.experts : 1).map(each => path.replace('*', `${each}`));
			const hasBias = family.biases?.test(module) && remaining.has(`${path}.bias`);
			for (const kind of hasBias ? ['weight', 'bias'] : ['weight']) {
				const parts = paths.flatMap(each => take(`${each}.${kind}`));
				found.push({name: `blk.${layer}.${module}.${kind}`, module, layer, parts});
			}
		}
	}

	requireComplete(family, {lacking, surplus: [...remaining.values()].map(({name}) => name)});
	return found.map(weight => ({
		...weight,
		shape: [...weight.module.endsWith('_exps') ? [weight.parts.length] : [], ...weight.parts[0]!.shape],
		parts: weight.parts.map(part => named(adapted(part, weight.module, family, settings), part.name)),
	}));
}

function requireComplete({architecture}: GgufFamily, {lacking, surplus}: Record<'lacking' | 'surplus', string[]>) {
	if (surplus.length > 0) {
		const message = `llama.cpp's ${architecture} is a causal language model, `
			+ `with no place for ${listSome(surplus, 3)}.`;
		throw new UserError('unsupported-tensor', message, {tensor: surplus[0]});
	}

	if (lacking.length > 0) {
		const message = `llama.cpp's ${architecture} needs ${listSome(lacking, 3)}, which the weights lack.`;
		throw new UserError('missing-weight', message, {tensor: lacking[0]});
	}
}

function adapted(tensor: Expression, module: string, family: GgufFamily, settings: ModelSettings): Expression {
	if (!isFloat(tensor.dtype) || tensor.shape.length === 0) {
		throw shapeMismatch(tensor, `written as GGUF's ${module}`);
	}

	if (family.shiftsNorms && module.endsWith('_norm')) {
		return addOne(tensor);
	}

	if (family.interleavesHeads && (module === 'attn_q' || module === 'attn_k')) {
		const heads = module === 'attn_q' ? settings.num_attention_heads : settings.num_key_value_heads;
		const halves = reshape(tensor, [heads, 2, settings.head_dim / 2, ...tensor.shape.slice(1)]);
		return reshape(transpose(halves, 1, 2), tensor.shape);
	}

	return tensor;
}
