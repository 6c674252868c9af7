import {FileError, UserError, codeOf, messageOf} from '../core/errors.js';
import {entriesInAsync, realPathAsync, statAsync} from '../storage/async-files.js';
import {join} from '../storage/location.js';
import type {DirectoryEntry} from '../storage/storage.js';
import {findSaveAround} from '../saves/boundaries.js';
import {mayBeSaveFile, parseSaveName} from '../saves/names.js';

const innerNames = ['checkpoints', 'checkpoint'];

/** The directory whose entries are the checkpoints: `directory` itself, or a `checkpoints` or `checkpoint` in it. */
export async function findRoot(directory: string): Promise<string> {
	const inner = await Promise.all(innerNames.map(async name => {
		const path = join(directory, name);
		return {path, children: await childrenOf(path)};
	}));
	const withSaves = inner.find(({children}) => holdsNumberedSaves(children));
	if (withSaves) {
		return withSaves.path;
	}

	// A new run has made the inner directory, and has yet to save into it.
	const unused = inner.find(({children}) => children && !isOneCheckpoint(children));
	return unused && !holdsNumberedSaves(await childrenOf(directory)) ? unused.path : directory;
}

/** As `findRoot`, but it refuses a directory that is missing, or that is a checkpoint or a part of one. */
export async function requireRoot(directory: string): Promise<string> {
	const stats = await statAsync(directory);
	const save = stats?.kind === 'directory' ? await findSaveAround(directory) : undefined;
	if (save !== undefined) {
		const relation = save === await realPathAsync(directory) ? 'is one checkpoint' : `is a part of ${save}`;
		const message = `${directory} ${relation}, not a run. Give the directory that holds the checkpoints.`;
		throw new UserError('not-a-run', message, {path: directory, checkpoint: save});
	}

	const root = await findRoot(directory);
	await entriesInAsync(root).catch((error: unknown) => {
		if (!(error instanceof FileError) || !(error.code in unreadableReasons)) {
			throw error;
		}

		throw new FileError(error.code, `${root} ${whyUnreadable(error)}.`, {path: root});
	});
	return root;
}

const unreadableReasons: Record<string, string> = {
	ENOENT: 'does not exist',
	ENOTDIR: 'is not a directory',
	EACCES: 'cannot be read: permission denied',
};

/** Completes a sentence that begins with the directory's name. */
export function whyUnreadable(error: unknown): string {
	return unreadableReasons[codeOf(error) ?? ''] ?? `cannot be read: ${messageOf(error)}`;
}

// These lie beside the run. Inside it, the trainer could count or rotate them.
export const exportsDirectory = (root: string): string => `${root}-exports`;
export const keptDirectory = (root: string): string => `${root}-kept`;

async function childrenOf(directory: string): Promise<DirectoryEntry[] | undefined> {
	return entriesInAsync(directory).catch(() => undefined);
}

function holdsNumberedSaves(children: DirectoryEntry[] = []): boolean {
	return children.some(({name, kind}) => {
		const mayBeSave = !name.startsWith('.') && (kind !== 'file' || mayBeSaveFile(name));
		const parsed = mayBeSave ? parseSaveName(name) : undefined;
		// A name such as model_7 may as well be a run of a sweep, so it counts only for a file.
		return parsed?.number !== undefined && (parsed.kind !== 'numbered' || parsed.isExact || kind === 'file');
	});
}

const indexFile = /^(?:\.metadata|manifest\.json|sharding_meta\.json|(?:adapter_)?config\.json)$|\.distcp$|rank_?\d/;
const dataFile = /\.(?:distcp|safetensors|pt|bin)$|^rank_\d/;

export function isOneCheckpoint(children: DirectoryEntry[]): boolean {
	return children.some(({name}) => indexFile.test(name)) && children.some(({name}) => dataFile.test(name));
}
