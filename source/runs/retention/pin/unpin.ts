import {UserError} from '../../../core/errors.js';
import type {Control} from '../../../engine/control.js';
import {removeFile, unlessGone} from '../../../storage/async-files.js';
import {exists, isStray, linkStatOf, statOf} from '../../../storage/files.js';
import {basename, dirname, isUrl, join, relative, resolve} from '../../../storage/location.js';
import {listSome} from '../../../core/text.js';
import {summariseFiles} from '../../../saves/file-summary.js';
import {takeInventory} from '../../../saves/inventory.js';
import {locateCheckpoint} from '../../../saves/open.js';
import {markersFirst, removeEntries, removeIfEmpty} from '../remove.js';
import {type TreeEntry, walkTree} from '../tree.js';
import {placesOf, wholeSaveOf} from './places.js';
import {type PinRecord, isOfRun, readPinRecords, recordNameOf, recordsFolder} from './records.js';
import {haveSameBytes} from './same-bytes.js';

export type UnpinOptions = {keptDir?: string; yes?: boolean};

export type Unpinned = {src: string; dst: string; was_only_copy: boolean};

/** A pin, with the run that it was made from. Those of ckptop 0.1 have no record. */
type FoundPin = {kept: string; name: string; run: string; save: string; record?: PinRecord};

/** Deletes a pin. `source` names the save in its run, where it may be no more, or the pin itself. */
export async function unpin(source: string, options: UnpinOptions, control: Control): Promise<Unpinned> {
	const pin = await findPinAt(source, options) ?? await findPinOf(wholeSaveOf(source), options);
	const {kept, name, run, save, record} = pin;
	const paths = {src: join(run, save), dst: join(kept, name)};
	const entries = listEntries(pin);
	const files = entries.filter(entry => entry.stats.kind !== 'directory' && !isStray(basename(entry.name)));
	if (record) {
		requireAsPinned(files, {...pin, record});
	}

	const sources = new Map(record?.files.map(file => [file.name, file.source]));
	const pairs = files.map(file => ({copy: file.path, original: join(run, sources.get(file.name) ?? file.name)}));
	const isPlainCopy = files.length > 0 && files.every(({stats}) => stats.kind === 'file');
	const isOnlyCopy = !(isPlainCopy && (await isUnchangedInBucket(pin) || await haveSameBytes(pairs, control)));
	if (isOnlyCopy && !record) {
		const problem = `There is no record that ckptop pinned ${paths.dst}, and ${paths.src} is not there with the `
			+ 'same bytes, so it is left alone.';
		throw new UserError('not-our-pin', `${problem} If you no longer need it, delete it yourself.`, paths);
	}

	if (isOnlyCopy && !options.yes) {
		const reason = exists(paths.src) ? 'has changed since' : 'is gone';
		const message = `${paths.dst} is the only copy, since ${paths.src} ${reason}. Add --yes to delete it for good.`;
		throw new UserError('only-copy', message, paths);
	}

	control.signal?.throwIfAborted();
	await removeEntries(markersFirst(entries, takeInventory(paths.dst, [])));
	await unlessGone(removeFile(join(kept, recordNameOf(name))));
	await removeIfEmpty(join(kept, recordsFolder));
	if (name.includes('/')) {
		await removeIfEmpty(dirname(paths.dst));
	}

	return {...paths, was_only_copy: isOnlyCopy};
}

/** An object cannot change and keep its ETag, so nothing need be downloaded to compare. */
async function isUnchangedInBucket({run, save, record}: FoundPin): Promise<boolean> {
	const summary = isUrl(run) ? await summariseFiles(join(run, save)) : undefined;
	return summary !== undefined && summary.stamp === record?.stamp;
}

/** The pin that `path` is, if it is one. It lies in the kept directory, or in a run's folder there. */
async function findPinAt(path: string, {keptDir}: UnpinOptions): Promise<FoundPin | undefined> {
	const parent = dirname(path);
	for (const kept of [parent, dirname(parent)]) {
		// eslint-disable-next-line no-await-in-loop -- The first is nearly always the one.
		const records = await readPinRecords(kept);
		const record = records.find(({pin}) => pin === relative(kept, path));
		if (record) {
			const run = exists(record.run) ? record.run : resolve(kept, record.run_from_kept);
			return {kept, name: record.pin, run, save: record.save, record};
		}
	}

	const name = basename(path);
	const isInDefaultPlace = keptDir === undefined && parent.endsWith('-kept') && linkStatOf(path) !== undefined;
	return isInDefaultPlace ? {kept: parent, name, run: parent.replace(/-kept$/, ''), save: name} : undefined;
}

async function findPinOf(savePath: string, {keptDir}: UnpinOptions): Promise<FoundPin> {
	const save = basename(savePath);
	const places = placesOf(savePath, keptDir);
	const records = await readPinRecords(places.kept);
	const own = records.filter(record => record.save === save && isOfRun(record, places));
	if (own.length > 0) {
		const record = own.length === 1 ? own[0]! : await pinOfPresentSave(savePath, own, places.kept);
		return {...places, name: record.pin, save, record};
	}

	const path = join(places.kept, save);
	const other = records.find(({pin}) => pin === save);
	if (other ?? !exists(path)) {
		const reason = other ? `${path} is a pin of ${join(other.run, other.save)}` : `there is no ${path}`;
		throw new UserError('not-pinned', `${save} is not pinned: ${reason}.`, {path: savePath});
	}

	if (!locateCheckpoint(path)) {
		throw new UserError('not-our-pin', `${path} is not a checkpoint, so it is left alone.`, {dst: path});
	}

	return {...places, name: save, save};
}

/** A file that the trainer overwrites may have a pin for each of several steps. */
async function pinOfPresentSave(savePath: string, records: PinRecord[], kept: string): Promise<PinRecord> {
	const summary = await summariseFiles(savePath);
	const record = records.find(({stamp}) => stamp === summary?.stamp);
	if (!record) {
		const pins = records.map(({pin}) => join(kept, pin));
		const message = `${basename(savePath)} has several pins. Name the one to release: ${listSome(pins)}.`;
		throw new UserError('several-pins', message, {pins});
	}

	return record;
}

/** The pin and all in it, with the files beside it that were pinned as part of the same save. */
function listEntries({kept, name, record}: FoundPin): TreeEntry[] {
	const beside = record?.files.map(file => file.name).filter(file => dirname(file) === dirname(name)) ?? [];
	return [...new Set([name, ...beside])].flatMap(top => [...walkTree(kept, top, {followsLinks: false})]);
}

/** What someone has added to a pin, or changed in it, is not ours to delete. */
function requireAsPinned(files: TreeEntry[], {kept, name, run, record}: FoundPin & {record: PinRecord}): void {
	const recorded = new Map(record.files.map(file => [file.name, file]));
	const strangers = files.filter(({name: fileName, stats}) => {
		const file = recorded.get(fileName);
		if (!file || stats.kind !== 'file') {
			return true;
		}

		// A hard link changes whenever the trainer writes to the original.
		const isLinked = statOf(join(run, file.source))?.identity === stats.identity;
		return !isLinked && (stats.size !== file.size || Math.floor(stats.modifiedAt / 1000) !== file.modified);
	}).map(file => file.name);

	if (strangers.length > 0) {
		const path = join(kept, name);
		const problem = `${path} holds files that were added or changed after it was pinned: ${listSome(strangers)}.`;
		throw new UserError('unknown-files', `${problem} Move them out first.`, {path, files: strangers});
	}
}
