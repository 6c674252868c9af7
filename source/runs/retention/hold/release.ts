// Releases a hold. It deletes only the files that were put there to hold the save, and never one that a hook wrote.
import {entriesInAsync, removeFile, statAsync, unlessGone} from '../../../storage/async-files.js';
import {makeDirectoryLike, readLinkAsync, renameAsync, symlinkAsync} from '../../../storage/local/async-disk.js';
import {basename, dirname, join} from '../../../storage/location.js';
import {uniqueName} from '../../ledger/directory.js';
import {removeIfEmpty} from '../remove.js';
import {type Hold, readHold} from './hold.js';
import {holdRecordName} from './place.js';

/** Ends the name of a folder that is being emptied. */
export const releasingSuffix = '.releasing';

export type ReleaseOptions = {
	/** The run, if it still has the save. What hooks wrote is then moved there, where they meant it to go. */
	run?: string;
	/** Leaves a link to the save in the run, since a hook may have handed the path to a job that starts later. */
	leavesLink?: boolean;
};

/** Returns the folder in which files of hooks were left, if any. */
export async function releaseHold(hold: Hold, {run, leavesLink}: ReleaseOptions): Promise<string | undefined> {
	// Nothing is deleted under the hold's own path, where another watcher may already have put a link into the run.
	const releasing = `${hold.folder}.${uniqueName()}${releasingSuffix}`;
	if (!await unlessGone(renameAsync(hold.folder, releasing).then(() => true))) {
		return undefined;
	}

	if (run !== undefined && leavesLink) {
		const {name, companions} = hold.save;
		await makeDirectoryLike(run, hold.folder);
		const tops = [name, ...companions];
		await Promise.allSettled(tops.map(async top => symlinkAsync(join(run, top), join(hold.folder, top))));
	}

	return finishRelease(releasing, run);
}

/** Anybody may finish a release that was cut short, even while its watcher is still at it. */
export async function finishRelease(folder: string, run?: string): Promise<string | undefined> {
	const hold = await readHold(folder);
	if (!hold) {
		await removeLinks(folder);
		return undefined;
	}

	await empty(hold, '', run);
	const entries = await unlessGone(entriesInAsync(folder)) ?? [];
	const hasRest = entries.some(({name}) => name !== holdRecordName);
	const rest = hasRest ? join(dirname(folder), `${hold.save.name}-results-${uniqueName()}`) : folder;
	await unlessGone(renameAsync(folder, rest));
	await unlessGone(removeFile(join(rest, holdRecordName)));
	await removeIfEmpty(folder);
	return hasRest ? rest : undefined;
}

async function empty(hold: Hold, inner: string, run: string | undefined): Promise<void> {
	const entries = await unlessGone(entriesInAsync(join(hold.folder, inner))) ?? [];
	/* eslint-disable no-await-in-loop -- A save may have thousands of files. */
	for (const entry of entries.filter(({name}) => inner !== '' || name !== holdRecordName)) {
		const name = join(inner, entry.name);
		const path = join(hold.folder, name);
		const stats = await statAsync(path, {followsLinks: false});
		if (Object.hasOwn(hold.files, name) && hold.files[name]!.inode === String(stats?.disk?.inode)) {
			await unlessGone(removeFile(path));
		} else if (entry.kind === 'directory' && Object.keys(hold.files).some(file => file.startsWith(`${name}/`))) {
			await empty(hold, name, run);
			await removeIfEmpty(path);
		} else if (run !== undefined && !await statAsync(join(run, name), {followsLinks: false})) {
			await renameAsync(path, join(run, name)).catch(() => undefined);
		}
	}
	/* eslint-enable no-await-in-loop */
}

/** Removes what a released hold has left. With `onlyDangling`, a link stays while its save does. */
export async function removeLinks(folder: string, {onlyDangling = false} = {}): Promise<void> {
	const entries = await unlessGone(entriesInAsync(folder)) ?? [];
	await Promise.all(entries.filter(({kind}) => kind === 'link').map(async ({name}) => {
		const link = join(folder, name);
		const isOurs = basename(await unlessGone(readLinkAsync(link)) ?? '') === name;
		if (isOurs && !(onlyDangling && await statAsync(link))) {
			await unlessGone(removeFile(link));
		}
	}));
	await removeIfEmpty(folder);
}
