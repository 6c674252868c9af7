// Every file of a save, each with a role or as a stranger. It reads listings and small indexes, and never a tensor.
import {linkStatOf, namesIn, realPath} from '../storage/files.js';
import {basename, dirname, isWithin, join} from '../storage/location.js';
import {type InventoryFile, assignRoles, inventoryFile} from './inventory/roles.js';
import {type DirectoryChild, childAt, isFolder} from './inventory/tree.js';
import {companionRole, groupSaveFiles} from './names.js';
import {locateCheckpoint} from './open.js';
import type {Trainer} from './trainer.js';
import {trainersAt} from './table.js';

export {carriedRecord} from './inventory/carried.js';
export {type ExportedFile, modelFilesOf} from './inventory/exported-files.js';
export type {InventoryFile} from './inventory/roles.js';
export {type FileRole, isTrainingState} from '../formats/roles.js';

export type Inventory = {
	path: string;
	/** The directory that the files' names are relative to. */
	base: string;
	/** The trainer that would resume from it. */
	trainer: Trainer;
	files: InventoryFile[];
	/** Training state outside the save, by the name that it gets in a copy. Deleting the save leaves it. */
	sharedFiles: InventoryFile[];
	/** Set by `openSave` for a loop's save in which nothing says how many ranks' files there must be. */
	isWorldSizeUnknown?: boolean;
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
		const trainers = trainersAt(path);
		const files = assignRoles(path, trainers);
		const sharedFiles = trainers.flatMap(trainer => sharedFileOf(trainer, path) ?? [])
			.filter(shared => !files.some(({name}) => name === shared.name));
		return {path, base: path, trainer: trainers[0]!, files, sharedFiles, parts: partsOf(path)};
	}

	const base = dirname(path);
	const parts = partsOf(path);
	const otherNames = companions ?? companionsOf(path);
	const others = otherNames.map(name => inventoryFile(entryAt(join(base, name)), companionRole(name) ?? 'weights'));
	const files = [inventoryFile(save, parts.length > 0 ? 'weights' : 'stranger'), ...others];
	return {path, base, trainer: trainersAt(path)[0]!, files, sharedFiles: [], parts};
}

function sharedFileOf({sharedFile}: Trainer, save: string): InventoryFile | undefined {
	const file = sharedFile && entryAt(sharedFile.pathOf(save));
	const isOwn = file?.stats?.kind === 'file' && (sharedFile!.isOf?.(save, file.path) ?? true);
	return isOwn ? inventoryFile(file, sharedFile!.role) : undefined;
}

/** The names of the files beside a weights file that belong to the same save. */
function companionsOf(file: string): string[] {
	return groupSaveFiles(namesIn(dirname(file))).get(basename(file)) ?? [];
}

const entryAt = (path: string): DirectoryChild => childAt(path, basename(path), linkStatOf(path)?.kind === 'link');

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
