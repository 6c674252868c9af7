// Every file of a save, each with a role or as a stranger. It reads listings and small indexes, and never a tensor.
import {entriesIn, isFile, linkStatOf, namesIn, realPath} from '../storage/files.js';
import {basename, dirname, isWithin, join, relative} from '../storage/location.js';
import {indexName, isStandardName, shardName} from '../formats/hf/files.js';
import {type InventoryFile, assignRoles, inventoryFile} from './inventory/roles.js';
import {type Child, childAt, isFolder} from './inventory/tree.js';
import {companionRole, groupSaveFiles, parseSaveName} from './names.js';
import {locateCheckpoint} from './open.js';
import {trainersOf} from './table.js';
import type {FileRole, Trainer} from './trainer.js';

export {carriedRecord} from './inventory/carried.js';
export type {InventoryFile} from './inventory/roles.js';
export type {FileRole} from './trainer.js';

export type Inventory = {
	path: string;
	/** The directory that the files' names are relative to. */
	base: string;
	/** The trainer that would resume from it. */
	trainer: Trainer;
	files: InventoryFile[];
	/** Where its models lie, the main one first: verl's actor and critic, say. Empty if it holds no checkpoint. */
	parts: string[];
};

/**
Undefined if nothing is there.

@param companions - For a save that is a file, the names that `groupSaveFiles` gives it. A caller that has listed the
run passes them, which saves listing it again for each save.
*/
export function takeInventory(path: string, companions?: string[]): Inventory | undefined {
	const save = entryAt(path);
	if (!save.stats) {
		return undefined;
	}

	if (isFolder(save)) {
		const trainers = trainersOf(save.name, namesNearTop(path));
		return {path, base: path, trainer: trainers[0]!, files: assignRoles(path, trainers), parts: partsOf(path)};
	}

	const base = dirname(path);
	const parts = partsOf(path);
	const others = (companions ?? companionsOf(path)).map(name => inventoryFile(entryAt(join(base, name)), companionRole(name)!));
	const files = [inventoryFile(save, parts.length > 0 ? 'weights' : 'stranger'), ...others];
	return {path, base, trainer: trainersOf(save.name, [save.name])[0]!, files, parts};
}

/** The names of the files beside a weights file that belong to the same save. */
export function companionsOf(file: string): string[] {
	return groupSaveFiles(namesIn(dirname(file))).get(basename(file)) ?? [];
}

const entryAt = (path: string): Child => childAt(path, basename(path), linkStatOf(path)?.kind === 'link');

// Two levels are enough to recognise any trainer.
function namesNearTop(directory: string): string[] {
	return entriesIn(directory).flatMap(({name, kind}) =>
		kind === 'file' ? name : [name, ...namesIn(join(directory, name)).map(inner => `${name}/${inner}`)]);
}

function partsOf(save: string): string[] {
	const main = locateCheckpoint(save);
	// One rank's file leads to the directory around it, and a tracker to a save beside it.
	if (!main || !(isWithin(main.path, save) || isWithin(main.path, realPath(save)))) {
		return [];
	}

	return [main.path, ...(main.otherRoles ?? []).flatMap(role => locateCheckpoint(save, role)?.path ?? [])];
}

export function strangersOf({files}: Inventory): InventoryFile[] {
	return files.filter(({role}) => role === 'stranger');
}

const trainingRoles = new Set<FileRole>(['optimizer', 'scheduler', 'rng', 'dataloader', 'trainer-state']);

/** Whether a file serves only to go on training. */
export const isTrainingState = (role: FileRole): boolean => trainingRoles.has(role);

export type ModelFile = Pick<InventoryFile, 'name' | 'path' | 'role'>;

/**
The files that go with the weights in `directory` into an export, named as they are there.
That is all but weights and training state, since a file that ckptop does not know may still be part of the model.
*/
export function modelFilesOf({files}: Inventory, directory: string): ModelFile[] {
	const inside = files.filter(({path}) => isWithin(path, directory))
		.map(file => ({...file, name: relative(directory, file.path).replace(/^huggingface\//, '')}));
	const folderOf = (name: string): string | undefined => name.includes('/') ? name.split('/')[0] : undefined;
	const holdsTensors = ({name, role}: ModelFile): boolean =>
		role === 'weights' || role === 'optimizer' || (role === 'stranger' && isOtherWeights(name));
	const otherModels = new Set(inside.filter(file => holdsTensors(file)).flatMap(({name}) => folderOf(name) ?? []));

	return inside.filter(({name, path, role}) => {
		if (role === 'weights' || role === 'receipt' || isTrainingState(role) || otherModels.has(folderOf(name) ?? '')) {
			return false;
		}

		return role !== 'stranger' || (mayBelongToModel(name) && isFile(path));
	}).map(({name, path, role}) => ({name, path, role}));
}

// Another copy of the weights would be stale beside the exported ones, and a loader might prefer it.
function isOtherWeights(name: string): boolean {
	const file = basename(name);
	const isStandard = isStandardName(file) || shardName.test(file) || indexName.test(file);
	return isStandard || /\.(?:gguf|onnx|onnx_data|h5|msgpack|ot|tflite|distcp|ckpt)$|^(?:consolidated|model)\./.test(file);
}

const runOutput = /(?:^|\/)(?:\.|__pycache__\/|events\.out\.tfevents\.)|^(?:wandb|lightning_logs)\//;

// A trainer's output directory also holds its logs and its other saves.
function mayBelongToModel(name: string): boolean {
	const top = name.split('/')[0]!;
	const isSave = parseSaveName(top).isExact;
	const isState = companionRole(basename(name)) !== undefined && !name.endsWith('.json');
	return !isOtherWeights(name) && !runOutput.test(name) && !isSave && !isState;
}
