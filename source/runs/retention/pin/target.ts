// Where a save's pin goes, and whether it is there already.
import {UserError} from '../../../core/errors.js';
import type {Control} from '../../../engine/control.js';
import {type Save, lastingName} from '../../save.js';
import {linkStatOf, makeDirectory, sync, writeFile} from '../../../storage/files.js';
import {shortHash} from '../../../storage/local/staging-owner.js';
import {basename, dirname, join} from '../../../storage/location.js';
import type {Copy} from './copy.js';
import {type PinRecord, type Places, isOfRun, newRecord, readPinRecords, recordNameOf} from './records.js';
import {haveSameBytes} from './same-bytes.js';

/** A save, and where its pin would go: in `folder` of the kept directory, which is empty for the directory itself. */
export type Target = {save: Save; places: Places; folder: string; copies: Copy[]};

export const filesOf = (copies: Copy[]): Copy[] => copies.filter(({stats}) => stats.kind === 'file');

export const pinNameOf = ({folder, save}: Target): string => join(folder, lastingName(save));

/** The entries that the pin adds to its folder. The save's own is the last. */
export const topEntriesOf = ({copies}: Target): Copy[] => copies.filter(({name}) => !name.includes('/'));

/** Runs may share a kept directory, so where another run has the name, the pin goes into a folder for this run. */
export async function findTarget(
	wanted: Omit<Target, 'folder'>,
	control: Control,
): Promise<{target: Target; isPinned: boolean}> {
	const {save, places} = wanted;
	const records = await readPinRecords(places.kept);
	const direct = {...wanted, folder: ''};
	const apart = {...wanted, folder: `${runLabel(places.run)}-${shortHash(places.run).slice(0, 6)}`};
	const recordOf = (target: Target): PinRecord | undefined => records.find(({pin}) => pin === pinNameOf(target));

	const own = [direct, apart].find(target => recordOf(target) && isOfRun(recordOf(target)!, places));
	if (own) {
		const isCurrent = recordOf(own)!.stamp === save.fileSummary!.stamp && isInPlace(own);
		if (!isCurrent && !await adopt(own, control)) {
			throw takenError(own, `holds another save of ${save.name}. Release it first with --undo, or move it away.`);
		}

		return {target: own, isPinned: true};
	}

	if (isFree(direct)) {
		return {target: direct, isPinned: false};
	}

	if (!recordOf(direct) && await adopt(direct, control)) {
		return {target: direct, isPinned: true};
	}

	if (!isFree(apart)) {
		throw takenError(apart, 'already exists, and is not a pin of this save. Move it away first.');
	}

	return {target: apart, isPinned: false};
}

const runLabel = (run: string): string => basename(/^checkpoints?$/.test(basename(run)) ? dirname(run) : run);

export function pathInPin({places, folder}: Target, {pinnedName}: Copy): string {
	return join(places.kept, folder, pinnedName);
}

export function isFree(target: Target): boolean {
	return topEntriesOf(target).every(copy => !linkStatOf(pathInPin(target, copy)));
}

function isInPlace(target: Target): boolean {
	return filesOf(target.copies).every(copy => linkStatOf(pathInPin(target, copy))?.size === copy.stats.size);
}

export function takenError(target: Target, statement: string): UserError {
	const path = join(target.places.kept, pinNameOf(target));
	return new UserError('destination-exists', `${path} ${statement}`, {path});
}

/** Records what lies at the target as this save's pin, if it has the same bytes. ckptop 0.1 kept no records. */
async function adopt(target: Target, control: Control): Promise<boolean> {
	const pairs = filesOf(target.copies).map(copy => ({copy: pathInPin(target, copy), original: copy.path}));
	if (!await haveSameBytes(pairs, control)) {
		return false;
	}

	const {kept} = target.places;
	await writeRecord(join(kept, recordNameOf(pinNameOf(target))), target, join(kept, target.folder));
	return true;
}

/** `directory` is where the pinned files lie at the moment. */
export async function writeRecord(file: string, target: Target, directory: string): Promise<void> {
	const {save, places, folder, copies} = target;
	const files = filesOf(copies).map(({name, pinnedName}) => {
		const {size, modifiedAt} = linkStatOf(join(directory, pinnedName))!;
		return {name: join(folder, pinnedName), source: name, size, modified: Math.floor(modifiedAt / 1000)};
	});
	const record = newRecord(places, {pin: pinNameOf(target), save: save.name, stamp: save.fileSummary!.stamp, files});
	makeDirectory(dirname(file));
	writeFile(file, `${JSON.stringify(record, undefined, '\t')}\n`);
	await sync(file);
}
