// A transformers model is a tree of models, such as a LLaVA that holds a vision tower and a language model.
import {asRecord} from '../../formats/codecs/json.js';
import {type ClassEntry, type Nesting, tableEntry} from './table.js';

export type ConfigSection = Record<string, unknown>;

/** The root model, or one that is nested in it. */
export type Submodel = {
	className: string;
	entry: ClassEntry;
	modelType: string;
	/** What the names of its tensors begin with, such as `model.language_model.`. */
	prefix: string;
	/** Its own section of config.json, and the keys that lead there. */
	settings: ConfigSection;
	settingsPath: string[];
};

/** A model and all that are nested in it, parents first. */
export function submodelsOf(className: string, settings: ConfigSection): Submodel[] {
	const entry = tableEntry('class', className)!;
	return withNested({className, entry, modelType: entry.type ?? '', prefix: '', settings, settingsPath: []});
}

function withNested(part: Submodel): Submodel[] {
	return [part, ...(part.entry.nested ?? []).flatMap(nesting => withNested(nestedPart(part, nesting)))];
}

function nestedPart(parent: Submodel, nesting: Nesting): Submodel {
	const key = nesting.config;
	const settings = key === undefined ? parent.settings : asRecord(parent.settings[key]);
	const className = chosenClass(nesting, settings);
	const entry = tableEntry('class', className) ?? {unbuilt: true};
	return {
		className,
		entry,
		modelType: nesting.type ?? entry.type ?? '',
		prefix: `${parent.prefix}${nesting.path}.`,
		settings,
		settingsPath: key === undefined ? parent.settingsPath : [...parent.settingsPath, key],
	};
}

function chosenClass({auto, class: byDefault}: Nesting, {model_type: modelType}: ConfigSection): string {
	if (auto === undefined || typeof modelType !== 'string') {
		return byDefault;
	}

	const classes = tableEntry('auto', auto)!;
	return Object.hasOwn(classes, modelType) ? classes[modelType]! : '';
}

/** The key under which config.json has a setting, since families have their own names: GPT-2 says `n_layer`. */
export function keyOfSetting({settings, modelType}: Submodel, name: string): string | undefined {
	const aliases = tableEntry('settings', modelType)?.aliases ?? {};
	const ownName = aliases[name] ?? name;
	const synonyms = Object.keys(aliases).filter(alias => aliases[alias] === ownName);
	return [ownName, ...synonyms].find(key => typeof settings[key] === 'number');
}

/** A number from config.json, or the family's default where the table has one. */
export function numberSetting(part: Submodel, name: string): number | undefined {
	const key = keyOfSetting(part, name);
	return key === undefined ? tableEntry('settings', part.modelType)?.defaults?.[name] : part.settings[key] as number;
}
