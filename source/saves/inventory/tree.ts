import {entriesIn, isStray, statOf, unlessGoneSync} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import type {Stats} from '../../storage/storage.js';

/** An entry of a directory. `stats` are those of what a link leads to, and undefined if that is nothing. */
export type DirectoryChild = {name: string; path: string; isLink: boolean; stats: Stats | undefined};

export const isFolder = ({stats}: DirectoryChild): boolean => stats?.kind === 'directory';

/** Sorted by name. A trainer may be deleting the directory, so what has gone meanwhile is left out. */
export function childrenOf(directory: string): DirectoryChild[] {
	const entries = unlessGoneSync(() => entriesIn(directory)) ?? [];
	// Joining once spares a listing of thousands of saves as many normalisations as they have files.
	const prefix = join(directory, '_').slice(0, -1);
	return entries.filter(({name}) => !isStray(name))
		.map(({name, kind}) => childAt(prefix + name, name, kind === 'link'))
		.filter(({isLink, stats}) => isLink || stats !== undefined)
		.toSorted((a, b) => a.name < b.name ? -1 : 1);
}

export function childAt(path: string, name: string, isLink: boolean): DirectoryChild {
	return {name, path, isLink, stats: unlessGoneSync(() => statOf(path))};
}
