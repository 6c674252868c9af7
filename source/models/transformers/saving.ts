// Decides which rules a model's weights still need, so that none runs twice and the base's names are kept.
import {getOrInsert} from '../../core/collections.js';
import type {Expression} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {type TensorConversion, tensorsOf} from './convert.js';
import type {Family, Loading} from './family.js';
import {inNaturalOrder, namesOf} from './names.js';
import {type ConversionRule, Renamer} from './rules.js';

/** Whose names to write: the source's own, a base model's, or those of a model that was built from its config. */
export type Naming = {kind: 'source'} | {kind: 'base'; names: string[]} | {kind: 'default'};

export type SavingSource = {
	tensors: Expression[];
	/** Set for safetensors files and the like, and not for a state dict. It decides where the names cannot. */
	isFromFiles: boolean;
	isQuantised: boolean;
};

export type Saving = {
	/** The state dict, or the source's own tensors if they need no rule. */
	tensors: Expression[];
	hasMemoryNames: boolean;
	/** The memory name of one of `tensors`, unless a converter would take it. */
	memoryName: (name: string) => string | undefined;
	/** What made the state dict, if the source had other on-disk names than those that are wanted. */
	loaded: TensorConversion[];
	/** Takes those of `tensors` that are to be written. The result is in the order in which shards are filled. */
	save: (kept: Expression[]) => TensorConversion[];
	/** False if rules that were needed could not be run. */
	isExact: boolean;
	warnings: string[];
};

type Loadings = Map<string, Loading>;

const keptNamesHint = 'The source is a transformers model already, so its names are kept, though save_pretrained has '
	+ `others for a new model. ${mention('config')} with the path of its config.json gives those.`;

const quantisedWarning = 'The weights are quantised, and their scales cannot be split or joined with them, so the '
	+ 'names pass unchanged. The result is not promised to match what save_pretrained writes.';

export function planSaving(family: Family, source: SavingSource, naming: Naming): Saving {
	const {tensors} = source;
	const names = namesOf(tensors);
	const loadings = family.loadings(names);
	const defaultRules = family.rules.filter(rule => rule.isDefault);
	const hasOnDiskName = names.some(name =>
		loadings.get(name)!.rules.length > 0 && !family.has(name) && family.has(loadings.get(name)!.name));
	const isOnDisk = hasOnDiskName || (source.isFromFiles && !renamesAny(defaultRules, names));
	if (naming.kind === 'source') {
		return {...unchanged(tensors, loadings), warnings: isOnDisk ? [] : [keptNamesHint]};
	}

	// Like from_pretrained, it remembers the rules that a model's files needed, and reverses only those.
	const applied = isOnDisk ? rulesIn(loadings) : [];
	const wanted = naming.kind === 'base' ? rulesIn(family.loadings(naming.names)) : [...defaultRules, ...applied];
	const rules = family.rules.filter(rule => wanted.includes(rule));
	// A state dict of transformers 4 may mix the forms. Without a base, only its memory names have anything to do.
	const open = [...loadings.values()].filter(loading => naming.kind === 'base' || loading.rules.length === 0);
	const needed = rulesThatMatch(rules, isOnDisk ? namesOf(open) : names);
	const isFinished = needed.every(rule => applied.includes(rule))
		&& applied.every(rule => wanted.includes(rule))
		&& ![...loadings.values()].some(({changesPrefix}) => changesPrefix);
	if (isOnDisk && isFinished) {
		// Where no rule has touched them, the on-disk names are memory names too.
		return {...unchanged(tensors, loadings), hasMemoryNames: applied.length === 0};
	}

	if (source.isQuantised && [...needed, ...applied].some(rule => rule.load.ops)) {
		return {...unchanged(tensors, loadings), isExact: false, warnings: [quantisedWarning]};
	}

	// Transformers sorts the names only if it has rules to apply, or if the model came from files.
	const keepsOrder = naming.kind === 'default' && defaultRules.length === 0 && !isOnDisk;
	const loaded = isOnDisk ? family.load(tensors, loadings) : [];
	return {
		...withoutRules(isOnDisk ? tensorsOf(loaded) : tensors),
		loaded,
		save: kept => keepsOrder ? kept.map(tensor => asItIs(tensor)) : family.save(kept, rules),
		isExact: true,
	};
}

/** For a model that the table lacks. */
export function withoutRules(tensors: Expression[]): Saving {
	return {
		tensors,
		hasMemoryNames: true,
		memoryName: name => name,
		loaded: [],
		save: kept => inNaturalOrder(kept).map(tensor => asItIs(tensor)),
		isExact: false,
		warnings: [],
	};
}

/** The tensors keep their names, and fill shards as after from_pretrained: one projection's experts together. */
function unchanged(tensors: Expression[], loadings: Loadings): Saving {
	return {
		...withoutRules(tensors),
		hasMemoryNames: false,
		memoryName(name) {
			const loading = loadings.get(name);
			return loading?.converter ? undefined : loading?.name ?? name;
		},
		save(kept) {
			const storages = new Map<string, Expression>();
			const routed = inNaturalOrder(kept)
				.map(tensor => ({tensor, name: loadings.get(tensor.name)?.name ?? tensor.name}));
			return inNaturalOrder(routed).map(({tensor, name}) => {
				const converter = loadings.get(tensor.name)?.converter;
				const storage = converter && getOrInsert(storages, `${name} ${converter.pattern}`, () => tensor);
				return asItIs(tensor, storage);
			});
		},
		isExact: true,
	};
}

function asItIs(tensor: Expression, storage = tensor): TensorConversion {
	return {inputs: [tensor], outputs: [{tensor, storage}]};
}

function rulesIn(loadings: Loadings): ConversionRule[] {
	return [...new Set([...loadings.values()].flatMap(({rules}) => rules))];
}

function renamesAny(rules: ConversionRule[], names: string[]): boolean {
	const renamer = new Renamer(rules, 'save');
	return names.some(name => renamer.rename(renamer.findConverter(name)?.name ?? name).name !== name);
}

function rulesThatMatch(rules: ConversionRule[], memoryNames: string[]): ConversionRule[] {
	const renamer = new Renamer(rules, 'save');
	return [...new Set([...new Set(memoryNames)].flatMap(name => {
		const converter = renamer.findConverter(name);
		return converter ? [converter.rule, ...renamer.rename(converter.name).rules] : renamer.rename(name).rules;
	}))];
}
