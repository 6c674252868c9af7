// A hold keeps a save's files out of the trainer's reach until its duties are done. It is a folder beside the run, with
// hard links to the files under their own names, and a record. The folder appears and goes by a rename.
import * as v from 'valibot';
import type {FileSummary} from '../../../saves/file-summary.js';
import {entriesInAsync, statAsync, unlessGone} from '../../../storage/async-files.js';
import {dirname, join} from '../../../storage/location.js';
import {readRecord} from '../../ledger/directory.js';
import {saveMetadataSchema} from '../../save.js';
import {heldDirectory, holdRecordName, parseHoldFolder} from './place.js';

const recordSchema = v.object({
	identity: v.string(),
	/** The save as the watcher knew it, so that nothing has to be read again once it has left the run. */
	save: v.object({
		name: v.pipe(v.string(), v.excludes('/')),
		companions: v.array(v.pipe(v.string(), v.excludes('/'))),
		isInSeries: v.boolean(),
		fileSummary: v.custom<FileSummary>(summary =>
			v.is(v.object({stamp: v.string(), names: v.array(v.string())}), summary)),
		metadata: saveMetadataSchema,
	}),
	/** Its bytes are its own, so it takes space even while the save is in the run. */
	isCopy: v.boolean(),
	/** What ckptop put into the folder, by relative name. Anything else there is a hook's. */
	files: v.record(v.string(), v.object({inode: v.string(), version: v.string()})),
});

export type HoldRecord = v.InferOutput<typeof recordSchema>;

/** `version` is that of the record's file. */
export type Hold = HoldRecord & {folder: string; version?: string};

/** The path that stands for the save. */
export const pathOfHold = ({folder, save}: Hold): string => join(folder, save.name);

/** It returns `known` if the record is the same. One lists up to thousands of files, and is asked for at every scan. */
export async function readHold(folder: string, known?: Hold): Promise<Hold | undefined> {
	const file = join(folder, holdRecordName);
	const stats = await statAsync(file);
	if (!stats || stats.version === known?.version) {
		return stats && known;
	}

	const record = await readRecord(file, recordSchema);
	return record && {...record, folder, version: stats.version};
}

/** Everything in a run's held directory: holds, the links that released ones leave, and work that was cut short. */
export async function listHeld(realRoot: string): Promise<string[]> {
	const entries = await unlessGone(entriesInAsync(heldDirectory(realRoot))) ?? [];
	return entries.filter(({kind}) => kind === 'directory').map(({name}) => join(heldDirectory(realRoot), name));
}

/** False if a file has changed, as a hard link does when the trainer writes the same step again. */
export async function isIntact({folder, files}: Hold): Promise<boolean> {
	for (const [name, {version}] of Object.entries(files)) {
		// eslint-disable-next-line no-await-in-loop -- A save may have thousands.
		const stats = await statAsync(join(folder, name), {followsLinks: false});
		if (stats?.version !== version) {
			return false;
		}
	}

	return true;
}

/** For the path of a hold: the stamp that the save had in its run. That of a copy is another. */
export async function originalStampOf(path: string): Promise<string | undefined> {
	const hold = parseHoldFolder(dirname(path)) && await readHold(dirname(path));
	return hold?.save.fileSummary.stamp;
}
