import {getOrInsert} from '../../core/collections.js';
import type {FloatDtype} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {type TensorConversion, type Route, convertTensors, tensorsOf} from './convert.js';
import {inNaturalOrder, namesOf, sampleOf, templateOf} from './names.js';
import {type Submodel, type ConfigSection, numberSetting, submodelsOf} from './parts.js';
import {type ConversionRule, Renamer, rulesOf} from './rules.js';
import {type Tie, findTies} from './ties.js';

/** Where from_pretrained would put a tensor of a file, and the rules that take it there. */
export type Loading = Route & {
	rules: ConversionRule[];
	/** Set where it also adds or removes the `base_model_prefix`, which save_pretrained does not undo. */
	changesPrefix?: boolean;
};

/**
A class of transformers, with the config that fills it in.

Its state dict has "memory names". save_pretrained writes "on-disk names", which many families keep from older code.
*/
export class Family {
	readonly className: string;
	readonly parts: Submodel[];
	readonly rules: ConversionRule[];
	private readonly templates: Set<string>;
	private readonly bufferTemplates: Set<string>;

	constructor(className: string, settings: ConfigSection) {
		this.className = className;
		this.parts = submodelsOf(className, settings);
		this.rules = rulesOf(this.parts);
		this.templates = this.templatesOf('tensors');
		this.bufferTemplates = this.templatesOf('buffers');
	}

	/** Whether the table knows the tensors of every part. */
	get isComplete(): boolean {
		return this.parts.every(({entry}) => !entry.unbuilt);
	}

	/** How many kinds of tensor the model has. */
	get size(): number {
		return this.templates.size;
	}

	/** The part that `get_text_config()` describes. */
	get languageModel(): Submodel {
		const isText = (part: Submodel): boolean => /^(?:text_config|decoder)$/.test(part.settingsPath.at(-1) ?? '');
		return this.parts.find(part => isText(part)) ?? this.parts[0]!;
	}

	/** Whether the state dict has such a name. It may have others too, if the config adds modules. */
	has(name: string): boolean {
		return this.templates.has(templateOf(name));
	}

	isBuffer(name: string): boolean {
		return this.bufferTemplates.has(templateOf(name));
	}

	isUnsaved(name: string): boolean {
		return this.parts[0]!.entry.unsaved?.includes(name) ?? false;
	}

	/** A test of whether from_pretrained keeps a tensor in float32 when it is asked for `dtype`. */
	float32Test(dtype: FloatDtype): (memoryName: string) => boolean {
		const patterns = this.parts.flatMap(({entry: {float32 = [], float32UnderFloat16 = []}}) =>
			dtype === 'F16' ? [...float32, ...float32UnderFloat16] : float32);
		const expressions = [...new Set(patterns)].map(pattern => new RegExp(pattern.replaceAll('*', '.*')));
		return name => expressions.some(expression => expression.test(name));
	}

	/** The ties among these memory names that the config puts in force. */
	tiedPairs(names: string[]): Tie[] {
		return findTies(this.parts, names);
	}

	/** What from_pretrained would make of each name. A memory name stays as it is. */
	loadings(names: string[]): Map<string, Loading> {
		const renamer = new Renamer(this.rules, 'load');
		const loadings = new Map<string, Loading>();
		// All the experts of a layer go the same way, so they share one loading.
		const shared = new Map<string, Loading>();
		for (const {name} of inNaturalOrder(names.map(name => ({name})))) {
			const loading = this.loadingOf(name, renamer);
			const {converter, rules, changesPrefix} = loading;
			const ruleNumbers = rules.map(rule => this.rules.indexOf(rule));
			const way = converter && [loading.name, converter.pattern, changesPrefix, ...ruleNumbers];
			loadings.set(name, way ? getOrInsert(shared, way.join(' '), () => loading) : loading);
		}

		return loadings;
	}

	/** How many kinds of tensor among these names, of either form, the model has a place for. */
	countLoadable(names: string[]): number {
		return [...this.loadings(sampleOf(names)).values()].filter(({name}) => this.has(name)).length;
	}

	/** What from_pretrained would make of a model's files. */
	load(tensors: Expression[], loadings = this.loadings(namesOf(tensors))): TensorConversion[] {
		return convertTensors(tensors, {
			direction: 'load',
			route: name => loadings.get(name)!,
			rename: name => name,
			setting: (name, section) => this.setting(name, section),
		});
	}

	/** The state dict that `load` gives. */
	toMemory(tensors: Expression[], loadings?: Map<string, Loading>): Expression[] {
		return tensorsOf(this.load(tensors, loadings));
	}

	/** What save_pretrained would make of a state dict, reversing only `rules`. */
	save(tensors: Expression[], rules: ConversionRule[]): TensorConversion[] {
		const renamer = new Renamer(rules, 'save');
		return convertTensors(tensors, {
			direction: 'save',
			route(name) {
				const converter = renamer.findConverter(name);
				return converter ? {name: converter.name, converter} : renamer.rename(name);
			},
			rename: name => renamer.rename(name).name,
			setting: (name, section) => this.setting(name, section),
		});
	}

	private templatesOf(kind: 'tensors' | 'buffers'): Set<string> {
		const names = this.parts.flatMap(({entry, prefix}) => (entry[kind] ?? []).map(name => prefix + name));
		return new Set(names.map(name => templateOf(name)));
	}

	private loadingOf(original: string, renamer: Renamer): Loading {
		const renamed = renamer.rename(original);
		const converter = renamer.findConverter(renamed.name);
		const converted = converter?.name ?? renamed.name;
		const name = this.has(converted) ? converted : this.withOtherPrefix(converted);
		if (!this.has(name) && this.has(original)) {
			return {name: original, rules: []};
		}

		const rules = converter ? [...renamed.rules, converter.rule] : renamed.rules;
		return {name, converter, rules, changesPrefix: name !== converted};
	}

	// A bare model's files load into one with a head, and the other way round.
	private withOtherPrefix(name: string): string {
		const prefix = `${this.parts[0]!.entry.prefix ?? ''}.`;
		const bare = name.startsWith(prefix) ? name.slice(prefix.length) : name;
		return [bare, prefix + name].find(other => this.has(other)) ?? name;
	}

	private setting(name: string, section: string | undefined): number {
		const isInSection = (part: Submodel): boolean => section !== undefined && part.settingsPath.at(-1) === section;
		const value = numberSetting(this.parts.find(part => isInSection(part)) ?? this.languageModel, name);
		if (value === undefined) {
			const key = section === undefined ? name : `${section}.${name}`;
			const message = `config.json lacks ${key}, which the layout of ${this.className} depends on.`;
			throw new UserError('config-mismatch', message, {key});
		}

		return value;
	}
}
