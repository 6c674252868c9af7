import type {FloatDtype} from '../../checkpoint/dtypes.js';
import {UserError} from '../../checkpoint/errors.js';
import type {Expression} from '../../checkpoint/expression.js';
import {type Conversion, type Route, convert, tensorsOf} from './convert.js';
import {inNaturalOrder, sampleOf, templateOf} from './names.js';
import {type Part, type Settings, isTied, numberSetting, partsOf} from './parts.js';
import {type Rule, Renamer, rulesOf} from './rules.js';

/** Where from_pretrained would put a tensor of a file, and the rules that take it there. */
export type Loading = Route & {
	rules: Rule[];
	/** Set where it also adds or removes the `base_model_prefix`, which save_pretrained does not undo. */
	changesPrefix?: boolean;
};

/** A tensor that the config ties to another, and so is not saved. */
export type Tie = {copy: string; original: string};

/**
A class of transformers, with the config that fills it in.
Its state dict has "memory names". save_pretrained writes "disk names", which many families keep from older releases.
*/
export class Family {
	readonly className: string;
	readonly parts: Part[];
	readonly rules: Rule[];
	private readonly templates: Set<string>;
	private readonly bufferTemplates: Set<string>;

	constructor(className: string, settings: Settings) {
		this.className = className;
		this.parts = partsOf(className, settings);
		this.rules = rulesOf(this.parts);
		this.templates = this.templatesOf('tensors');
		this.bufferTemplates = this.templatesOf('buffers');
	}

	/** Whether the table knows the tensors of every part. */
	get isComplete(): boolean {
		return this.parts.every(({entry}) => !entry.unbuilt);
	}

	/** The part that `get_text_config()` describes. */
	get languageModel(): Part {
		return this.parts.find(({settingsPath}) => /^(?:text_config|decoder)$/.test(settingsPath.at(-1) ?? '')) ?? this.parts[0]!;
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
	float32Test(dtype: FloatDtype): (name: string) => boolean {
		const patterns = this.parts.flatMap(({entry}) => dtype === 'F16'
			? [...entry.float32 ?? [], ...entry.float32UnderFloat16 ?? []]
			: entry.float32 ?? []);
		const expressions = [...new Set(patterns)].map(pattern => new RegExp(pattern.replaceAll('*', '.*')));
		return name => expressions.some(expression => expression.test(name));
	}

	/** The ties among these memory names that the config puts in force. */
	tiedPairs(names: string[]): Tie[] {
		const sorted = names.toSorted();
		return this.parts.filter(part => isTied(part)).flatMap(({entry, prefix}) => {
			const matching = (pattern: string): string[] => {
				const expression = new RegExp(`^${pattern}`);
				return sorted.filter(name => name.startsWith(prefix) && expression.test(name.slice(prefix.length)));
			};

			return Object.entries(entry.ties ?? {}).flatMap(([copyPattern, originalPattern]) => {
				const [copies, originals] = [matching(copyPattern), matching(originalPattern)];
				const canPair = copies.length % originals.length === 0;
				const ties = canPair ? copies.map((copy, index) => ({copy, original: originals[index % originals.length]!})) : [];
				return ties.filter(({copy, original}) => copy !== original);
			});
		});
	}

	/** The heads that these memory names lack, though they have the embedding and the config does not tie the two. */
	absentCopies(names: string[]): string[] {
		const present = new Set(names);
		const root = this.parts[0]!;
		return (isTied(root) ? [] : Object.entries(root.entry.ties ?? {}))
			.filter(([copy, original]) => this.has(copy) && copy.endsWith('head.weight') && present.has(original) && !present.has(copy))
			.map(([copy]) => copy);
	}

	/** For each tied tensor that is present only as a copy, the copy's name and the name that it lacks. */
	absentOriginals(names: string[]): Map<string, string> {
		const present = new Set(names);
		const ties = this.parts.filter(part => isTied(part)).flatMap(({entry, prefix}) =>
			Object.entries(entry.ties ?? {}).map(([copy, original]) => ({copy: prefix + copy, original: prefix + original})));
		const copies = new Set(ties.map(({copy}) => copy));
		const lone = ties.filter(({copy, original}) =>
			present.has(copy) && !present.has(original) && !copies.has(original) && this.has(original));
		// Only one of several copies takes the name.
		const byOriginal = new Map(lone.map(({copy, original}) => [original, copy]));
		return new Map([...byOriginal].map(([original, copy]) => [copy, original]));
	}

	/** What from_pretrained would make of each name. A memory name stays as it is. */
	loadings(names: string[]): Map<string, Loading> {
		const renamer = new Renamer(this.rules, 'load');
		const ordered = inNaturalOrder(names.map(name => ({name})));
		return new Map(ordered.map(({name}) => [name, this.loadingOf(name, renamer)]));
	}

	/** The memory name of one disk name. For a converter's input, it is that of the first output. */
	memoryName(name: string): string {
		return this.loadings([name]).get(name)!.name;
	}

	/** How many kinds of tensor among these names, of either form, the model has a place for. */
	countLoadable(names: string[]): number {
		return [...this.loadings(sampleOf(names)).values()].filter(({name}) => this.has(name)).length;
	}

	/** How many kinds of tensor the model has. */
	get size(): number {
		return this.templates.size;
	}

	/** The state dict that from_pretrained would make of a model's files. */
	toMemory(tensors: Expression[], loadings = this.loadings(tensors.map(({name}) => name))): Expression[] {
		return tensorsOf(convert(tensors, {
			direction: 'load',
			route: name => loadings.get(name)!,
			rename: name => name,
			setting: (name, section) => this.setting(name, section),
		}));
	}

	/** What save_pretrained would make of a state dict, reversing only `rules`. */
	toDisk(tensors: Expression[], rules: Rule[]): Conversion[] {
		const renamer = new Renamer(rules, 'save');
		return convert(tensors, {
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
		return new Set(this.parts.flatMap(({entry, prefix}) => (entry[kind] ?? []).map(name => templateOf(prefix + name))));
	}

	private loadingOf(original: string, renamer: Renamer): Loading {
		const renamed = renamer.rename(original);
		const converter = renamer.findConverter(renamed.name);
		const converted = converter?.name ?? renamed.name;
		const name = this.withBasePrefix(converted);
		if (this.has(original) && !this.has(name)) {
			return {name: original, rules: []};
		}

		const rules = converter ? [...renamed.rules, converter.rule] : renamed.rules;
		return {name, converter, rules, changesPrefix: name !== converted};
	}

	// A bare model's files load into one with a head, and the other way round.
	private withBasePrefix(name: string): string {
		const prefix = `${this.parts[0]!.entry.prefix ?? ''}.`;
		const other = name.startsWith(prefix) && this.has(name.slice(prefix.length)) ? name.slice(prefix.length) : prefix + name;
		return !this.has(name) && this.has(other) ? other : name;
	}

	private setting(name: string, section: string | undefined): number {
		const inSection = this.parts.find(({settingsPath}) => section !== undefined && settingsPath.at(-1) === section);
		const value = numberSetting(inSection ?? this.languageModel, name);
		if (value === undefined) {
			const key = section === undefined ? name : `${section}.${name}`;
			throw new UserError('config-mismatch', `config.json lacks ${key}, which the layout of ${this.className} depends on.`, {key});
		}

		return value;
	}
}
