// Which tensors each class of transformers needs, and how its config sizes them. `npm run table` generates the data.
import {tableReader} from '../transformers/table.js';
import layoutBlocks from './layouts-data.js';

/**
Arithmetic on settings in postfix notation, such as `num_attention_heads head_dim *`. A key is relative to the part's
section of config.json, or after `^` to its top. Alternatives are joined by `|`, and an empty formula is unknown.
*/
export type Formula = string;

/** A formula that must not be 0, or a setting's value and whether that is its default. A list allows any part of it. */
export type Condition = Formula | [key: string, value: unknown, isDefault: boolean];

/** Numbers are indexes of the layout's conditions. Where one is not known to hold, nothing is claimed. */
export type TensorFacts = {
	/** The class has the tensor if these hold. */
	if?: number[];
	/** Its formulas are right if these hold too. */
	sizedIf?: number[];
	/** Set if only some layers have it. A layer that has one tensor of a group has them all. */
	group?: number;
	/** The model loads correctly without it. */
	optional?: boolean;
	anyRank?: boolean;
};

/** The tensors of one model, but for those of the models nested in it. Names have `*` for numbers. */
export type Layout = {
	/** For each axis, the index of its formula. */
	tensors?: Record<string, Array<number | TensorFacts>>;
	/** For a list of layers: its length, and the conditions for that. */
	lists?: Record<string, [Formula, ...number[]]>;
	/** The conditions for all of it. */
	assumes?: number[];
	/** If these hold, its layers have no other tensors. */
	isWholeIf?: number[];
	/** Without `head_dim`, the heads divide `hidden_size` among them. */
	derivesHeadSize?: boolean;
	formulas?: Formula[];
	conditions?: Condition[];
};

type Sections = {
	class: {
		/** The model and those nested in it, parents first. Prefixes and sections end in a dot, unless empty. */
		parts: Array<[prefix: string, section: string, modelType: string, layout: string]>;
		/** Its `_keys_to_ignore_on_load_unexpected`. */
		ignored?: string[];
	};
	layout: Layout;
	/** By model type: the default of `eos_token_id`. */
	endToken: number[];
};

export const layoutEntry = tableReader<Sections>(layoutBlocks);
