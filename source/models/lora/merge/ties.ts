// Whether a tied head is still the embedding, once an adapter has trained one of them or both.
import {type Expression, isSameExpression} from '../../../core/expression.js';
import {transpose} from '../../../core/views.js';
import type {Config} from '../../../formats/hf/config.js';
import {isSameHeader} from '../../../formats/reading/tensor-set.js';
import {textSetting} from '../../config.js';
import type {EqualityTest} from '../../model.js';
import type {Family} from '../../transformers/index.js';
import type {Tie} from '../../transformers/ties.js';
import {type LoraSettings, scaleOf} from '../settings.js';
import {isInLayer} from '../tensors.js';
import type {StateDict} from './state-dict.js';
import type {LoraTarget} from './targets.js';

/** A weight that the adapter brings whole. `isCopy` is set for `modules_to_save`, which trains an untied copy. */
export type Replacement = {
	tensor: Expression;
	isCopy: boolean;
	/** Set if it comes from a file beside the adapter, which may hold a module that the base lacks. */
	isBeside?: boolean;
};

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

/**
A layer on an embedding or on its tied head changes only that one in training, so the two come apart, though peft's own
merge adds the update to both. With `ensure_weight_tying` they share one layer, which is then added once.
Returns the targets that are left to merge.
*/
export async function untieAdapted(
	weights: StateDict,
	targets: LoraTarget[],
	request: TieRequest & {settings: LoraSettings},
): Promise<LoraTarget[]> {
	const targetOf = (name: string): LoraTarget | undefined => targets.find(({weight}) => weight === name);
	const adapted = weights.tiedPairs()
		.map(({copy, original}) => ({copy, head: targetOf(copy), embedding: targetOf(original)}))
		.filter(({head, embedding}) => head ?? embedding);
	const shared = new Set<LoraTarget | undefined>();
	for (const {copy, head, embedding} of adapted) {
		// eslint-disable-next-line no-await-in-loop -- A comparison takes all the workers.
		if (head && embedding && await isOneLayer(head, embedding, request)) {
			shared.add(head);
		} else {
			weights.untie(copy);
		}
	}

	return targets.filter(target => !shared.has(target));
}

async function isOneLayer(
	head: LoraTarget,
	embedding: LoraTarget,
	{settings, areEqual}: TieRequest & {settings: LoraSettings},
): Promise<boolean> {
	const [headScale, embeddingScale] = [head, embedding].map(({key, rank}) => scaleOf(settings, key, rank));
	const pairs = (['down', 'up'] as const).map((factor): [Expression, Expression] => head.layer.isEmbedding
		? [head.layer[factor], embedding.layer[factor]]
		: [head.layer[factor], transpose(embedding.layer[factor === 'up' ? 'down' : 'up'], 0, 1)]);
	const mayBe = settings.ensure_weight_tying !== false && headScale === embeddingScale
		&& !head.layer.magnitude && !head.layer.bias && pairs.every(([a, b]) => isSameHeader(a, b));
	const outcomes = mayBe ? await areEqual(pairs) : [false];
	return !outcomes.includes(false);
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
