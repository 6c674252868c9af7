// Finds the runs below a directory: a sweep, or Lightning's version_N.
import pMap from 'p-map';
import {entriesInAsync} from '../storage/async-files.js';
import {basename, dirname, join} from '../storage/location.js';
import type {DirectoryEntry} from '../storage/storage.js';
import {compareNaturally} from '../core/text.js';
import {mayBeSaveFile, parseSaveName} from '../saves/names.js';
import {isRepository} from './entries.js';
import {isOneCheckpoint} from './root.js';

// Hydra's multirun/DATE/TIME/N/lightning_logs/version_0 is six levels down.
const deepest = 6;
/** The search gives up after this many directories, in case it was started in a home directory or a dataset. */
const mostDirectories = 2000;
const listingsAtOnce = 4;
const innerName = /^checkpoints?$/;
const holdsNoRuns = /^\.|^(?:node_modules|site-packages|__pycache__|wandb)$|-(?:kept|exports)$/;

export type FoundRuns = {
	/** Sorted. It is `[directory]` if that is a run itself. */
	paths: string[];
	/** The search gave up before it had looked everywhere. */
	isPartial: boolean;
};

/** `known` holds runs that were found before, which are not listed again. */
export async function findRuns(directory: string, known: ReadonlySet<string> = new Set()): Promise<FoundRuns> {
	const paths: string[] = [];
	let level = [directory];
	let budget = mostDirectories;
	for (let depth = 0; depth <= deepest && level.length > 0 && budget >= 0; depth++) {
		const visited = level.slice(0, budget);
		budget -= level.length;
		// eslint-disable-next-line no-await-in-loop -- Each level comes from the one above.
		const below = await pMap(visited, async path => {
			const folders = known.has(path) ? undefined : await foldersUnlessRun(path);
			if (!folders) {
				paths.push(path);
			}

			return folders ?? [];
		}, {concurrency: listingsAtOnce});
		level = below.flat();
	}

	const runs = areSavesOfOneRun(paths, directory) ? [directory] : paths.toSorted(compareNaturally);
	return {paths: runs, isPartial: budget < 0};
}

/** Folders such as `gpt_step_100` that each hold a `ckpt.pt` look like runs, but are the saves of one. */
function areSavesOfOneRun(paths: string[], directory: string): boolean {
	const names = paths.map(path => dirname(path) === directory ? parseSaveName(basename(path)) : undefined);
	return names.length > 0 && names.every(name => name?.kind === 'step' && name.series === names[0]?.series);
}

/** The folders to search next, or undefined if `directory` is a run. */
async function foldersUnlessRun(directory: string): Promise<string[] | undefined> {
	const children = await childrenOf(directory);
	if (holdsSaves(children)) {
		return undefined;
	}

	const inner = children.filter(({name, kind}) => innerName.test(name) && kind !== 'file');
	const inInner = await Promise.all(inner.map(async ({name}) => childrenOf(join(directory, name))));
	if (inInner.some(entries => holdsSaves(entries))) {
		return undefined;
	}

	// A link is followed only if it is a run itself, since it may lead anywhere.
	const searched = isOneCheckpoint(children) ? [] : children;
	const folders = searched.filter(({name, kind}) => kind !== 'file' && !holdsNoRuns.test(name));
	const paths = await Promise.all(folders.map(async ({name, kind}) => {
		const path = join(directory, name);
		return kind === 'directory' || holdsSaves(await childrenOf(path)) ? [path] : [];
	}));
	return paths.flat();
}

function holdsSaves(children: DirectoryEntry[]): boolean {
	const isOneModel = isOneCheckpoint(children);
	return isRepository(children) || children.some(({name, kind}) => {
		if (name.startsWith('.') || (kind === 'file' && !mayBeSaveFile(name))) {
			return false;
		}

		const parsed = parseSaveName(name);
		if (kind !== 'file' && !mayBeSaveFile(name)) {
			// `lr1e-3_step100` and `model_7` may as well be runs, so a folder counts only under a trainer's own name.
			return parsed.isExact && !/^model[-_.]?\d+$/.test(name);
		}

		const isOverwrittenSave = !isOneModel && /\.ckpt$|^(?:ckpt|checkpoint|last|latest|best)\b/.test(name);
		return parsed.number !== undefined || isOverwrittenSave;
	});
}

async function childrenOf(directory: string): Promise<DirectoryEntry[]> {
	return entriesInAsync(directory).catch(() => []);
}
