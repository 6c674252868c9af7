// What every writer takes and gives. A writer takes any expressions, so it serves exports, averages and merges alike.
import type {AllowOptions} from '../../core/allow.js';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import type {Output} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {Config} from '../../formats/hf/config.js';
import type {SavedModel} from '../model.js';
import type {Library} from './libraries.js';

export type WriterOptions = AllowOptions & {
	destination: string;
	maxShardSize?: number;
	/** Set where the work is split over machines, each of which writes whole files. */
	inParts?: boolean;
	parts?: number;
	raw?: boolean;
	/** One of the writer's `quantisations`. */
	quantize?: string;
	/** Set if a dtype was asked for. The tensors come already cast. */
	dtype?: string;
	dryRun?: boolean;
};

export type WriteRequest = WriterOptions & {
	model: SavedModel;
	/** The first input. */
	source: OpenCheckpoint;
	library: Library;
	/** Set if the destination is itself the one file to write. Otherwise it is a directory. */
	fileName: string | undefined;
};

/** How to load a result: by `flags` on a trainer's command line, by a line of `python`, or by shell `commands`. */
export type LoadInstructions = {heading: string; flags?: string[]; python?: string; commands?: string[]; note?: string};

export type WrittenFiles = {
	outputs: Output[];
	/** How many tensors they hold, if that is not as many as the model has. */
	tensors?: number;
	/** The folder, with its slash, in which the weights lie. The config and the tokenizer go there too. */
	folder?: string;
	warnings?: string[];
	/** What to tell people about the result. */
	lines?: string[];
	instructions?: LoadInstructions;
};

export type Writer = {
	description: string;
	/**
	The names that the model's tensors must come with.
	- `source`: the checkpoint's own.
	- `state-dict`: the same, unless a config is given that turns Megatron's or torchtitan's into transformers'.
	- `transformers`: those that save_pretrained gives a new model.
	- `base`: those of save_pretrained, in the form that the base model has, if there is one.
	*/
	names: 'source' | 'state-dict' | 'transformers' | 'base';
	/** A destination that matches is written as one file. */
	filePattern?: RegExp;
	/** Set if it always writes one file, which holds the config and the tokenizer too. */
	isSelfContained?: boolean;
	/** The values of the option `quantize` that this format has. */
	quantisations?: readonly string[];
	/** Set if the format cannot hold another's quantised weights, so that its inputs are always decoded. */
	needsFloats?: boolean;
	/** Writers are imported on first use, which keeps start-up short. */
	load: () => Promise<{default: (request: WriteRequest) => WrittenFiles}>;
};

export function requireConfig({config}: SavedModel, format: string): Config {
	if (!config) {
		const message = `${mention('to', format)} needs the model's config.json. Give it with ${mention('config')}.`;
		throw new UserError('config-needed', message);
	}

	return config;
}
