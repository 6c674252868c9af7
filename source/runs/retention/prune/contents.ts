// Divides what lies in a save into what belongs to the checkpoint, and what does not.
import type {Save} from '../../save.js';
import {isStray} from '../../../storage/files.js';
import {basename, dirname, isWithin, relative} from '../../../storage/location.js';
import {type Inventory, takeInventory} from '../../../saves/inventory.js';
import {markersFirst} from '../remove.js';
import {type TreeEntry, walkTree} from '../tree.js';

export type Contents = {
	inventory: Inventory | undefined;
	/** In the order in which to delete them. */
	own: TreeEntry[];
	/** The names of the files that have no role in the checkpoint. */
	strangers: string[];
};

/** It follows no link, so nothing that lies outside the save is ever among its own entries. */
export function contentsOf(save: Save): Contents {
	const inventory = takeInventory(save.path, save.companions);
	const files = inventory?.files ?? [];
	const known = new Set(files.filter(({role}) => role !== 'stranger').map(({path}) => path));

	const isOwn = ({name, path, stats}: TreeEntry): boolean => {
		if (stats.kind === 'link' && !known.has(path)) {
			// A link to a directory stands for the files behind it, which stay where they are.
			const behind = files.filter(file => isWithin(file.path, path));
			return name === save.name || (behind.length > 0 && behind.every(file => known.has(file.path)));
		}

		return stats.kind === 'directory' || known.has(path) || isStray(basename(name));
	};

	const root = dirname(save.path);
	const entries = [save.name, ...save.companions].flatMap(name => [...walkTree(root, name, {followsLinks: false})]);
	return {
		inventory,
		own: markersFirst(entries.filter(entry => isOwn(entry)), inventory),
		strangers: entries.filter(entry => !isOwn(entry)).map(({path}) => relative(inventory?.base ?? root, path)),
	};
}
