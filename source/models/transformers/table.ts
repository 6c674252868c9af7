// What transformers does to a state dict as it saves and loads one. `npm run table` generates the data.
import {getOrInsert} from '../../core/collections.js';
import tableBlocks from './table-data.js';

/** One of transformers' ConversionOps, with its attributes under their Python names. */
export type ConverterOperation = {
	op: string;
	dim?: number;
	dim0?: number;
	dim1?: number;
	check_dims?: boolean;
	inverse?: boolean;
	num_shards_attribute?: string;
	subconfig_key?: string;
	permute_layer_names?: string[];
	stack_dim?: number;
	concat_dim?: number;
};

/** A rule in one direction. Without `ops` it only renames. */
export type Transform = {
	/** The index of each entry of `from`, and its regular expression, in the order in which they are tried. */
	match: Array<[number, string]>;
	from: string[];
	to: string[];
	ops?: ConverterOperation[];
	/** Added to the layer number that the pattern captures. */
	offset?: number;
};

/** `kind` is the name of transformers' class, such as WeightRenaming or WeightConverter. */
export type RuleEntry = {kind: string; load: Transform; save: Transform};

/** A model that is held inside another, such as a vision tower. */
export type Nesting = {
	path: string;
	class: string;
	/** The key of its settings in the parent's config. Without one, it shares the parent's. */
	config?: string;
	/** Its model type, where that is not its class's. */
	type?: string;
	/** Set where the model type in its settings chooses the class. `class` is then only the default. */
	auto?: string;
};

/** Names are relative to the class. `tensors` and `buffers` hold templates; see `templateOf`. */
export type ClassEntry = {
	type?: string;
	/** Its `base_model_prefix`. */
	prefix?: string;
	nested?: Nesting[];
	/** The entries of its state dict, but for those of nested models. */
	tensors?: string[];
	buffers?: string[];
	/** Its `_tied_weights_keys`: patterns of the copies, and of what they are copies of. */
	ties?: Record<string, string>;
	tiedByDefault?: boolean;
	/** It ties even where config.json says not to. */
	tiedAlways?: boolean;
	/** Where config.json does not say, its `text_config` does. */
	tiedByTextConfig?: boolean;
	/** Its `_keys_to_ignore_on_save`. */
	unsaved?: string[];
	/** Its `_keep_in_fp32_modules_strict`. */
	float32?: string[];
	/** Its `_keep_in_fp32_modules`. */
	float32UnderFloat16?: string[];
	/** The generator could not build it, so its tensors and nested models are unknown. */
	unbuilt?: boolean;
};

type Sections = {
	version: string;
	/** By class name or model type, in the order of loading. */
	rules: RuleEntry[];
	class: ClassEntry;
	/** The classes of a model type. */
	type: string[];
	/** For a kind of AutoModel, the class of each model type. */
	auto: Record<string, string>;
	/** By model type: the config's `attribute_map`, and a few of its defaults. */
	settings: {aliases?: Record<string, string>; defaults?: Record<string, number>};
};

/** Lines of a table, each a label and its JSON. The bundle sorts a table into many blocks, and compresses each. */
type Block = {firstLabel: string; text: () => string};

/** Parses one line of a table at a time. Parsing them all would take more memory than a small export does. */
export function tableReader<Table>(blocks: Block[]) {
	const parsed = new Map<string, unknown>();
	return <Name extends keyof Table & string>(section: Name, key: string): Table[Name] | undefined => {
		const label = `\n${section} ${key} `;
		return getOrInsert(parsed, label, () => {
			const text = blocks.findLast(({firstLabel}) => firstLabel <= label)?.text() ?? '';
			const start = /\s/.test(key) ? -1 : text.indexOf(label);
			const end = text.indexOf('\n', start + 1);
			return start === -1 ? null : JSON.parse(text.slice(start + label.length, end)) as unknown;
		}) as Table[Name] | null ?? undefined;
	};
}

export const tableEntry = tableReader<Sections>(tableBlocks);

/** Whether a word is in the name of any class, tensor or rule. */
export const isInTable = (word: string): boolean => tableBlocks.some(({text}) => text().includes(word));

export const tableVersion = tableEntry('version', 'transformers')!;
