// Whether a tied head is still the embedding, once an adapter has trained one of them or both.
import {type Expression, isSameExpression} from '../../../core/expression.js';
import type {Config} from '../../../formats/hf/config.js';
import {isSameHeader} from '../../../formats/reading/tensor-set.js';
import {textSetting} from '../../config.js';
import type {EqualityTest} from '../../model.js';
import type {Family} from '../../transformers/index.js';
import type {Tie} from '../../transformers/ties.js';
import {isInLayer} from '../tensors.js';
import type {StateDict} from './state-dict.js';

/** A weight that the adapter brings whole. `isCopy` is set for `modules_to_save`, which trains an untied copy. */
export type Replacement = {tensor: Expression; isCopy: boolean};

export type TieRequest = {
	config: Config | undefined;
	family: Family | undefined;
	areEqual: EqualityTest;
};

/**
Decides for each tied pair that the adapter changes (`touched`) whether it is still one tensor, and ties those in
`weights`. Returns whether any pair has come apart.
*/
export async function settleTies(
	weights: StateDict,
	{replacements, touched}: {replacements: Map<string, Replacement>; touched: Set<string>},
	request: TieRequest,
): Promise<boolean> {
	const ties = configuredTies([...weights.names(), ...touched], request)
		.filter(({copy, original}) => weights.has(copy) || weights.has(original));
	// The files hold only one name of a tied pair.
	for (const {copy, original} of ties) {
		weights.set(original, weights.get(original) ?? weights.get(copy)!);
		weights.set(copy, weights.get(copy) ?? weights.get(original)!);
	}

	const affected = ties.filter(({copy, original}) => touched.has(copy) || touched.has(original));
	const evidence = affected.map(tie => evidenceFor(tie, weights, replacements));
	const pairs = evidence.filter(each => typeof each !== 'boolean');
	const outcomes = await request.areEqual(pairs);
	const holding = affected.filter((_, index) => {
		const each = evidence[index]!;
		return typeof each === 'boolean' ? each : outcomes[pairs.indexOf(each)];
	});
	for (const {copy, original} of holding) {
		weights.tie(copy, original);
	}

	return holding.length < affected.length;
}

/** Whether the tie holds, or the two tensors that must be equal for it to hold. */
function evidenceFor(
	tie: Tie,
	weights: StateDict,
	replacements: Map<string, Replacement>,
): boolean | [Expression, Expression] {
	const given = [tie.copy, tie.original].flatMap(name => replacements.get(name) ?? []);
	if (given.length === 1) {
		return !given[0]!.isCopy;
	}

	const [a, b] = [tie.copy, tie.original].map(name => replacements.get(name)?.tensor ?? weights.get(name)!);
	return isSameHeader(a!, b!) && (isSameExpression(a!, b!) || [a!, b!]);
}

const embeddingName = /(?:^|\.)(?:embed_tokens|embed_in|tok_embeddings|word_embeddings|wte)\.weight$/;
const headName = /(?:^|\.)(?:lm_head|embed_out|output)\.weight$/;

function configuredTies(names: string[], {config, family}: TieRequest): Tie[] {
	if (family) {
		// The base's files lack its tied copies, so their names come from the class.
		const declared = family.parts.flatMap(({entry: {ties = {}}, prefix}) =>
			Object.entries(ties).flat().map(name => prefix + name));
		return family.tiedPairs([...new Set([...names, ...declared.filter(name => family.has(name))])]);
	}

	const isTied = textSetting(config, 'tie_word_embeddings');
	const original = isTied === true ? names.find(name => embeddingName.test(name)) : undefined;
	const copy = names.find(name => headName.test(name) && !isInLayer(name)) ?? 'lm_head.weight';
	return original === undefined ? [] : [{copy, original}];
}
