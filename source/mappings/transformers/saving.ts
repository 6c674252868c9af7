// Decides which rules a model's weights still need, so that none runs twice and the base's names are kept.
import type {Expression} from '../../checkpoint/expression.js';
import type {Conversion} from './convert.js';
import type {Family, Loading} from './family.js';
import {inNaturalOrder} from './names.js';
import {type Rule, Renamer} from './rules.js';

/** Whose names to write: the source's own, a base model's, or those of a model that was built from its config. */
export type Naming = {kind: 'source'} | {kind: 'base'; names: string[]} | {kind: 'default'};

export type SavingSource = {
	tensors: Expression[];
	/** Set for safetensors files and the like, which a state dict is not. It decides where the names cannot. */
	isFromFiles: boolean;
	isQuantised: boolean;
};

export type Saving = {
	/** The state dict, or the source's own tensors if they need no rule. */
	tensors: Expression[];
	/** The memory name of one of `tensors`, unless it is only a part of a tensor of the state dict. */
	memoryName: (name: string) => string | undefined;
	/** Takes those of `tensors` that are to be written. The result is in the order in which shards are filled. */
	save: (kept: Expression[]) => Conversion[];
	/** False if rules that were needed could not be run. */
	isExact: boolean;
	warnings: string[];
};

export function planSaving(family: Family, source: SavingSource, naming: Naming): Saving {
	const names = source.tensors.map(({name}) => name);
	const loadings = family.loadings(names);
	const defaultRules = family.rules.filter(rule => rule.isDefault);
	const hasDiskNames = [...loadings].some(([name, loading]) =>
		loading.rules.length > 0 && !family.has(name) && family.has(loading.name));
	const isOnDisk = hasDiskNames || (source.isFromFiles && !renamesAny(defaultRules, names));

	if (naming.kind === 'source') {
		const hint = 'The source is a transformers model already, so its names are kept, though save_pretrained has '
			+ 'others for a new model. --config with the path of its config.json gives those.';
		return unchanged(loadings, source.tensors, isOnDisk ? [] : [hint]);
	}

	const applied = new Set(isOnDisk ? rulesIn(loadings) : []);
	const chosen = new Set(naming.kind === 'base' ? rulesIn(family.loadings(naming.names)) : [...defaultRules, ...applied]);
	const rules = family.rules.filter(rule => chosen.has(rule));
	// A state dict of transformers 4 may mix the forms. Without a base, only its memory names have anything left to do.
	const open = [...loadings.values()].filter(loading => naming.kind === 'base' || loading.rules.length === 0);
	const needed = rulesThatMatch(rules, isOnDisk ? open.map(({name}) => name) : names);
	const isFinished = needed.every(rule => applied.has(rule))
		&& [...applied].every(rule => chosen.has(rule))
		&& ![...loadings.values()].some(({changesPrefix}) => changesPrefix);
	if (isOnDisk && isFinished) {
		return unchanged(loadings, source.tensors, []);
	}

	if (source.isQuantised && [...needed, ...applied].some(rule => rule.load.ops)) {
		const warning = 'The weights are quantised, and their scales cannot be split or joined with them, so the names '
			+ 'pass unchanged. The result is not promised to match what save_pretrained writes.';
		return {...unchanged(loadings, source.tensors, [warning]), isExact: false};
	}

	// save_pretrained sorts the names only if it has rules to apply, or if the model came from files.
	const keepsOrder = naming.kind === 'default' && defaultRules.length === 0 && !isOnDisk;
	return {
		tensors: isOnDisk ? family.toMemory(source.tensors, loadings) : source.tensors,
		memoryName: name => name,
		save: kept => keepsOrder ? kept.map(tensor => asItIs(tensor)) : family.toDisk(kept, rules),
		isExact: true,
		warnings: [],
	};
}

/** For a model that the table lacks. */
export function withoutRules(tensors: Expression[]): Saving {
	return {
		tensors,
		memoryName: name => name,
		save: kept => inNaturalOrder(kept).map(tensor => asItIs(tensor)),
		isExact: false,
		warnings: [],
	};
}

const asItIs = (tensor: Expression, storage = tensor): Conversion => ({inputs: [tensor], outputs: [{tensor, storage}]});

const rulesIn = (loadings: Map<string, Loading>): Rule[] => [...new Set([...loadings.values()].flatMap(({rules}) => rules))];

function renamesAny(rules: Rule[], names: string[]): boolean {
	const renamer = new Renamer(rules, 'save');
	return names.some(name => renamer.rename(renamer.findConverter(name)?.name ?? name).name !== name);
}

function rulesThatMatch(rules: Rule[], memoryNames: string[]): Rule[] {
	const renamer = new Renamer(rules, 'save');
	return [...new Set([...new Set(memoryNames)].flatMap(name => {
		const converter = renamer.findConverter(name);
		return converter ? [converter.rule, ...renamer.rename(converter.name).rules] : renamer.rename(name).rules;
	}))];
}

/** The tensors keep their names, and fill shards as they would after from_pretrained: one projection's experts together. */
function unchanged(loadings: Map<string, Loading>, tensors: Expression[], warnings: string[]): Saving {
	return {
		tensors,
		memoryName(name) {
			const loading = loadings.get(name);
			return loading?.converter ? undefined : loading?.name;
		},
		save(kept) {
			const storages = new Map<string, Expression>();
			const loaded = inNaturalOrder(kept).map(tensor => ({tensor, ...loadings.get(tensor.name)!}));
			return inNaturalOrder(loaded).map(({tensor, name, converter}) => {
				const key = converter ? `${name} ${converter.pattern}` : tensor.name;
				storages.set(key, storages.get(key) ?? tensor);
				return asItIs(tensor, storages.get(key));
			});
		},
		isExact: true,
		warnings,
	};
}
