// Finds the runs below a directory: a sweep, or Lightning's version_N.
import pMap from 'p-map';
import {compareNaturally, listSome} from '../core/text.js';
import {holdsNumberedSaves, holdsOneModel, holdsSaves} from '../saves/boundaries.js';
import {parseSaveName, runFolderNames} from '../saves/names.js';
import {basename, dirname, join} from '../storage/location.js';
import {listsForgeRepository} from './entries.js';
import {entriesUnlessGone} from './root.js';

// Hydra's multirun/DATE/TIME/N/lightning_logs/version_0 is six levels down.
const deepest = 10;
/** The search gives up after this many directories, in case it was started in a home directory or a dataset. */
const mostDirectories = 20_000;
const listingsAtOnce = 4;
const holdsNoRuns = /^\.|^(?:node_modules|site-packages|__pycache__|wandb)$|-(?:kept|exports|held)$/;

export type FoundRuns = {
	/** Sorted. It is `[directory]` if that is a run itself. */
	paths: string[];
	/** A message for users, if the search could not look everywhere. */
	gap?: string;
};

/** `known` holds runs that were found before, which are not listed again. */
export async function findRuns(directory: string, known: ReadonlySet<string> = new Set()): Promise<FoundRuns> {
	const paths: string[] = [];
	const unlisted: string[] = [];
	let level = [directory];
	let budget = mostDirectories;
	for (let depth = 0; depth <= deepest && level.length > 0 && budget >= 0; depth++) {
		const visited = level.slice(0, budget);
		budget -= level.length;
		// eslint-disable-next-line no-await-in-loop -- Each level comes from the one above.
		const below = await pMap(visited, async path => {
			const folders = known.has(path)
				? undefined
				: await foldersUnlessRun(path).catch(() => {
					// Whoever opens the directory itself says more exactly why it cannot be read.
					unlisted.push(...path === directory ? [] : [path]);
					return [];
				});
			if (!folders) {
				paths.push(path);
			}

			return folders ?? [];
		}, {concurrency: listingsAtOnce});
		level = below.flat();
	}

	const runs = await areSavesOfOneRun(paths, directory) ? [directory] : paths.toSorted(compareNaturally);
	if (budget < 0 || level.length > 0) {
		const advice = 'Give one that is closer to the runs.';
		return {paths: runs, gap: `${directory} has too many directories, or too deep, to search them all. ${advice}`};
	}

	const gap = `${listSome(unlisted.toSorted(), 2)} could not be searched for runs.`;
	return {paths: runs, gap: unlisted.length > 0 ? gap : undefined};
}

/** Folders such as `gpt_step_100` that each hold a `ckpt.pt` look like runs, but are the saves of one. */
async function areSavesOfOneRun(paths: string[], directory: string): Promise<boolean> {
	const names = paths.map(path => dirname(path) === directory ? parseSaveName(basename(path)) : undefined);
	const isSeries = names.length > 0 && names.every(name => name?.kind === 'step' && name.series === names[0]?.series);
	return isSeries && !holdsNumberedSaves(paths[0]!, await entriesUnlessGone(paths[0]!));
}

/** The folders to search next, or undefined if `directory` is a run. */
async function foldersUnlessRun(directory: string): Promise<string[] | undefined> {
	const children = await entriesUnlessGone(directory);
	const inner = children.filter(({name, kind}) => kind !== 'file' && runFolderNames().includes(name));
	const areRuns = await Promise.all(inner.map(async ({name}) => isRun(join(directory, name))));
	if (listsForgeRepository(children) || holdsSaves(directory, children) || areRuns.includes(true)) {
		return undefined;
	}

	// A link is followed only if it is a run itself, since it may lead anywhere.
	const searched = holdsOneModel(directory, children) ? [] : children;
	const folders = searched.filter(({name, kind}) => kind !== 'file' && !holdsNoRuns.test(name));
	const paths = await Promise.all(folders.map(async ({name, kind}) => {
		const path = join(directory, name);
		return kind === 'directory' || await isRun(path) ? [path] : [];
	}));
	return paths.flat();
}

async function isRun(directory: string): Promise<boolean> {
	const children = await entriesUnlessGone(directory);
	return listsForgeRepository(children) || holdsSaves(directory, children);
}
