// Every file of a save, each with a role or as a stranger. It reads listings and small indexes, and never a tensor.
import {entriesIn, linkStatOf, namesIn, realPath} from '../storage/files.js';
import {basename, dirname, isWithin, join} from '../storage/location.js';
import {type InventoryFile, assignRoles, inventoryFile} from './inventory/roles.js';
import {type Child, childAt, isFolder} from './inventory/tree.js';
import {companionRole, groupSaveFiles} from './names.js';
import {locateCheckpoint} from './open.js';
import {trainersOf} from './table.js';
import type {Trainer} from './trainer.js';

export {carriedRecord} from './inventory/carried.js';
export {type ModelFile, modelFilesOf} from './inventory/exported-files.js';
export {type InventoryFile, isTrainingState} from './inventory/roles.js';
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
	const otherNames = companions ?? companionsOf(path);
	const others = otherNames.map(name => inventoryFile(entryAt(join(base, name)), companionRole(name)!));
	const files = [inventoryFile(save, parts.length > 0 ? 'weights' : 'stranger'), ...others];
	return {path, base, trainer: trainersOf(save.name, [])[0]!, files, parts};
}

/** The names of the files beside a weights file that belong to the same save. */
function companionsOf(file: string): string[] {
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
