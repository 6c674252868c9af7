// Takes a hold. It runs in the watcher, so no call blocks.
import pMap from 'p-map';
import {standardEntry} from '../../../formats/hf/files.js';
import {summariseFiles} from '../../../saves/file-summary.js';
import {roleOfModelFile} from '../../../saves/inventory/model-files.js';
import {trainers} from '../../../saves/table.js';
import {entriesInAsync, realPathAsync, removeAsync, statAsync} from '../../../storage/async-files.js';
import {capabilitiesOf} from '../../../storage/back-ends.js';
import {isGone} from '../../../storage/errors.js';
import {
	copyWithTime, linkOrReflink, makeDirectoryLike, renameAsync, symlinkAsync,
} from '../../../storage/local/async-disk.js';
import {dirname, isWithin, join, relative} from '../../../storage/location.js';
import {writeRecord} from '../../ledger/directory.js';
import {type Save, hasChanged, isFinalModel, lastingName} from '../../save.js';
import type {Hold, HoldRecord} from './hold.js';
import {type HoldPlace, heldDirectory, holdFolder, holdRecordName} from './place.js';
import {removeLinks} from './release.js';

/** Ends the name of a folder that is being filled. */
export const takingSuffix = '.taking';

const filesAtOnce = 4;

/** No trainer rotates a final model or a forge version away, and a link's files lie elsewhere. */
export function canBeHeld(save: Save): boolean {
	return capabilitiesOf(save.path).hasLinks && !save.isLink && save.kind !== 'manifest' && !isFinalModel(save);
}

/** A hard link to a file that the trainer overwrites in place would change with it. */
export const needsCopy = (save: Save): boolean => lastingName(save) !== save.name;

/** Undefined if the save changed or went meanwhile. The caller has a claim on the place. */
export async function takeHold(save: Save, place: HoldPlace, signal: AbortSignal): Promise<Hold | undefined> {
	const {name, companions, isInSeries, fileSummary, metadata} = save;
	const {root, identity} = place;
	const folder = holdFolder(place);
	const staging = folder + takingSuffix;
	const isCopy = needsCopy(save);
	try {
		const isFile = fileSummary!.names[0] === '';
		const own = isFile ? [name, ...companions] : fileSummary!.names.map(file => join(name, file));
		const shared = await sharedFilesOf(save, root);
		const names = [...own, ...shared, ...isFile ? await modelFilesIn(root) : []];
		await removeAsync(staging);
		await makeFolders(root, staging, names);
		const isOwn = new Set(own);
		const files = await pMap(names, async file => {
			const [from, to] = [join(root, file), join(staging, file)];
			const isCopied = isCopy || !isOwn.has(file);
			if (shared.includes(file)) {
				await symlinkAsync(from, to);
			} else {
				await (isCopied ? copyWithTime(from, to, signal) : share(from, to, root));
			}

			const {version, disk} = (await statAsync(to, {followsLinks: false}))!;
			return [file, {inode: String(disk!.inode), version}] as const;
		}, {concurrency: filesAtOnce, stopOnError: false}).catch((error: unknown) => {
			// The others have been waited for, so nothing is added to the folder while it is removed.
			throw (error as AggregateError).errors[0] as Error;
		});

		// Hard links keep the stamp, so they are whole even if the trainer has begun to delete the save.
		const held = await summariseFiles(join(staging, name), companions);
		if (held?.stamp !== fileSummary!.stamp && await hasChanged(save)) {
			return undefined;
		}

		const known = {name, companions, isInSeries, fileSummary: fileSummary!, metadata: metadata!};
		const record: HoldRecord = {identity, save: known, isCopy, files: Object.fromEntries(files)};
		await writeRecord(join(staging, holdRecordName), record, {isPrecious: true});
		await removeLinks(folder);
		await renameAsync(staging, folder);
		return {...record, folder};
	} catch (error) {
		if (signal.aborted || isGone(error)) {
			return undefined;
		}

		throw error;
	} finally {
		await removeAsync(staging).catch(() => undefined);
	}
}

/**
What its trainer keeps outside the save, such as torchtune's optimizer state. It may be written after the save, and no
rotation deletes it, so the hold only points to it.
*/
async function sharedFilesOf({name, metadata}: Save, root: string): Promise<string[]> {
	const file = trainers.find(({label}) => label === metadata?.trainer)?.sharedFile?.pathOf(join(root, name));
	return file !== undefined && await statAsync(dirname(file)) ? [relative(root, file)] : [];
}

/** A save that is a file takes its config and tokenizer from beside it, unless they are those of a model there. */
async function modelFilesIn(root: string): Promise<string[]> {
	const entries = await entriesInAsync(root);
	const names = entries.filter(({kind}) => kind !== 'directory').map(({name}) => name);
	const hasOwnModel = standardEntry(names) !== undefined;
	const described = hasOwnModel ? [] : names.filter(name => roleOfModelFile(name) !== undefined);
	return described.length > 0 ? [...described, ...names.filter(name => name.endsWith('.py'))] : [];
}

/** Each folder is as open as its counterpart in the run, and no more. */
async function makeFolders(root: string, staging: string, files: string[]): Promise<void> {
	const above = (name: string): string[] => dirname(name) === '.' ? [] : [...above(dirname(name)), dirname(name)];
	const names = new Set(files.flatMap(file => above(file)));
	const inner = [...names].map(name => [join(root, name), join(staging, name)] as const);
	for (const [original, folder] of [[root, heldDirectory(root)], [root, staging], ...inner] as const) {
		// eslint-disable-next-line no-await-in-loop -- A folder comes before those in it.
		await makeDirectoryLike(original, folder);
	}
}

/** A link that leads out of the run stays one, since rotation deletes nothing there. */
async function share(from: string, to: string, root: string): Promise<void> {
	const real = await realPathAsync(from);
	await (isWithin(real, root) ? linkOrReflink(real, to) : symlinkAsync(real, to));
}
