import {FileError, UserError, codeOf, messageOf} from '../core/errors.js';
import {entriesInAsync, realPathAsync, statAsync, unlessGone} from '../storage/async-files.js';
import {basename, join} from '../storage/location.js';
import type {DirectoryEntry} from '../storage/storage.js';
import {findSaveAround, holdsNumberedSaves, holdsOneModel} from '../saves/boundaries.js';
import {runFolderNames} from '../saves/names.js';

/** The directory whose entries are the checkpoints: `directory` itself, or a folder in it such as `checkpoints`. */
export async function findRoot(directory: string): Promise<string> {
	const list = async (path: string) => ({path, children: await unlessGone(entriesInAsync(path)).catch(() => [])});
	const inner = await Promise.all(runFolderNames().map(async name => list(join(directory, name))));
	const withSaves = inner.find(({path, children = []}) => holdsNumberedSaves(path, children));
	if (withSaves) {
		return withSaves.path;
	}

	const short = await list(join(directory, 'ckpt'));
	// A new run has made the inner directory, and has yet to save into it.
	const unused = inner.find(({path, children}) =>
		children && basename(path).startsWith('checkpoint') && !holdsOneModel(path, children));
	const likely = holdsNumberedSaves(short.path, short.children ?? []) ? short : unused;
	// Unlike a trainer's own folder with saves in it, these count only where there are no other saves.
	const own = likely && await list(directory);
	return likely && !holdsNumberedSaves(directory, own?.children ?? []) ? likely.path : directory;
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

/** Empty if the directory has gone. */
export async function entriesUnlessGone(directory: string): Promise<DirectoryEntry[]> {
	return await unlessGone(entriesInAsync(directory)) ?? [];
}
