// `save_pretrained` drops a tensor that shares memory with another. A checkpoint shows such a tie only as equal bytes.
import {type Expression, isSameExpression} from '../../core/expression.js';
import type {Config} from '../../formats/hf/config.js';
import {isSameHeader} from '../../formats/reading/tensor-set.js';
import {textSetting} from '../config.js';
import type {EqualityTest} from '../model.js';

/** `key` is the copy's name in the state dict, which is the same in every input. */
export type TiedPair = {key: string; copy: Expression; original: Expression};

const headName = /(?:^|\.)(?:lm_head|embed_out|proj_out|(?:lm_head|predictions)\.decoder)\.weight$/;
const embeddingName = /embed|wte|shared/;

/** For a model that the table lacks. Its default is unknown, so only a tie that the config states is looked for. */
export function guessTies(tensors: Expression[], config: Config): TiedPair[] {
	const stated = textSetting(config, 'tie_word_embeddings');
	const heads = stated === true ? tensors.filter(({name}) => headName.test(name)) : [];
	return heads.flatMap(copy => {
		const alike = tensors.filter(tensor => !headName.test(tensor.name) && isSameHeader(tensor, copy));
		const original = alike.find(({name}) => embeddingName.test(name)) ?? alike[0];
		return original ? [{key: copy.name, copy, original}] : [];
	});
}

/** The keys of the ties that do not hold in one input or another. */
export async function findBrokenTies(pairs: TiedPair[], areEqual: EqualityTest): Promise<Set<string>> {
	const misfits = pairs.filter(({copy, original}) => !isSameHeader(copy, original));
	const unsure = pairs.filter(pair => !misfits.includes(pair) && !isSameExpression(pair.copy, pair.original));
	const outcomes = await areEqual(unsure.map(({copy, original}) => [copy, original]));
	return new Set([...misfits, ...unsure.filter((_, index) => !outcomes[index])].map(({key}) => key));
}
