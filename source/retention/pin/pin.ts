import {UserError} from '../../checkpoint/errors.js';
import {copyPermissions} from '../../destination/permissions.js';
import type {Control} from '../../engine/control.js';
import {entryAt} from '../../runs/entries.js';
import {loadSave} from '../../runs/read-run.js';
import {type Save, hasChanged, lastingName} from '../../runs/save.js';
import {isUnfinished, problemsOf, statusOf} from '../../runs/status.js';
import {whileReading} from '../../state/leases.js';
import {changedError} from '../../storage/errors.js';
import {exists, isStray, linkStatOf, makeDirectory, sync, writeFile} from '../../storage/files.js';
import {createStaging, recoverStagings} from '../../storage/local/staging.js';
import {shortHash} from '../../storage/local/staging-owner.js';
import {basename, dirname, join} from '../../storage/location.js';
import {outputDirectory} from '../../storage/transaction.js';
import {walkTree} from '../tree.js';
import {type Copy, type CopyMethod, copyInto} from './copy.js';
import {placesOf, saveAround} from './places.js';
import {type PinRecord, type Places, isOfRun, newRecord, readPinRecords, recordNameOf} from './records.js';
import {haveSameBytes} from './same-bytes.js';

export type PinOptions = {link?: boolean; keptDir?: string};

export type Pinned = {src: string; dst: string; method: CopyMethod | 'already'; bytes: number; warnings: string[]};

/** A save, and where its pin would go: in `folder` of the kept directory, which is empty for the directory itself. */
type Target = {save: Save; places: Places; folder: string; copies: Copy[]};

/** Keeps a whole save beside its run, out of the trainer's reach. The pin appears complete or not at all. */
export async function pin(source: string, options: PinOptions, control: Control): Promise<Pinned> {
	const save = await loadPinnable(source);
	const places = placesOf(save.path, options.keptDir);
	const copies = listCopies(save);
	const warnings = [
		...recoverStagings(places.kept, join(places.kept, lastingName(save))),
		...problemsOf(save).slice(0, 1).map(problem => `${save.name} is damaged: ${problem}`),
	];

	const {target, isPinned} = await findTarget({save, places, copies}, control);
	const bytes = filesOf(copies).reduce((sum, {stats}) => sum + stats.size, 0);
	const result = {src: save.path, dst: join(places.kept, pinNameOf(target)), bytes, warnings};
	if (isPinned) {
		return {...result, method: 'already'};
	}

	const isOverwrittenInPlace = lastingName(save) !== save.name;
	if (options.link && isOverwrittenInPlace) {
		warnings.push(`The trainer overwrites ${save.name}, and a hard link would change with it, so this is a copy.`);
	}

	const link = options.link === true && !isOverwrittenInPlace;
	return {...result, method: await whileReading([save.path], async () => makePin(target, {link}, control))};
}

async function loadPinnable(source: string): Promise<Save> {
	if (!exists(source)) {
		throw new UserError('not-found', `${source} does not exist.`, {path: source});
	}

	const save = await loadSave(await entryAt(saveAround(source)));
	if (!save?.fileSummary || save.metadata?.format === undefined) {
		const message = save?.metadata?.error ?? `${source} is not a checkpoint that ckptop reads.`;
		throw new UserError('not-a-checkpoint', message, {path: source});
	}

	if (save.metadata.format === 'forge') {
		const message = `${source} is in a forge repository, which rotates nothing away, so it needs no pin.`;
		throw new UserError('forge-repository', message, {path: source});
	}

	// With a stall time of 0, a save counts as unfinished only if files are missing, and not because it is recent.
	if (isUnfinished(statusOf(save, Date.now(), 0))) {
		const message = `${save.name} is not complete, so it cannot be pinned. ${problemsOf(save)[0] ?? ''}`;
		throw new UserError('incomplete', message.trim(), {path: save.path});
	}

	return save;
}

/** Everything in the save, known or not, through symbolic links. */
function listCopies(save: Save): Copy[] {
	const copies = [...save.companions, save.name].flatMap(name => {
		const pinnedTop = lastingName({...save, name});
		return [...walkTree(dirname(save.path), name, {followsLinks: true})]
			.filter(entry => !isStray(basename(entry.name)) || entry.stats.kind === 'directory')
			.map(entry => ({...entry, pinnedName: pinnedTop + entry.name.slice(name.length)}));
	});

	const special = copies.find(({stats}) => stats.kind === 'link' || stats.kind === 'other');
	if (special) {
		const what = special.stats.kind === 'link' ? 'a link that leads nowhere' : 'a pipe, socket or device';
		const message = `${special.path} is ${what}, so the pin could not hold the whole save. Move it away first.`;
		throw new UserError('cannot-copy', message, {path: special.path});
	}

	return copies;
}

const filesOf = (copies: Copy[]): Copy[] => copies.filter(({stats}) => stats.kind === 'file');

const pinNameOf = ({folder, save}: Target): string => join(folder, lastingName(save));

/** The entries that the pin adds to its folder. The save's own is the last. */
const topEntriesOf = ({copies}: Target): Copy[] => copies.filter(({name}) => !name.includes('/'));

/** Runs may share a kept directory, so where another run has the name, the pin goes into a folder for this run. */
async function findTarget(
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

const pathInPin = ({places, folder}: Target, {pinnedName}: Copy): string => join(places.kept, folder, pinnedName);

const isFree = (target: Target): boolean => topEntriesOf(target).every(copy => !linkStatOf(pathInPin(target, copy)));

function isInPlace(target: Target): boolean {
	return filesOf(target.copies).every(copy => linkStatOf(pathInPin(target, copy))?.size === copy.stats.size);
}

function takenError(target: Target, statement: string): UserError {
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

async function makePin(target: Target, options: {link: boolean}, control: Control): Promise<CopyMethod> {
	const {save, places: {kept}} = target;
	const staging = createStaging(kept, join(kept, lastingName(save)));
	try {
		const staged = join(staging.path, outputDirectory);
		const method = await copyInto(staged, target.copies, options, control);
		if (await hasChanged(save)) {
			throw changedError(save.path);
		}

		const entries = topEntriesOf(target);
		for (const copy of entries) {
			copyPermissions(join(staged, copy.pinnedName), {original: copy.path, destination: pathInPin(target, copy)});
		}

		await writeRecord(join(staging.path, 'record.json'), target, staged);
		// The copy may have taken hours, and a commit replaces whatever is in its way.
		if (!isFree(target)) {
			throw takenError(target, 'has appeared since the copy began. Run the command again.');
		}

		await staging.commit([
			{staged: 'record.json', target: join(kept, recordNameOf(pinNameOf(target)))},
			...entries.map(copy => ({staged: join(outputDirectory, copy.pinnedName), target: pathInPin(target, copy)})),
		]);
		return method;
	} finally {
		staging.discard();
	}
}

/** `directory` is where the pinned files lie at the moment. */
async function writeRecord(file: string, target: Target, directory: string): Promise<void> {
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
