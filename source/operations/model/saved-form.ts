// From one input's weights to those that save_pretrained would write. It takes two steps, since ties are decided
// between them, over all inputs at once.
import {volume} from '../../checkpoint/box.js';
import {UserError} from '../../checkpoint/errors.js';
import {type Expression, named} from '../../checkpoint/expression.js';
import type {Tensor} from '../../checkpoint/model.js';
import {groupBy} from '../../codecs/collections.js';
import {isLikelyBuffer} from '../../formats/reading/names.js';
import {type Model, withWarnings} from '../../mappings/model.js';
import {type Family, type Identity, identifyFamily} from '../../mappings/transformers/index.js';
import {inNaturalOrder} from '../../mappings/transformers/names.js';
import {type Naming, type Saving, planSaving, withoutRules} from '../../mappings/transformers/saving.js';
import {findMismatches, findResizedVocabulary} from '../../mappings/transformers/sizes.js';
import {findWrapperPrefix} from '../../mappings/transformers/wrapper.js';
import {grouped, listSome} from '../../text/format.js';
import {isAdapterTensor, shortfalls} from '../model-warnings.js';
import {withSetting} from './config-text.js';
import {isQuantisedWeight} from './dtypes.js';
import {type Stripped, likelyWrapperPrefix, stripPrefix} from './prefix.js';
import {type Dropped, type MappingReport, reportMapping} from './report.js';
import {type TiedPair, guessTies} from './ties.js';

/** A model under the names with which it is written. */
export type SavedModel = Model & {
	/** The names in the order in which shards are filled. Those of one inner list stay in one shard. */
	shardGroups: string[][];
	parameters: number;
	family?: Family;
	report?: MappingReport;
};

export type SavingRequest = {naming: Naming; isFromFiles: boolean; stripPrefix?: string};

export type PendingModel = Stripped & {
	identity: Identity | undefined;
	layout: Naming['kind'];
	saving: Saving;
	ties: TiedPair[];
};

const namesOf = (tensors: Expression[]): string[] => tensors.map(({name}) => name);

/** Finds the family, the model within its wrapper, the rules that are still to run and the ties to check. */
export async function beginSaving(input: Model, request: SavingRequest): Promise<PendingModel> {
	const stripped = await unwrap(input, request.stripPrefix);
	const {model} = stripped;
	const identity = await identifyFamily(model.config, namesOf(model.tensors));
	// With adapters in it, a state dict is PEFT's and not transformers'.
	const family = model.tensors.some(({name}) => isAdapterTensor(name)) ? undefined : identity?.family;
	if (!family) {
		const warnings = [...model.warnings, ...identity?.warnings ?? [], ...shortfalls(model.tensors, model.config)];
		return {
			...stripped,
			model: {...model, warnings},
			identity: identity && {...identity, family, isExact: false},
			layout: 'source',
			saving: withoutRules(model.tensors),
			ties: model.config ? guessTies(model.tensors, model.config) : [],
		};
	}

	const isQuantised = model.tensors.some(tensor => isQuantisedWeight(tensor));
	const saving = planSaving(family, {tensors: model.tensors, isFromFiles: request.isFromFiles, isQuantised}, request.naming);
	const stateDict = saving.tensors.flatMap(tensor => {
		const name = saving.memoryName(tensor.name);
		return name === undefined ? [] : [[name, tensor] as const];
	});
	const byMemoryName = new Map(stateDict);
	const ties = family.tiedPairs([...byMemoryName.keys()])
		.map(({copy, original}) => ({key: copy, copy: byMemoryName.get(copy)!, original: byMemoryName.get(original)!}));
	const warnings = [...model.warnings, ...identity!.warnings, ...saving.warnings, ...loadingWarnings(family, model, byMemoryName)];
	const fitted = isQuantised ? {...model, warnings} : withFittedConfig({...model, warnings}, family, byMemoryName);
	return {...stripped, model: fitted, identity, layout: request.naming.kind, saving, ties};
}

async function unwrap(model: Model, givenPrefix: string | undefined): Promise<Stripped> {
	const names = namesOf(model.tensors);
	if (givenPrefix !== undefined || names.some(name => isAdapterTensor(name))) {
		return stripPrefix(model, givenPrefix ?? '');
	}

	const identity = await identifyFamily(model.config, names);
	if (identity?.family?.isComplete) {
		return stripPrefix(model, findWrapperPrefix(identity.family, names));
	}

	const prefix = likelyWrapperPrefix(names);
	const advice = `Every name has the prefix "${prefix}", as in a model that a training module holds. `
		+ `If transformers is to load the result, add --strip-prefix ${prefix}`;
	return stripPrefix(prefix === undefined ? model : {...model, warnings: [...model.warnings, advice]}, '');
}

const trainersOwnName = /^tok_embeddings\.|\.attention\.wq\.|\.self_attention\.linear_qkv\.|(?:^|\.)embedding\.word_embeddings\./;

function loadingWarnings(family: Family, {tensors}: Model, byMemoryName: Map<string, Expression>): string[] {
	const names = namesOf(tensors);
	const foreign = names.find(name => trainersOwnName.test(name));
	if (foreign !== undefined && !family.has(family.memoryName(foreign))) {
		const message = `The weights have a trainer's own names, such as ${foreign}, which a transformers config does not `
			+ 'fit: renaming them alone would load but give wrong logits. --raw exports them as they are.';
		throw new UserError('unsupported-layout', message, {tensor: foreign});
	}

	if (family.isComplete && family.countLoadable(names) === 0) {
		return [`${family.className} has no tensor with any of these names (${listSome(names, 2)}), so it would load none.`];
	}

	const absent = family.absentCopies([...byMemoryName.keys()]);
	return absent.map(name => `The weights lack ${name}, and config.json does not tie it, so it would load as random.`);
}

function withFittedConfig(model: Model, family: Family, byMemoryName: Map<string, Expression>): Model {
	const tensors = [...byMemoryName].map(([name, {shape}]) => ({name, shape}));
	const resize = findResizedVocabulary(family, tensors);
	const mismatches = findMismatches(family, tensors, resize);
	const warnings = [...model.warnings, ...mismatches.map(mismatch => `${mismatch} transformers will not load them as they are.`)];
	if (!resize) {
		return {...model, warnings};
	}

	warnings.push(`The embedding has ${grouped(resize.rows)} rows, so vocab_size is set to that, from ${grouped(resize.stated)}. `
		+ 'The tokenizer must be the one that was used in training.');
	return {...model, warnings, config: withSetting(model.config!, resize.path, resize.rows)};
}

/** Drops what is tied or unsaved, and runs the rules. `brokenTies` are the keys of those ties whose values differ. */
export function finishSaving(pending: PendingModel, brokenTies: Set<string>): SavedModel {
	const {model, identity, saving, ties} = pending;
	const family = identity?.family;
	const memoryName = (name: string): string => saving.memoryName(name) ?? name;
	const tied = new Set(ties.filter(({key}) => !brokenTies.has(key)).map(({copy}) => copy.name));
	const untied = withTiesUnderOwnNames(saving.tensors.filter(({name}) => !tied.has(name)), pending);
	const unsaved = new Set(namesOf(untied).filter(name => family?.isUnsaved(memoryName(name))));
	const conversions = saving.save(untied.filter(({name}) => !unsaved.has(name)));
	const outputs = conversions.flatMap(({outputs}) => outputs);
	const tensors = outputs.map(({tensor}) => tensor);
	requireDistinct(namesOf(tensors));

	const dropped: Dropped[] = [
		...[...tied].map(name => ({name, reason: 'tied' as const})),
		...[...unsaved].map(name => ({name, reason: 'unsaved' as const})),
		...pending.leftOut.map(name => ({name, reason: 'outside-prefix' as const})),
	];
	const report = identity && reportMapping({
		family: model.config!.family!,
		class: family?.className ?? null,
		transformers_version: identity.tableVersion,
		exact: identity.isExact && saving.isExact,
		layout: pending.layout,
		stripped_prefix: pending.prefix || null,
		dropped,
	}, conversions);
	const isBuffer = (tensor: Expression): boolean =>
		family?.has(memoryName(tensor.name)) ? family.isBuffer(memoryName(tensor.name)) : isLikelyBuffer(tensor as Tensor);
	return {
		...model,
		tensors,
		warnings: [...model.warnings, ...brokenTieWarnings(pending, brokenTies)],
		shardGroups: [...groupBy(outputs, ({storage}) => storage).values()].map(group => group.map(({tensor}) => tensor.name)),
		parameters: countElements(untied.filter(tensor => !isBuffer(tensor))),
		family,
		report,
	};
}

// The safetensors library keeps one name of a tied pair, and it may be the head's. save_pretrained keeps the other.
function withTiesUnderOwnNames(tensors: Expression[], {identity, saving, layout}: PendingModel): Expression[] {
	const names = tensors.flatMap(({name}) => saving.memoryName(name) === name ? [name] : []);
	const originals = layout === 'source' ? undefined : identity?.family?.absentOriginals(names);
	return tensors.map(tensor => named(tensor, originals?.get(tensor.name) ?? tensor.name));
}

function brokenTieWarnings({model, ties}: PendingModel, brokenTies: Set<string>): string[] {
	// T5 always has its ties in force, and its later versions have a head of their own.
	const isDenied = model.config?.values['tie_word_embeddings'] === false;
	return ties.filter(({key}) => !isDenied && brokenTies.has(key)).map(({copy, original}) =>
		`config.json ties ${copy.name} to ${original.name}, but their values differ, so both are kept. `
		+ 'Set tie_word_embeddings to false before loading.');
}

function requireDistinct(names: string[]): void {
	const seen = new Set<string>();
	for (const name of names) {
		if (seen.has(name)) {
			const message = `Two weights would both be saved as ${name}. --raw keeps their own names.`;
			throw new UserError('duplicate-name', message, {tensor: name});
		}

		seen.add(name);
	}
}

const countElements = (tensors: Expression[]): number => tensors.reduce((sum, {shape}) => sum + volume(shape), 0);

/** Every weight under its own name, as --raw asks. */
export function asRaw(model: Model): SavedModel {
	return {
		...withWarnings(model, shortfalls(model.tensors, model.config)),
		shardGroups: inNaturalOrder(model.tensors).map(({name}) => [name]),
		parameters: countElements(model.tensors.filter(tensor => !isLikelyBuffer(tensor as Tensor))),
	};
}
