// Lists all that lies below a path, at any depth.
import {UserError} from '../../core/errors.js';
import {entriesIn, linkStatOf, statOf} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import type {Stats} from '../../storage/storage.js';

/** `name` is relative to the directory that the walk began in. */
export type TreeEntry = {name: string; path: string; stats: Stats};

/**
Yields the entry `name` of `directory` and all below it, each directory before its contents.
With `followsLinks`, only a link that leads nowhere is yielded as a link.
*/
export function * walkTree(
	directory: string,
	name: string,
	{followsLinks}: {followsLinks: boolean},
): Generator<TreeEntry> {
	function * visit(entryName: string, ancestors: string[]): Generator<TreeEntry> {
		const path = join(directory, entryName);
		const stats = (followsLinks ? statOf(path) : undefined) ?? linkStatOf(path);
		if (!stats) {
			return;
		}

		if (stats.kind === 'directory' && ancestors.includes(stats.identity)) {
			throw new UserError('link-loop', `${path} leads back to a directory that holds it.`, {path});
		}

		yield {name: entryName, path, stats};
		const children = stats.kind === 'directory' ? entriesIn(path).map(child => child.name).toSorted() : [];
		for (const child of children) {
			yield * visit(join(entryName, child), [...ancestors, stats.identity]);
		}
	}

	yield * visit(name, []);
}
