import type {Expression} from '../core/expression.js';
import type {OpenCheckpoint} from '../formats/format.js';
import type {Config} from '../formats/hf/config.js';

/** A file that goes beside the weights. It is copied from `path`, or written from `text`. */
export type ModelFile = {name: string; path: string; role?: string} | {name: string; text: string};

/** One input of an export, an average or a diff, as each mapping hands it to the next. */
export type Model = {
	tensors: Expression[];
	config: Config | undefined;
	/** The tokenizer and the like. config.json is not among them, since it is written from `config`. */
	files: ModelFile[];
	warnings: string[];
	/** Keys to add to the JSON result. */
	details: Record<string, unknown>;
	/** The base model that an adapter was merged into. Its names are written, and it is guarded like any input. */
	base?: OpenCheckpoint;
};

/** For each pair, whether the two tensors have the same bytes. */
export type EqualityTest = (pairs: Array<[Expression, Expression]>) => Promise<boolean[]>;

export function withWarnings<Kind extends {warnings: string[]}>(model: Kind, warnings: string[]): Kind {
	return {...model, warnings: [...model.warnings, ...warnings]};
}
