// From one input's weights to those that save_pretrained would write. It takes two steps, since ties are decided
// between them, over all inputs at once.
import {volume} from '../../core/box.js';
import {groupBy} from '../../core/collections.js';
import {UserError} from '../../core/errors.js';
import {type Expression, named} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {isLikelyBuffer} from '../../formats/reading/names.js';
import {withSetting, withTextSetting} from '../config.js';
import {type Model, type SavedModel, withRepairs, withWarnings} from '../model.js';
import {isQuantisedWeight} from '../precision.js';
import {type TensorConversion, tensorsOf} from '../transformers/convert.js';
import {type Family, type Identity, identifyFamily} from '../transformers/index.js';
import {namesOf} from '../transformers/names.js';
import {type Naming, type Saving, planSaving, withoutRules} from '../transformers/saving.js';
import {findTiesWithoutOriginal} from '../transformers/ties.js';
import {hasAdapterTensors} from '../weight-warnings.js';
import {type Stripped, stripPrefix, stripWrapper} from './prefix.js';
import {type Dropped, type MappingReport, reportMapping} from './report.js';
import {type TiedPair, guessTies} from './ties.js';

export type SavingRequest = {naming: Naming; isFromFiles: boolean; stripPrefix?: string};

export type PendingModel = Stripped & {
	identity: Identity | undefined;
	layout: Naming['kind'];
	saving: Saving;
	ties: TiedPair[];
};

/** Finds the model within its wrapper, its family, the rules that are still to run and the ties to check. */
export async function beginSaving(input: Model, request: SavingRequest): Promise<PendingModel> {
	const {naming, isFromFiles} = request;
	const stripped = request.stripPrefix === undefined
		? await stripWrapper(input, {onlyIfNeeded: naming.kind === 'source'})
		: stripPrefix(input, request.stripPrefix);
	const {tensors, config} = stripped.model;
	// With adapters in it, a state dict is PEFT's and not transformers'.
	const identity = hasAdapterTensors(tensors) ? undefined : await identifyFamily(config, namesOf(tensors));
	const model = withWarnings(stripped.model, identity?.warnings ?? []);
	const family = identity?.family;
	if (!family) {
		return {
			...stripped,
			model,
			identity,
			layout: 'source',
			saving: withoutRules(tensors),
			ties: config ? guessTies(tensors, config) : [],
		};
	}

	const isQuantised = tensors.some(tensor => isQuantisedWeight(tensor));
	const saving = planSaving(family, {tensors, isFromFiles, isQuantised}, naming);
	const byMemoryName = new Map(saving.tensors.flatMap(tensor => {
		const name = saving.memoryName(tensor.name);
		return name === undefined ? [] : [[name, tensor] as const];
	}));
	const stateDict = [...byMemoryName].map(([name, tensor]) => named(tensor, name));
	const ties = family.tiedPairs(namesOf(stateDict))
		.map(({copy, original}) => ({key: copy, copy: byMemoryName.get(copy)!, original: byMemoryName.get(original)!}));
	requireOwnNames(family, namesOf(tensors));
	return {...stripped, model: withWarnings(model, saving.warnings), identity, layout: naming.kind, saving, ties};
}

const trainersOwnNames = [
	/^tok_embeddings\.|\.attention\.wq\./,
	/\.self_attention\.linear_qkv\.|(?:^|\.)embedding\.word_embeddings\./,
];

function requireOwnNames(family: Family, names: string[]): void {
	const foreign = names.find(name => trainersOwnNames.some(pattern => pattern.test(name)));
	if (foreign !== undefined && family.countLoadable([foreign]) === 0) {
		const message = `The weights have a trainer's own names, such as ${foreign}, which this config does not fit: `
			+ `renaming them alone would load but give wrong logits. ${mention('raw')} exports them as they are.`;
		throw new UserError('unsupported-layout', message, {tensor: foreign});
	}
}

/** Drops what is tied or unsaved, and runs the rules. `brokenTies` are the keys of those ties whose values differ. */
export function finishSaving(pending: PendingModel, brokenTies: Set<string>): SavedModel {
	const {saving} = pending;
	const broken = findUnexpectedlyBroken(pending, brokenTies);
	// A config has one switch for all ties, so once it is off, every copy is needed.
	const ties = broken ? [] : pending.ties;
	const family = pending.identity?.family;
	const memoryName = ({name}: Expression): string => saving.memoryName(name) ?? name;
	const tied = new Set(ties.filter(({key}) => !brokenTies.has(key)).map(({copy}) => copy.name));
	const untied = withOriginalNames(saving.tensors.filter(({name}) => !tied.has(name)), pending);
	const unsaved = new Set(namesOf(untied.filter(tensor => family?.isUnsaved(memoryName(tensor)))));
	const conversions = saving.save(untied.filter(({name}) => !unsaved.has(name)));
	const outputs = conversions.flatMap(conversion => conversion.outputs);
	const tensors = outputs.map(({tensor}) => tensor);
	requireDistinct(namesOf(tensors));

	const isBuffer = (tensor: Expression): boolean =>
		family?.has(memoryName(tensor)) ? family.isBuffer(memoryName(tensor)) : isLikelyBuffer(tensor);
	const groups = [...groupBy(outputs, ({storage}) => storage).values()];
	return {
		...broken ? withoutTies(pending.model, broken) : pending.model,
		tensors,
		shardGroups: groups.map(group => group.map(({tensor}) => tensor.name)),
		parameters: countElements(untied.filter(tensor => !isBuffer(tensor))),
		family,
		report: reportOf(pending, conversions, [
			...[...tied].map((name): Dropped => ({name, reason: 'tied'})),
			...[...unsaved].map((name): Dropped => ({name, reason: 'unsaved'})),
			...pending.leftOut.map((name): Dropped => ({name, reason: 'outside-prefix'})),
		]),
	};
}

export function countElements(tensors: Expression[]): number {
	return tensors.reduce((sum, {shape}) => sum + volume(shape), 0);
}

// The safetensors library keeps one name of a tied pair, and it may be the head's. save_pretrained keeps the other.
function withOriginalNames(tensors: Expression[], {identity, saving}: PendingModel): Expression[] {
	if (!saving.hasMemoryNames || !identity?.family) {
		return tensors;
	}

	const originals = findTiesWithoutOriginal(identity.family.parts, namesOf(tensors));
	return tensors.map(tensor => named(tensor, originals.get(tensor.name) ?? tensor.name));
}

function findUnexpectedlyBroken({identity, ties}: PendingModel, brokenTies: Set<string>): TiedPair | undefined {
	// No config turns T5's ties off, though its later versions have a head of their own.
	return identity?.family?.parts[0]!.entry.tiedAlways ? undefined : ties.find(({key}) => brokenTies.has(key));
}

function withoutTies(model: Model, {copy, original}: TiedPair): Model {
	const textUntied = withTextSetting(model.config!, 'tie_word_embeddings', false);
	const config = withSetting(textUntied, ['tie_word_embeddings'], false);
	const repair = `Set tie_word_embeddings to false and kept ${copy.name}, `
		+ `since its values differ from ${original.name}.`;
	return withRepairs({...model, config}, [repair]);
}

function requireDistinct(names: string[]): void {
	const seen = new Set<string>();
	for (const name of names) {
		if (seen.has(name)) {
			const message = `Two weights would both be saved as ${name}. ${mention('raw')} keeps their own names.`;
			throw new UserError('duplicate-name', message, {tensor: name});
		}

		seen.add(name);
	}
}

function reportOf(pending: PendingModel, saved: TensorConversion[], dropped: Dropped[]): MappingReport | undefined {
	const {model, identity, saving, layout, prefix} = pending;
	return identity && reportMapping({
		family: model.config!.family!,
		class: identity.family?.className ?? null,
		transformers_version: identity.tableVersion,
		exact: identity.isExact && saving.isExact,
		layout,
		stripped_prefix: prefix === '' ? null : prefix,
		dropped,
	}, netChanges(saving.loaded, saved), model.details.converted_from);
}

/** Where tensors are loaded and then saved, it leaves out those that end under the names they began with. */
function netChanges(loaded: TensorConversion[], saved: TensorConversion[]): TensorConversion[] {
	const before = new Set(loaded.flatMap(({inputs}) => namesOf(inputs)));
	const after = new Set(loaded.length > 0 ? namesOf(tensorsOf(saved)) : []);
	return [
		...loaded.filter(({inputs}) => !inputs.every(({name}) => after.has(name))),
		...saved.filter(({outputs}) => !outputs.every(({tensor}) => before.has(tensor.name))),
	];
}
