// Weights that were trained along with an adapter, and saved in files of their own beside it.
import {type AllowOptions, refuseUnlessAllowed} from '../../core/allow.js';
import {firstOfEach} from '../../core/collections.js';
import {isFloat} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {listSome} from '../../core/text.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {strangersOf, takeInventory} from '../../saves/inventory.js';
import {parseSaveName} from '../../saves/names.js';
import {openCheckpoint, requireConvertible} from '../../saves/open.js';
import {isDirectory, isFile} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import {readModelFiles} from '../model-files.js';
import type {AccompanyingFile, Model} from '../model.js';
import {adapterConfigName} from './settings.js';
import {peftPrefix} from './tensors.js';

// The loaders of LLaVA, its forks and ms-swift put these into the model with `load_state_dict`.
export const isLoadedIntoModel = ({name}: AccompanyingFile): boolean =>
	/^(?:(?:non_lora_trainables|non_lora_state_dict|mm_projector)\.bin|vit\.safetensors)$/.test(name);

const weightsFile = /\.(?:safetensors|bin|pt|pth)$/;
const trainedRoles = new Set(['config', 'tokenizer', 'code', 'module']);

const roleOf = (file: AccompanyingFile): string => 'role' in file ? file.role ?? '' : '';

const weightsIn = (path: string): Expression[] => requireConvertible(openCheckpoint(path)).weights;

/** TRL's value head, which its loader reads from among the model's own tensors. */
export const isValueHead = ({name}: Expression): boolean => name.startsWith('v_head.');

/** TRL saves a value head as pytorch_model.bin, so that the directory opens as that and not as the adapter. */
export function adapterBehindValueHead({path, weights}: OpenCheckpoint): OpenCheckpoint | undefined {
	const files = isDirectory(path) && weights.every(weight => isValueHead(weight))
		? ['adapter_model.safetensors', 'adapter_model.bin'].map(name => join(path, name))
		: [];
	const file = files.find(each => isFile(each));
	return file === undefined ? undefined : openCheckpoint(file);
}

export function valueHeadBeside({path}: OpenCheckpoint): Expression[] {
	const file = join(dirname(path), 'pytorch_model.bin');
	const weights = isAdapterFile(path) && isFile(file) ? weightsIn(file) : [];
	return weights.every(weight => isValueHead(weight)) ? weights : [];
}

const isAdapterFile = (path: string): boolean => basename(path).startsWith('adapter_model.') && !isDirectory(path);

// An adapter's directory is all one save, even if only its weights file was named.
const saveOf = (path: string): string => isAdapterFile(path) ? dirname(path) : path;

export function readAdapterFiles(checkpoint: OpenCheckpoint, configSource?: string): Pick<Model, 'config' | 'files'> {
	return readModelFiles({...checkpoint, path: saveOf(checkpoint.path)}, configSource);
}

/** The tokenizer, the configs, a value head and the like. A model card describes the adapter, and not the model. */
export const isPartOfModel = (file: AccompanyingFile): boolean =>
	trainedRoles.has(roleOf(file)) && file.name !== 'README.md' && !isLoadedIntoModel(file);

/** The files of weights that have to stay with an adapter that is not merged. */
export const isTrainedBeside = (file: AccompanyingFile): boolean =>
	isLoadedIntoModel(file) || (roleOf(file) === 'module' && isPartOfModel(file));

/** The weights that replace the base's, under the names that they were saved with. */
export function weightsBeside(files: AccompanyingFile[]): Expression[] {
	return files.flatMap(file => 'path' in file && isLoadedIntoModel(file) ? weightsIn(file.path) : []);
}

/** Refuses weights that the result would lose. Returns the warnings to give if that is allowed. */
export function checkUnknownWeights(
	{path, fileTable}: OpenCheckpoint,
	{files, outside}: {files: AccompanyingFile[]; outside: Expression[]},
	options: AllowOptions,
): string[] {
	const read = new Set(fileTable.files.map(file => file.path));
	const candidates = firstOfEach([...files, ...strangersInFolders(saveOf(path))], ({name}) => name);
	const unknownFiles = candidates.filter(file => 'path' in file && weightsFile.test(file.name)
		&& !read.has(file.path) && !isPartOfModel(file) && !isLoadedIntoModel(file) && holdsWeights(file.path));
	// Another PeftModel in the state, such as an EMA, is a copy of this one.
	const unknown = outside
		.filter(tensor => isWeight(tensor) && !isValueHead(tensor) && !tensor.name.includes(peftPrefix));
	const names = [...unknownFiles, ...unknown].map(({name}) => name);
	if (names.length === 0) {
		return [];
	}

	const message = `${path} holds weights beside the adapter, which may have been trained with it: `
		+ `${listSome(names)}. ckptop does not know where they belong, so the result lacks them.`;
	return [refuseUnlessAllowed(new UserError('unknown-weights', message, {path, weights: names}), options)];
}

/** An export leaves out any folder with weights, but only another save or a whole model is surely not needed. */
function strangersInFolders(save: string): AccompanyingFile[] {
	const inventory = isDirectory(save) ? takeInventory(save) : undefined;
	const isOtherModel = (folder: string): boolean =>
		['config.json', adapterConfigName].some(name => isFile(join(folder, name)));
	return (inventory ? strangersOf(inventory) : []).filter(({name, path}) => {
		const [folder, ...inner] = name.split('/') as [string, ...string[]];
		return inner.length > 0 && weightsFile.test(name) && !folder.startsWith('.') && !parseSaveName(folder).isExact
			&& !isOtherModel(dirname(path));
	});
}

const isWeight = ({dtype, shape}: Expression): boolean => isFloat(dtype) && shape.length > 0;

// A pickle of arguments has the same extension. A damaged file may hold anything.
function holdsWeights(path: string): boolean {
	try {
		return weightsIn(path).some(tensor => isWeight(tensor));
	} catch (error) {
		if (error instanceof UserError) {
			return error.code !== 'no-weights' && error.code !== 'not-a-checkpoint';
		}

		throw error;
	}
}
