// A directory may hold several models, and several sets of weights for one model. This picks the one to read.
import {incomplete, unlessDamaged} from '../../core/errors.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {listSome} from '../../core/text.js';
import type {OpenOptions} from '../format.js';
import {staysInside} from '../reading/names.js';
import {mention} from '../../core/mentions.js';
import {configIn, configName, weightsFileKey} from './config.js';
import {
	groupRankFiles, indexName, indexOfShard, listWeightSets, loneEntry, rankInName, shardName, standardEntry,
	withoutRank,
} from './files.js';
import {shardsListedIn} from './read-index.js';

/** Each file is a single weights file or an index, relative to the directory. */
export type WeightsChoice = {
	entry: string;
	/** Other models that the trainer loads when it resumes, such as an EMA copy. */
	otherModels: string[];
	/** Other sets of weights, which nothing loads unless it is asked to. */
	unused: string[];
	/** What remains of `key`, for choosing within the file. */
	key?: string;
	warnings: string[];
};

/** What `accelerator.save_state` calls its second and later models. */
const numberedModel = /^(?:pytorch_)?model_\d+\.(?:safetensors|bin)$/;

export function chooseWeights(directory: string, names: string[], options: OpenOptions): WeightsChoice {
	const {key, part} = options;
	const models = options.entry === undefined ? listModels(directory, names) : [options.entry];
	if (models.length === 0) {
		throw incomplete(path.join(directory, 'model.safetensors'), 'is missing, and no other file holds the weights.');
	}

	const sets = listWeightSets(names);
	const unusedSets = sets.filter(set => !models.includes(set.entry));
	const entries = [...models, ...unusedSets.map(set => set.entry)];
	const byKey = key === undefined
		? undefined
		: entries.find(entry => labelOf(entry) === key) ?? sets.find(set => set.variant === key)?.entry;
	const byPart = part !== undefined && shardName.test(part) ? indexOfShard(part) : part;
	const requested = byKey ?? entries.find(entry => entry === byPart);
	const entry = requested ?? models[0]!;

	// The Trainer's FSDP copy holds the same weights as the model, so there is no choice to tell of.
	// Nor is there with an index that lists only the one file, as llm-compressor writes.
	const isOwnIndex = (each: string): boolean =>
		each === `${entry}.index.json` && String(shardsListedIn(path.join(directory, each))) === entry;
	const distinct = entries
		.filter(each => each !== entry && !each.startsWith('pytorch_model_fsdp') && !isOwnIndex(each));
	const others = listSome(distinct.map(each => labelOf(each)));
	const warning = `Took the weights in ${labelOf(entry)}. `
		+ `The directory also has ${others}, which ${mention('key')} picks.`;
	return {
		entry,
		otherModels: models.filter(each => each !== entry),
		unused: unusedSets.map(set => set.entry).filter(each => each !== entry),
		key: byKey === undefined ? key : undefined,
		warnings: requested === undefined && distinct.length > 0 ? [warning] : [],
	};
}

/** A model in a subfolder is known by that folder, and any other by its file. */
const labelOf = (entry: string): string => entry.split('/')[0]!;

/** The entry of each model in a directory, the main one first. */
function listModels(directory: string, names: string[]): string[] {
	const main = entryNamedByConfig(directory, names) ?? standardEntry(names);
	if (main !== undefined) {
		return [main, ...names.filter(name => numberedModel.test(name))];
	}

	const inSubfolders = modelSubfolders(directory, names).map(folder => {
		const entry = standardEntry(listDirectory(path.join(directory, folder)));
		// A folder with only its config is half written. Reading this entry reports that the weights are missing.
		return `${folder}/${entry ?? 'diffusion_pytorch_model.safetensors'}`;
	});
	const lone = loneEntry(names);
	return inSubfolders.length === 0 && lone !== undefined ? [lone] : inSubfolders;
}

const weightsFile = /\.safetensors$|model.*\.bin$/;

function entryNamedByConfig(directory: string, names: string[]): string | undefined {
	const isAmbiguous = names.filter(name => weightsFile.test(name) || indexName.test(name)).length > 1;
	const named = isAmbiguous ? configIn(directory)?.values[weightsFileKey] : undefined;
	return typeof named === 'string' && staysInside(named) && names.includes(named) ? named : undefined;
}

const accelerateFile = /^(?:random_states_\d+\.pkl|optimizer\.bin|scheduler\.bin)$/;
const numberedFolder = /(?<![a-z])(?:step|micro|iter|checkpoint)[-_=]?\d/i;
const denoisers = new Set(['transformer', 'unet', 'controlnet']);

/**
The subfolders that hold the models of a diffusers pipeline, or of a save that accelerate made with diffusers' hooks.
The denoising model comes first, and EMA copies last.
*/
export function modelSubfolders(directory: string, names: string[]): string[] {
	const isSave = names.some(name => accelerateFile.test(name)) || /^checkpoint-\d+$/.test(path.basename(directory));
	if (!isSave && !names.includes('model_index.json')) {
		return [];
	}

	const isModel = (name: string): boolean => {
		const folder = path.join(directory, name);
		const inner = !numberedFolder.test(name) && isDirectory(folder) ? listDirectory(folder) : [];
		return standardEntry(inner) !== undefined || (inner.includes(configName) && isDiffusersModel(folder));
	};

	const rank = (name: string): number => denoisers.has(name) ? -1 : Number(/(?:^|_)ema(?:_|$)/.test(name));
	return names.filter(name => isModel(name)).toSorted((a, b) => rank(a) - rank(b));
}

const isDiffusersModel = (folder: string): boolean => configIn(folder)?.values['_class_name'] !== undefined;

const usualName = /(?:^|_)(?:model|weights|ckpt|checkpoint)\./;

/** The files of the one set of weights that transformers would load from a model directory. */
export function weightFilesIn(directory: string, names: string[], isNamedAsSave: boolean): string[] {
	const entry = unlessDamaged(() => chooseWeights(directory, names, {}).entry);
	if (entry === undefined) {
		return [];
	}

	// Any directory may hold one .pt file, such as results_step_5/predictions.pt.
	if (entry === loneEntry(names) && !usualName.test(withoutRank(entry)) && !isNamedAsSave) {
		return [];
	}

	if (rankInName.test(entry)) {
		return [entry, ...groupRankFiles(names).get(entry) ?? []];
	}

	const shards = names.filter(name => shardName.test(name));
	const shardsOf = (index: string): string[] => shards.filter(name => indexOfShard(name) === index);
	if (indexName.test(entry)) {
		return [entry, ...shardsListedIn(path.join(directory, entry)) ?? shardsOf(entry)];
	}

	if (shardName.test(entry)) {
		return shardsOf(indexOfShard(entry));
	}

	// Saving a model as one file removes the shards of an earlier save, but not their index.
	const staleIndex = `${entry}.index.json`;
	return shardsOf(staleIndex).length === 0 ? [entry, staleIndex] : [entry];
}
