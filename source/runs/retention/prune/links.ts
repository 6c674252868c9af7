// Finds the symbolic links in and around a run, and all that each one leads through.
import {entriesIn, isDirectory, linkStatOf, realPath, unlessGoneSync} from '../../../storage/files.js';
import {canAccess, readLink} from '../../../storage/local/disk.js';
import {capabilitiesOf} from '../../../storage/back-ends.js';
import {basename, dirname, join, resolve} from '../../../storage/location.js';
import type {DirectoryEntry} from '../../../storage/storage.js';

/** `targets` are real paths: of each further link on the way, and of what lies at the end. */
export type Link = {path: string; targets: string[]};

export type LinkSearch = {
	links: Link[];
	/** A directory that was not searched to its end, if any. */
	unsearched?: string;
};

// The directory above `checkpoints/` may be a whole project, with its datasets.
const mostOuterDirectories = 50_000;
const neverHoldsRunLinks = new Set(['.git', 'node_modules', 'site-packages']);
// As many as Linux follows.
const longestChain = 40;

/** `root` holds the saves. Where that is a `checkpoints/`, the run is the directory above it. */
export function findLinks(root: string): LinkSearch {
	if (!capabilitiesOf(root).hasLinks) {
		return {links: []};
	}

	const inner = search(root, {mostDirectories: Infinity});
	const parent = dirname(root);
	const isPartOfRun = isFolderOfSaves(root);
	// Any other parent holds other runs, but a link such as `best` may still lie directly in it.
	const outer = search(parent, {mostDirectories: isPartOfRun ? mostOuterDirectories : 1, skipped: root});
	const higher = directoriesUpToRun(parent).flatMap(directory => search(directory, {mostDirectories: 1}).links);
	return {links: [...inner.links, ...outer.links, ...higher], unsearched: isPartOfRun ? outer.unsearched : undefined};
}

function isFolderOfSaves(directory: string): boolean {
	const isAtTop = dirname(directory) === dirname(dirname(directory));
	return /^(?:checkpoints?|ckpts?|saves|snapshots)$/i.test(basename(directory)) && !isAtTop;
}

/** Saves may lie further down, as in verl's `checkpoints/PROJECT/EXPERIMENT`. This lists what is above `parent`. */
function directoriesUpToRun(parent: string): string[] {
	const above = dirname(parent);
	if (isFolderOfSaves(above)) {
		return [above, dirname(above)];
	}

	return isFolderOfSaves(parent) ? [above] : [];
}

/** Breadth first, so that a limit leaves out only the deepest directories. It follows no link. */
function search(top: string, {mostDirectories, skipped}: {mostDirectories: number; skipped?: string}): LinkSearch {
	const links: Link[] = [];
	const directories = [top];
	for (const [index, directory] of directories.entries()) {
		if (index === mostDirectories) {
			return {links, unsearched: top};
		}

		for (const {name, kind} of readableEntriesIn(directory)) {
			const path = join(directory, name);
			if (kind === 'link') {
				links.push({path, targets: targetsOf(path)});
			} else if (kind === 'directory' && path !== skipped && !neverHoldsRunLinks.has(name)) {
				directories.push(path);
			}
		}
	}

	return {links};
}

/** Empty for another user's directory, and for one that the trainer has just deleted. */
function readableEntriesIn(directory: string): DirectoryEntry[] {
	return unlessGoneSync(() => canAccess(directory, 'read') ? entriesIn(directory) : []) ?? [];
}

function targetsOf(link: string): string[] {
	const targets: string[] = [];
	let current = join(realPath(dirname(link)), basename(link));
	while (targets.length < longestChain && canAccess(current, 'read') && linkStatOf(current)?.kind === 'link') {
		const target = resolve(dirname(current), readLink(current));
		current = isDirectory(dirname(target)) ? join(realPath(dirname(target)), basename(target)) : target;
		targets.push(current);
	}

	// Only the system resolves a `..` that follows another link correctly.
	return canAccess(link, 'read') ? [...targets, realPath(link)] : [];
}
