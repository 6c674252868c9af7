// Deletes a pin: only what ckptop made, and the only copy of a save only when told to.
import {UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {listSome} from '../../../core/text.js';
import type {Control} from '../../../engine/control.js';
import {type PinRecord, findPinAt, readPinRecords} from '../../../output/pin-records.js';
import {summariseFiles} from '../../../saves/file-summary.js';
import {takeInventory} from '../../../saves/inventory.js';
import {locateCheckpoint} from '../../../saves/open.js';
import {capabilitiesOf} from '../../../storage/back-ends.js';
import {exists, isStray, linkStatOf, realPath, refresh, statOf} from '../../../storage/files.js';
import {basename, dirname, join} from '../../../storage/location.js';
import {findLease, whileReading} from '../../leases.js';
import {runOf} from '../hold/place.js';
import {companionsOf, recordsOfRun, runBeside, runsOf, sharedFilesOf} from '../pins.js';
import {markersFirst, removeEntries, removeIfEmpty} from '../remove.js';
import {type TreeEntry, walkTree} from '../tree.js';
import {haveSameBytes} from './checksums.js';
import {mayHoldUnrecordedPins, placesOf, wholeSaveOf} from './places.js';
import {findTwinPin, removePinRecord} from './record.js';

export type UnpinOptions = {keptDir?: string; yes?: boolean; bestBy?: string};

export type Unpinned = {src: string; dst: string; was_only_copy: boolean};

/** A pin, with the run that it was made from. Those of ckptop 0.1 have no record. */
type FoundPin = {kept: string; name: string; run: string; save: string; record?: PinRecord};

/** `source` names the save in its run, where it may be no more, or the pin itself. */
export async function unpin(source: string, options: UnpinOptions, control: Control): Promise<Unpinned> {
	const pin = findByOwnPath(source, options) ?? await findBySave(wholeSaveOf(source), options);
	if (!pin.record && !mayHoldUnrecordedPins(pin.run, pin.kept)) {
		throw notOurPin(pin, 'it may be a save of another run');
	}

	if (options.bestBy !== undefined && pin.record?.best_by !== options.bestBy) {
		const dst = join(pin.kept, pin.name);
		throw new UserError('not-our-pin', `${dst} was not pinned only for its ${options.bestBy}, so it stays.`, {dst});
	}

	// The lease keeps prune from deleting the save on the strength of this pin. A save that is only a link to the pin
	// gets none, since that would be a lease on the pin.
	const [save, copy] = [join(pin.run, pin.save), join(pin.kept, pin.name)];
	const isLink = statOf(save)?.identity === statOf(copy)?.identity;
	const released = await whileReading(isLink ? [] : [save], async () => release(pin, options, control));
	const twin = await findTwinPin([pin.run], pin.kept, pin.save);
	if (twin !== undefined) {
		await unpin(twin, {...options, keptDir: undefined}, control);
	}

	return released;
}

async function release(pin: FoundPin, {yes}: UnpinOptions, control: Control): Promise<Unpinned> {
	const {kept, name, run, save, record} = pin;
	const paths = {src: join(run, save), dst: join(kept, name)};
	const tops = [name, ...record ? companionsOf(record) : []];
	const entries = tops.flatMap(top => [...walkTree(kept, top, {followsLinks: false})]);
	const files = entries.filter(entry => entry.stats.kind !== 'directory' && !isStray(basename(entry.name)));
	if (record) {
		assertAsPinned(files, {...pin, record});
	}

	const isOnlyCopy = !await hasOriginal(files, pin, control);
	if (isOnlyCopy && !record) {
		throw notOurPin(pin, `${paths.src} is not there with the same bytes`);
	}

	if (isOnlyCopy && !yes) {
		const reason = exists(paths.src) ? 'has changed' : 'is gone';
		const problem = `${paths.dst} is the only copy, since ${paths.src} ${reason}.`;
		throw new UserError('only-copy', `${problem} Add ${mention('yes')} to delete it for good.`, paths);
	}

	const lease = await findLease(tops.map(top => join(kept, top)));
	if (lease) {
		const message = `${paths.dst} is in use by process ${lease.pid}. Release it once that has finished.`;
		throw new UserError('in-use', message, {...paths, pid: lease.pid});
	}

	control.signal?.throwIfAborted();
	await removeEntries(markersFirst(entries, takeInventory(paths.dst, [])));
	await removePinRecord(kept, name);
	if (name.includes('/')) {
		await removeIfEmpty(dirname(paths.dst));
	}

	return {...paths, was_only_copy: isOnlyCopy};
}

/** Whether the run still has every byte of the pin. */
async function hasOriginal(files: TreeEntry[], {run, save, record}: FoundPin, control: Control): Promise<boolean> {
	if (files.length === 0 || files.some(({stats}) => stats.kind !== 'file')) {
		return false;
	}

	refresh(join(run, save));
	// An object cannot change and keep its ETag, so nothing need be downloaded.
	const summary = capabilitiesOf(run).hasContentVersions ? await summariseFiles(join(run, save)) : undefined;
	if (summary && summary.stamp === record?.stamp && sharedFilesOf(record).length === 0) {
		return true;
	}

	const recorded = new Map(record?.files.map(file => [file.name, file]));
	const pairs = files.map(({name, path}) => {
		const {source = name, sha256} = recorded.get(name) ?? {};
		return {copy: path, original: join(run, source), sha256};
	});
	return haveSameBytes(pairs, control);
}

function notOurPin({kept, name, run, save}: FoundPin, reason: string): UserError {
	const paths = {src: join(run, save), dst: join(kept, name)};
	const problem = `There is no record that ckptop pinned ${paths.dst}, and ${reason}, so it is left alone.`;
	return new UserError('not-our-pin', `${problem} If you no longer need it, delete it yourself.`, paths);
}

function findByOwnPath(path: string, {keptDir}: UnpinOptions): FoundPin | undefined {
	const [parent, name] = [dirname(path), basename(path)];
	const found = findPinAt(path);
	if (found && linkStatOf(path)) {
		const {kept, record} = found;
		const runs = runsOf({is_beside_run: true, ...record}, realPath(kept));
		const run = runs.find(run => exists(join(run, record.save))) ?? runs.find(run => exists(run)) ?? record.run;
		return {kept, name: record.pin, run, save: record.save, record};
	}

	const isInDefaultPlace = keptDir === undefined && parent.endsWith('-kept') && linkStatOf(path) !== undefined;
	return isInDefaultPlace ? {kept: realPath(parent), name, run: runBeside(parent), save: name} : undefined;
}

async function findBySave(path: string, {keptDir}: UnpinOptions): Promise<FoundPin> {
	const [root, save] = [runOf(path), basename(path)];
	const places = placesOf(root, keptDir);
	const {kept} = places;
	const records = await readPinRecords(kept);
	const fileSummary = await summariseFiles(path);
	const own = recordsOfRun(records, places, [{name: save, fileSummary}]).filter(record => record.save === save);
	// A file that the trainer overwrites may have a pin for each of several steps.
	const record = own.length === 1 ? own[0] : own.find(({stamp}) => stamp === fileSummary?.stamp);
	if (record) {
		return {...places, name: record.pin, save, record};
	}

	if (own.length > 0) {
		const pins = own.map(({pin}) => join(kept, pin));
		const message = `${save} has several pins. Name the one to release: ${listSome(pins)}.`;
		throw new UserError('several-pins', message, {pins});
	}

	const copy = join(kept, save);
	const other = records.find(({pin}) => pin === save);
	if (other ?? !exists(copy)) {
		const reason = other ? `${copy} is a pin of ${join(other.run, other.save)}` : `there is no ${copy}`;
		throw new UserError('not-pinned', `${save} is not pinned: ${reason}.`, {path});
	}

	const unrecorded = {kept, name: save, run: root, save};
	if (!locateCheckpoint(copy)) {
		throw notOurPin(unrecorded, 'it is not a checkpoint');
	}

	return unrecorded;
}

/** What someone has added to a pin, or changed in it, is not ours to delete. */
function assertAsPinned(files: TreeEntry[], {kept, name, run, record}: FoundPin & {record: PinRecord}): void {
	const recorded = new Map(record.files.map(file => [file.name, file]));
	const strangers = files.filter(({name: fileName, stats}) => {
		const file = recorded.get(fileName);
		if (!file || stats.kind !== 'file') {
			return true;
		}

		// A hard link changes whenever the trainer writes to the original.
		const isLinked = statOf(join(run, file.source))?.identity === stats.identity;
		const isTouched = file.modified !== undefined && Math.floor(stats.modifiedAt / 1000) !== file.modified;
		return !isLinked && (stats.size !== file.size || isTouched);
	}).map(file => file.name);

	if (strangers.length > 0) {
		const path = join(kept, name);
		const problem = `${path} holds files that were added or changed after it was pinned: ${listSome(strangers)}.`;
		throw new UserError('unknown-files', `${problem} Move them out first.`, {path, files: strangers});
	}
}
