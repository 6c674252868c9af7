import {codeOf} from '../../core/errors.js';
import {removeEmptyDirectory, removeFile, unlessGone} from '../../storage/async-files.js';
import type {Inventory} from '../../saves/inventory.js';
import type {TreeEntry} from './tree.js';

/**
Deletes exactly these entries: files and links in the order given, and then the directories that this has emptied.
It never deletes a tree, so a file that has appeared since the entries were listed stays.
*/
export async function removeEntries(entries: TreeEntry[]): Promise<void> {
	/* eslint-disable no-await-in-loop -- The order matters if the process is killed half way. */
	for (const {path} of entries.filter(({stats}) => stats.kind !== 'directory')) {
		await unlessGone(removeFile(path));
	}

	const directories = entries.filter(({stats}) => stats.kind === 'directory').map(({path}) => path);
	for (const directory of directories.toSorted((a, b) => b.length - a.length)) {
		await removeIfEmpty(directory);
	}
	/* eslint-enable no-await-in-loop */
}

export async function removeIfEmpty(directory: string): Promise<void> {
	try {
		await unlessGone(removeEmptyDirectory(directory));
	} catch (error) {
		if (codeOf(error) !== 'ENOTEMPTY' && codeOf(error) !== 'EEXIST') {
			throw error;
		}
	}
}

/** Without its markers, no trainer takes the rest of a save for a checkpoint, should the deletion be cut short. */
export function markersFirst(entries: TreeEntry[], inventory: Inventory | undefined): TreeEntry[] {
	const markers = new Set(inventory?.files.filter(({isMarker}) => isMarker).map(({path}) => path));
	return entries.toSorted((a, b) => Number(markers.has(b.path)) - Number(markers.has(a.path)));
}
