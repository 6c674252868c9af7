import type {Expression} from '../core/expression.js';
import type {OpenCheckpoint} from '../formats/format.js';
import type {Config} from '../formats/hf/config.js';
import type {AdapterSummary, MergeSummary} from './lora/describe.js';
import type {MappingReport} from './mapping/report.js';
import type {PretrainingFramework} from './pretraining/recognise.js';
import {type Family} from './transformers/family.js';

/** A file that goes beside the weights. It is copied from `path`, or written from `text`. */
export type AccompanyingFile = {name: string; text: string; role?: string} | {
	name: string;
	path: string;
	role?: string;
	/** Set for a file with no role that is a link to somewhere else. It may be private, so it is not written. */
	isForeign?: boolean;
};

/** What was done to a model on its way, as keys of the JSON result. */
export type ModelDetails = {
	converted_from?: PretrainingFramework;
	lora?: AdapterSummary & Partial<MergeSummary>;
	/** The float tensors that a cast left in their own dtype. */
	uncast?: string[];
	/** The weights that were decoded. */
	dequantised?: {scheme: string; weights: number; dtype: string};
	/** The scheme of a base whose quantised weights a merge left as they were. */
	still_quantised?: string;
	/** `unquantised` are the modules that the config tells loaders to leave alone. */
	quantised?: {scheme: string; weights: number; unquantised: string[]};
	/** What was put right so that the result is the model that was trained, in sentences. */
	repairs?: string[];
};

/** A quantised base as it is stored. `decoded` are its tensors as a plain model has them. */
export type QuantisedBase = {
	tensors: Expression[];
	decoded: Expression[];
	config: Config | undefined;
	files: AccompanyingFile[];
};

/** One input of an export, an average or a diff, as each mapping hands it to the next. */
export type Model = {
	tensors: Expression[];
	config: Config | undefined;
	/** The tokenizer and the like. config.json is not among them, since it is written from `config`. */
	files: AccompanyingFile[];
	warnings: string[];
	details: ModelDetails;
	/** Entries for the header of the weights' file, in place of the input's. */
	metadata?: Record<string, string>;
	/** The base model that an adapter was merged into. Its names are written, and it is guarded like any input. */
	base?: OpenCheckpoint;
	/** Set if that base was decoded only so that the adapter could be merged. */
	quantisedBase?: QuantisedBase;
};

/** A model under the names with which it is written. */
export type SavedModel = Model & {
	/** The names in the order in which shards are filled. Those of one inner list stay in one shard. */
	shardGroups: string[][];
	parameters: number;
	family?: Family;
	report?: MappingReport;
};

/** For each pair, whether the two tensors have the same bytes. */
export type EqualityTest = (pairs: Array<[Expression, Expression]>) => Promise<boolean[]>;

export function withWarnings<Kind extends {warnings: string[]}>(model: Kind, warnings: string[]): Kind {
	return {...model, warnings: [...model.warnings, ...warnings]};
}

export function withRepairs<Kind extends Model>(model: Kind, repairs: string[]): Kind {
	return {...model, details: {...model.details, repairs: [...model.details.repairs ?? [], ...repairs]}};
}
