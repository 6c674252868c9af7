// Copies a pin back into a run, under the name that the save had there.
import {DamageError, FileError, UserError, messageOf} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {listSome} from '../../../core/text.js';
import type {Control} from '../../../engine/control.js';
import {verifyCheckpoint} from '../../../models/examine/verify.js';
import {howToResume} from '../../../models/resuming/advice.js';
import {
	type PinRecord, type RecordedPin, findPinAt, hasChecksums, readPinRecords, recordsFolder,
} from '../../../output/pin-records.js';
import {findStagingHome} from '../../../output/staging-home.js';
import {notACheckpoint} from '../../../saves/foreign.js';
import {takeInventory} from '../../../saves/inventory.js';
import {parseSaveName} from '../../../saves/names.js';
import {readTracker, trackerNaming} from '../../../saves/trackers.js';
import type {Trainer} from '../../../saves/trainer.js';
import {capabilitiesOf} from '../../../storage/back-ends.js';
import {
	exists, isFile, linkStatOf, namesIn, nearestExisting, realPath, refresh, sync, writeFile,
} from '../../../storage/files.js';
import {createStaging, recoverStagings} from '../../../storage/local/staging.js';
import {basename, dirname, isWithin, join} from '../../../storage/location.js';
import {entryAt} from '../../entries.js';
import {whileReading} from '../../leases.js';
import {openLedgerOf} from '../../ledger/open.js';
import {Scores, recordScore} from '../../ledger/scores.js';
import {writeTimeOf} from '../../order.js';
import {loadSave} from '../../read-run.js';
import {companionsOf, pinOriginOf, pathOfPin, runsOf, sharedFilesOf} from '../pins.js';
import {twinRunOf} from '../twin.js';
import {findPinDamage} from './checksums.js';
import {
	type Copy, type CopyDigests, type MemoryGuards,
	bytesToCopy, digestOriginals, listCopies, stageCopy, topEntriesOf, uploadCopy,
} from './copy.js';
import {findTwinPin} from './record.js';

export type Restored = {
	src: string;
	/** The restored save. */
	dst: string;
	/** The run that the save was pinned from, and its step there. A pin of an earlier release may not say. */
	from_run: string | null;
	step: number | null;
	bytes: number;
	/** How the pin was checked. The pins of earlier releases have no checksums, and are verified like any save. */
	checked_by: 'sha256' | 'verify';
	/** How to resume from it. */
	resume: string;
	warnings: string[];
};

/** `destination` is the directory of the run, which need not exist, or the save's own path in it. */
export async function restoreFromPin(
	source: string,
	destination: string,
	control: Control,
	{fromRun, ...guards}: MemoryGuards & {fromRun?: string} = {},
): Promise<Restored> {
	if (!exists(source)) {
		throw new UserError('not-found', `${source} does not exist.`, {path: source});
	}

	const named = findPinAt(realPath(source));
	const name = named?.record.save ?? basename(realPath(source));
	const run = realPath(basename(destination) === name ? dirname(destination) : destination);
	if (!named && fromRun !== undefined) {
		throw new UserError('not-pinned', `${source} has no record of the run that it is from.`, {path: source});
	}

	const pin = named && await choosePin(named, run, fromRun);
	const path = pin ? pathOfPin(pin) : realPath(source);
	return whileReading([path], async () => restorePin({path, pin}, run, guards, control));
}

/** Where runs share a kept directory, a save's bare name there is that of whichever run pinned it first. */
async function choosePin(named: RecordedPin, run: string, fromRun: string | undefined): Promise<RecordedPin> {
	const {kept, record} = named;
	const path = pathOfPin(named);
	const records = record.pin.includes('/') ? [] : await readPinRecords(kept);
	const others = records.filter(({pin}) => pin !== record.pin && basename(pin) === record.pin);
	const isFrom = (candidate: PinRecord, directory: string): boolean =>
		runsOf(candidate, kept).some(place => place === directory || place === realPath(directory));
	const candidates = [record, ...others];
	const pins = candidates.map(({pin, run}) => ({path: join(kept, pin), run}));
	const lines = pins.map(pin => `\n  ${pin.path}, from ${pin.run}`).join('');
	if (fromRun !== undefined) {
		const chosen = candidates.find(candidate => isFrom(candidate, fromRun));
		if (!chosen) {
			throw new UserError('not-pinned', `No pin of ${record.save} is from ${fromRun}:${lines}`, {path, pins});
		}

		return {kept, record: chosen};
	}

	// `<run>-kept` names its run, and so does a pin's own run as the destination.
	const isPlain = candidates.some(candidate => isFrom(candidate, run))
		? isFrom(record, run)
		: others.length === 0 || record.is_beside_run === true;
	if (!isPlain) {
		const message = `${kept} has pins of ${record.save} from several runs. Say which with ${mention('fromRun')}:`;
		throw new UserError('several-pins', message + lines, {path, pins});
	}

	return named;
}

type Source = {path: string; pin: RecordedPin | undefined};

async function restorePin(
	{path: source, pin}: Source,
	run: string,
	guards: MemoryGuards,
	control: Control,
): Promise<Restored> {
	const name = pin?.record.save ?? basename(source);
	const save = join(run, name);
	const {copies, warnings} = pin ? listRecorded(pin, run) : listUnrecorded(source);
	assertFit(run, source);

	const home = capabilitiesOf(run).hasAtomicRename ? findStagingHome(save, false).home : undefined;
	warnings.push(...home === undefined ? [] : recoverStagings(home, save));
	assertAbsent(run, copies);
	const isProved = pin !== undefined && hasChecksums(pin.record);
	await (isProved ? assertAsRecorded(pin, {quick: true}, control) : assertVerifies(source, control));
	const assertSound = async (digests: CopyDigests): Promise<void> => {
		const copied = new Map(copies.map(({name, newName}) => [name, digests.get(newName)]));
		if (isProved && pin.record.files.some(({name, sha256}) => copied.get(name) !== sha256)) {
			await assertAsRecorded(pin, {}, control);
			throw new FileError('EIO', `${source} gave other bytes each time it was read.`, {path: source});
		}
	};

	if (home === undefined) {
		const digests = await digestOriginals(copies, control);
		await assertSound(digests);
		await uploadCopy(copies, {destination: run, digests}, control);
	} else {
		const staging = createStaging(home, save);
		try {
			const {digests, placements} = await stageCopy(staging, copies, {destination: run, guards}, control);
			await assertSound(digests);
			assertAbsent(run, copies);
			await staging.commit(placements);
		} finally {
			staging.discard();
		}
	}

	warnings.push(...await pointTrackerAt(save, takeInventory(save)!.trainer));
	if (pin) {
		await restoreScores(pin.record, save).catch((error: unknown) => {
			warnings.push(`The pin's scores could not be recorded for ${save}. ${messageOf(error)}`);
		});
		warnings.push(...await restoreTwin(pin, run, guards, control));
	}

	return {
		src: source,
		dst: save,
		from_run: pin?.record.run ?? null,
		step: pin?.record.step ?? null,
		bytes: bytesToCopy(copies),
		checked_by: isProved ? 'sha256' : 'verify',
		resume: await howToResume(save),
		warnings,
	};
}

/** A copy may have other times than the save that was scored, and so another identity in the ledger. */
async function restoreScores(record: PinRecord, path: string): Promise<void> {
	const {metrics, logged = {}} = pinOriginOf(record).score;
	const save = Object.keys(logged).length > 0 ? await loadSave(await entryAt(path)) : undefined;
	const identity = save?.metadata?.identity;
	if (save && identity !== undefined) {
		const {ledger, key} = await openLedgerOf({path, identity, writtenAt: writeTimeOf(save)});
		const scores = await Scores.read(ledger, ledger.relatives([identity]));
		// What the ledger still knows of these weights may be newer than the pin's record.
		await recordScore(ledger, key, {metrics: {...metrics, ...scores.of(identity).metrics}, logged});
	}
}

/** Returns what to tell users. */
async function restoreTwin(
	{kept, record}: RecordedPin,
	run: string,
	guards: MemoryGuards,
	control: Control,
): Promise<string[]> {
	const source = await findTwinPin(runsOf(record, kept).toReversed(), kept, record.save);
	if (source === undefined) {
		return [];
	}

	const twinRun = twinRunOf(run);
	if (twinRun === undefined) {
		return [`${source} belongs with this save. It is restored too if the run is named ${basename(record.run)}.`];
	}

	if (exists(join(twinRun, record.save))) {
		return [`${join(twinRun, record.save)} stays, although it may differ from its pin ${source}.`];
	}

	const {warnings} = await whileReading([source], async () =>
		restorePin({path: source, pin: findPinAt(source)}, realPath(twinRun), guards, control));
	return warnings;
}

type Listed = {copies: Copy[]; warnings: string[]};

function listRecorded({kept, record}: RecordedPin, run: string): Listed {
	const sources = new Map(record.files.map(({name, source}) => [name, source]));
	const times = new Map(record.files.map(file => [file.name, file.source_modified_ms]));
	const companions = companionsOf(record).map(name => ({name, newName: sources.get(name)!}));
	const all = listCopies(kept, [...companions, {name: record.pin, newName: record.save}]).map(copy => {
		// With the time of its upload, an old save would pass for the first of a new attempt.
		const modifiedAt = times.get(copy.name) ?? copy.stats.modifiedAt;
		return {...copy, stats: {...copy.stats, modifiedAt}};
	});
	const added = all.filter(({name, stats}) => stats.kind === 'file' && !sources.has(name));
	const names = added.map(({newName}) => newName);
	const warnings = added.length > 0 ? [`Left out, since they were added to the pin later: ${listSome(names)}.`] : [];

	// State that the trainer keeps outside the save goes back there, unless the run has such a file now.
	const shared = sharedFilesOf(record);
	const blocked = shared.filter(({source}) => linkStatOf(join(run, source)));
	warnings.push(...blocked.map(({name, source}) => `${join(run, source)} stays, and may be of another save. `
		+ `For the trainer to resume from ${record.save}, it must be the ${basename(name)} that is now in that save.`));
	const goesOutside = ({name}: Copy): boolean => shared.some(file => file.name === name && !blocked.includes(file));
	const outside = all.filter(copy => goesOutside(copy)).map(copy => ({...copy, newName: sources.get(copy.name)!}));
	return {copies: [...outside, ...all.filter(copy => !added.includes(copy) && !goesOutside(copy))], warnings};
}

/** A pin of ckptop 0.1 has the name of its save. */
function listUnrecorded(source: string): Listed {
	const inventory = takeInventory(source)!;
	if (inventory.parts.length === 0) {
		throw notACheckpoint(source);
	}

	const names = isFile(source) ? inventory.files.map(({name}) => name).toReversed() : [basename(source)];
	return {copies: listCopies(dirname(source), names.map(name => ({name, newName: name}))), warnings: []};
}

function assertFit(run: string, source: string): void {
	if (isWithin(run, source) || namesIn(run).includes(recordsFolder)) {
		const problem = isWithin(run, source) ? 'lies in the pin' : 'holds pins';
		const message = `${run} ${problem}. Give the directory of a run.`;
		throw new UserError('destination-overlaps-input', message, {path: run, input: source});
	}

	const blocker = nearestExisting(run);
	if (isFile(blocker)) {
		throw new UserError('not-replaceable', `${blocker} is a file. Give the directory of a run.`, {path: blocker});
	}
}

function assertAbsent(run: string, copies: Copy[]): void {
	refresh(run);
	const path = topEntriesOf(copies).map(({newName}) => join(run, newName)).findLast(target => linkStatOf(target));
	if (path !== undefined) {
		const message = `${path} already exists, and a save is never replaced. Move it away, or restore elsewhere.`;
		throw new UserError('destination-exists', message, {path});
	}
}

async function assertAsRecorded(pin: RecordedPin, options: {quick?: boolean}, control: Control): Promise<void> {
	const [problem] = await findPinDamage(pin, options, control);
	if (problem) {
		const path = join(pin.kept, pin.record.pin);
		throw new DamageError({...problem, message: `${path} is ${problem.status}: ${problem.message}`});
	}
}

async function assertVerifies(source: string, control: Control): Promise<void> {
	const {status, problems} = await verifyCheckpoint(source, {}, control);
	if (status !== 'ok') {
		throw new DamageError({status, message: `${source} is ${status}: ${problems[0]?.message}`});
	}
}

/**
Some trainers start from scratch unless a tracker file names a save, so a run that has only this save gets one.
Any other run is left as it is. Returns what to tell users.
*/
async function pointTrackerAt(save: string, trainer: Trainer): Promise<string[]> {
	const [run, name] = [dirname(save), basename(save)];
	const {series = name} = parseSaveName(name);
	const tracker = trackerNaming(trainer, name);
	if (!tracker) {
		return [];
	}

	const file = join(run, tracker.file);
	const hasOtherSaves = namesIn(run).some(other => other !== name && parseSaveName(other).series === series);
	if (hasOtherSaves || linkStatOf(file)) {
		const advice = `${file} does not name ${name}. To resume from it, write ${tracker.value} there.`;
		return readTracker(file).includes(name) ? [] : [advice];
	}

	writeFile(file, tracker.value, 'create-new');
	await sync(file);
	return [];
}
