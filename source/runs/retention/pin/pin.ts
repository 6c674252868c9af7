// Keeps a whole save out of the trainer's reach. The pin appears complete or not at all.
import {refuseUnlessAllowed} from '../../../core/allow.js';
import {DamageError, type Fault, UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import type {Control} from '../../../engine/control.js';
import type {Verdict} from '../../../models/examine/verify.js';
import {type PinRecord, checksumsNameOf, hasChecksums, readPinRecords} from '../../../output/pin-records.js';
import {summariseFiles} from '../../../saves/file-summary.js';
import {notACheckpoint} from '../../../saves/foreign.js';
import {takeInventory} from '../../../saves/inventory.js';
import {capabilitiesOf} from '../../../storage/back-ends.js';
import {changedError} from '../../../storage/errors.js';
import {exists, isFile, linkStatOf, refresh} from '../../../storage/files.js';
import {requireLocal} from '../../../storage/local/disk.js';
import {shortHash} from '../../../storage/local/staging-owner.js';
import {createStaging, recoverStagings} from '../../../storage/local/staging.js';
import {basename, dirname, join, relative} from '../../../storage/location.js';
import {outputDirectory} from '../../../storage/transaction.js';
import {entryAt} from '../../entries.js';
import {whileReading} from '../../leases.js';
import {writeVerdict} from '../../ledger/verdicts.js';
import {verifyAndStore} from '../../verify-save.js';
import {type SaveScores, loadSave, scoresOf} from '../../read-run.js';
import {keptDirectory} from '../../root.js';
import {type Save, hasChanged, lastingName, stepOf} from '../../save.js';
import {isUnfinished, problemsOf, statusOf} from '../../status.js';
import {originalStampOf} from '../hold/hold.js';
import {runOf} from '../hold/place.js';
import {type PinPlaces, isPinOf, recordsOfRun} from '../pins.js';
import {twinKeptDirectory, twinRunOf} from '../twin.js';
import {findPinDamage, haveSameBytes} from './checksums.js';
import {
	type Copy, type CopyDigests, type CopyMethod, type MemoryGuards,
	bytesToCopy, digestOriginals, filesAmong, listCopies, stageCopy, topEntriesOf, uploadCopy,
} from './copy.js';
import {mayHoldUnrecordedPins, placesOf, wholeSaveOf} from './places.js';
import {addScores, findPinOf, finiteScores, removePinRecord, withScores, writePinRecord} from './record.js';

export type PinOptions = MemoryGuards & {
	link?: boolean;
	keptDir?: string;
	logs?: string[];
	allow?: readonly string[];
	bestBy?: string;
};

export type Pinned = {
	src: string;
	dst: string;
	method: CopyMethod | 'already';
	/** What verifying the save found. */
	status: 'ok' | Fault;
	bytes: number;
	/** The file that `sha256sum -c` reads, in the kept directory. */
	checksums: string;
	/** The pin of the save that belongs with this one, such as OpenRLHF's critic. */
	twin?: string;
	warnings: string[];
};

/** A save, and where its pin goes: in `folder` of the kept directory, which is empty for the directory itself. */
type PinJob = PinPlaces & {
	save: Save;
	/** The stamp of the save's files in the run. */
	stamp: string;
	copies: Copy[];
	scores: SaveScores;
	bestBy: string | undefined;
	folder: string;
};

const pinNameOf = ({folder, save}: PinJob): string => join(folder, lastingName(save));
const stamped = ({save: {name, path}, stamp}: PinJob) => ({name, path, fileSummary: {stamp}});
const pathInPin = ({kept, folder}: PinJob, {newName}: Copy): string => join(kept, folder, newName);

export async function pinSave(source: string, options: PinOptions, control: Control): Promise<Pinned> {
	const save = await loadPinnable(source);
	const places = placesOf(runOf(save.path), options.keptDir);
	for (const path of options.link ? [save.path, places.kept] : []) {
		requireLocal(path, mention('link'));
	}

	// The twin goes first, so that a save's pin never stands without it.
	const twin = await pinTwin(save, places, options, control);
	const pinned = await whileReading([save.path], async () => makePin(save, places, options, control));
	return {...pinned, twin: twin.dst, warnings: [...twin.warnings, ...pinned.warnings]};
}

async function pinTwin({name}: Save, {run, kept}: PinPlaces, options: PinOptions, control: Control) {
	const twinRun = twinRunOf(run);
	if (twinRun === undefined || !exists(twinRun)) {
		return {dst: undefined, warnings: []};
	}

	const [path, keptDir] = [join(twinRun, name), twinKeptDirectory(run, kept)];
	if (exists(path)) {
		return pinSave(path, {...options, keptDir}, control);
	}

	const isPinned = exists(join(keptDir, name));
	return {dst: undefined, warnings: isPinned ? [] : [`${twinRun} has no ${name}, so that model is not pinned.`]};
}

async function makePin(save: Save, places: PinPlaces, options: PinOptions, control: Control): Promise<Pinned> {
	const {kept} = places;
	const copies = listSave(save);
	const isStaged = capabilitiesOf(kept).hasAtomicRename;
	const recovered = isStaged ? recoverStagings(kept, join(kept, lastingName(save))) : [];
	const {verdict, warnings: damage} = await verifyOriginal(save, options, control);
	const warnings = [...recovered, ...damage];

	const scores = await scoresOf(save, options.logs);
	const stamp = await originalStampOf(save.path) ?? save.fileSummary!.stamp;
	const wanted = {...places, save, stamp, copies, scores, bestBy: options.bestBy, folder: ''};
	const {job, isPinned} = await findPlace(wanted, control);
	const resultOf = (method: Pinned['method']): Pinned => ({
		src: save.path,
		dst: join(kept, pinNameOf(job)),
		method,
		status: verdict.status,
		bytes: bytesToCopy(copies),
		checksums: join(kept, checksumsNameOf(pinNameOf(job))),
		warnings,
	});
	if (isPinned) {
		return resultOf('already');
	}

	const isOverwrittenInPlace = (save.kind === 'other' && isFile(save.path)) || lastingName(save) !== save.name;
	if (options.link && isOverwrittenInPlace) {
		warnings.push(`The trainer may overwrite ${save.name}, and with it a hard link, so this is a copy.`);
	}

	const link = options.link === true && !isOverwrittenInPlace;
	const method = isStaged ? await pinOnDisk(job, {link, guards: options}, control) : await pinInBucket(job, control);
	// A score that was recorded during the copy found no pin to go into.
	const made = await findPinOf(stamped(job), kept);
	await (made && addScores(made, await scoresOf(save, options.logs)));
	const result = resultOf(method);
	await storeVerdictOfPin(result.dst, verdict).catch(() => undefined);
	return result;
}

/** The pin has just been read back, with the bytes of the save that was verified. */
async function storeVerdictOfPin(path: string, verdict: Verdict): Promise<void> {
	const files = await summariseFiles(path);
	if (files && verdict.status === 'ok') {
		await writeVerdict(path, files, undefined, {...verdict, path, evidence: 'sha256'});
	}
}

async function loadPinnable(source: string): Promise<Save> {
	if (!exists(source)) {
		throw new UserError('not-found', `${source} does not exist.`, {path: source});
	}

	const save = await loadSave(await entryAt(wholeSaveOf(source)));
	if (!save?.fileSummary || save.metadata?.format === undefined) {
		const error = save?.metadata?.error;
		throw error === undefined ? notACheckpoint(source) : new UserError('not-a-checkpoint', error, {path: source});
	}

	if (save.metadata.format === 'forge') {
		const message = `${source} is in a forge repository, which rotates nothing away, so it needs no pin.`;
		throw new UserError('forge-repository', message, {path: source});
	}

	// With a stall time of 0, a save counts as unfinished only if files are missing, and not because it is recent.
	if (isUnfinished(statusOf(save, Date.now(), 0))) {
		throw incompleteError(save, problemsOf(save)[0]);
	}

	return save;
}

/** Training state that the trainer keeps outside the save goes inside the pin. */
function listSave(save: Save): Copy[] {
	const directory = dirname(save.path);
	const tops = [...save.companions, save.name].map(name => ({name, newName: lastingName({...save, name})}));
	const shared = takeInventory(save.path, save.companions)!.sharedFiles
		.map(({name, path}) => ({name: relative(directory, path), newName: join(lastingName(save), name)}));
	return [...listCopies(directory, tops), ...listCopies(directory, shared).map(copy => ({...copy, isShared: true}))];
}

function incompleteError({name, path}: Save, problem = ''): UserError {
	return new UserError('incomplete', `${name} is not complete, so it cannot be pinned. ${problem}`.trim(), {path});
}

/** Whoever has a pin lets the run's other saves rotate away, so a stored verdict is not enough. */
async function verifyOriginal(
	save: Save,
	options: PinOptions,
	control: Control,
): Promise<{verdict: Verdict; warnings: string[]}> {
	const verdict = await verifyAndStore(save.path, {}, control);
	const {status, problems: [problem]} = verdict;
	if (status === 'ok') {
		return {verdict, warnings: []};
	}

	if (status === 'incomplete') {
		throw incompleteError(save, problem?.message);
	}

	const refusal = new DamageError({status, message: `${save.name} is ${status}: ${problem?.message}`});
	return {verdict, warnings: [refuseUnlessAllowed(refusal, options)]};
}

/** Runs may share a kept directory, so where another run has the name, the pin goes into a folder for this run. */
async function findPlace(direct: PinJob, control: Control): Promise<{job: PinJob; isPinned: boolean}> {
	const {save, run, kept} = direct;
	const runName = basename(/^checkpoints?$/.test(basename(run)) ? dirname(run) : run);
	const apart = {...direct, folder: `${runName}-${shortHash(run).slice(0, 6)}`};
	const records = await readPinRecords(kept);
	const own = recordsOfRun(records, direct, [stamped(direct)]).find(({pin}) => basename(pin) === lastingName(save));
	if (own) {
		const job = {...direct, folder: relative(kept, dirname(join(kept, own.pin)))};
		await confirmOwnPin(job, own, control);
		return {job, isPinned: true};
	}

	if (isFree(direct)) {
		return {job: direct, isPinned: false};
	}

	const isUnclaimed = !records.some(({pin}) => pin === pinNameOf(direct));
	const mayAdopt = isUnclaimed && mayHoldUnrecordedPins(runOf(save.path), kept);
	if (mayAdopt && await recordIfSame({...direct, bestBy: undefined}, control)) {
		return {job: direct, isPinned: true};
	}

	if (!isFree(apart)) {
		throw takenError(apart, 'already exists, and is not a pin of this save. Move it away first.');
	}

	return {job: apart, isPinned: false};
}

/** Reads a pin that is there already, and brings its record up to date. */
async function confirmOwnPin(job: PinJob, record: PinRecord, control: Control): Promise<void> {
	const {kept, save, folder} = job;
	const {metrics = {}, recorded: names} = withScores(record, job.scores);
	const scores = {metrics, recorded: names};
	// A pin that is wanted for a second reason is kept for good.
	const bestBy = job.bestBy === record.best_by ? job.bestBy : undefined;
	const recorded = new Set(record.files.map(({name}) => name));
	const files = filesAmong(job.copies);
	const hasAll = files.every(({newName}) => recorded.has(join(folder, newName)));
	if (hasAll && isPinOf(record, stamped(job)) && hasChecksums(record)) {
		const [problem] = await findPinDamage({kept, record}, {}, control);
		if (problem) {
			throw takenError(job, `is a damaged pin of this save: ${problem.message} Move it away, and pin again.`);
		}

		await writePinRecord(kept, {...record, ...scores, best_by: bestBy});
	} else if (recorded.size > files.length || !await recordIfSame({...job, scores, bestBy}, control)) {
		const advice = `Release it first with ${mention('undo')}, or move it away.`;
		throw takenError(job, `holds another save of ${save.name}. ${advice}`);
	}
}

/** Records what lies at the pin's place, if it has the save's bytes and is no link to someone else's. */
async function recordIfSame(job: PinJob, control: Control): Promise<boolean> {
	const copies = job.copies.map(copy => ({...copy, path: pathInPin(job, copy)}));
	const isAlike = copies.every(({path, stats}) => {
		const found = linkStatOf(path);
		return stats.kind === 'file' ? found?.kind === 'file' && found.size === stats.size : found?.kind !== 'link';
	});
	if (!isAlike) {
		return false;
	}

	const digests = await digestOriginals(copies, control);
	const pairs = filesAmong(job.copies).map(copy =>
		({copy: pathInPin(job, copy), original: copy.path, sha256: digests.get(copy.newName)}));
	if (!await haveSameBytes(pairs, control)) {
		return false;
	}

	await writePinRecord(job.kept, recordOf(job, digests, join(job.kept, job.folder)));
	return true;
}

const isFree = (job: PinJob): boolean => topEntriesOf(job.copies).every(copy => !linkStatOf(pathInPin(job, copy)));

function takenError(job: PinJob, statement: string): UserError {
	const path = join(job.kept, pinNameOf(job));
	return new UserError('destination-exists', `${path} ${statement}`, {path});
}

/** Reading the save may have taken hours. */
function assertStillFree(job: PinJob): void {
	refresh(job.kept);
	if (!isFree(job)) {
		throw takenError(job, 'has appeared since the copy began. Run the command again.');
	}
}

async function assertUnchanged(save: Save): Promise<void> {
	refresh(save.path);
	if (await hasChanged(save)) {
		throw changedError(save.path);
	}
}

async function pinOnDisk(
	job: PinJob,
	options: {link: boolean; guards: MemoryGuards},
	control: Control,
): Promise<CopyMethod> {
	const {save, kept} = job;
	const staging = createStaging(kept, join(kept, lastingName(save)));
	try {
		const request = {...options, destination: join(kept, job.folder)};
		const {method, digests, placements} = await stageCopy(staging, job.copies, request, control);
		await assertUnchanged(save);
		const names = await writePinRecord(staging.path, recordOf(job, digests, join(staging.path, outputDirectory)));
		assertStillFree(job);
		await staging.commit([...names.map(name => ({staged: name, target: join(kept, name)})), ...placements]);
		return method;
	} finally {
		staging.discard();
	}
}

/** The record is written first too, so that a copy which a kill cuts off is still known to be ours. */
async function pinInBucket(job: PinJob, control: Control): Promise<CopyMethod> {
	const {save, kept, copies} = job;
	const destination = join(kept, job.folder);
	const digests = await digestOriginals(copies, control);
	assertStillFree(job);
	await writePinRecord(kept, recordOf(job, digests));
	try {
		await uploadCopy(copies, {destination, digests, confirm: async () => assertUnchanged(save)}, control);
	} catch (error) {
		await removePinRecord(kept, pinNameOf(job)).catch(() => undefined);
		throw error;
	}

	await writePinRecord(kept, recordOf(job, digests, destination));
	return 'copy';
}

/** `directory` is where the pinned files lie, once they have been copied. */
function recordOf(job: PinJob, digests: CopyDigests, directory?: string): PinRecord {
	const {save, run, kept, folder} = job;
	const secondsAt = (path: string): number => Math.floor(linkStatOf(path)!.modifiedAt / 1000);
	return {
		version: 1,
		pin: pinNameOf(job),
		run,
		run_from_kept: relative(kept, run),
		is_beside_run: kept === keptDirectory(run),
		save: save.name,
		stamp: job.stamp,
		step: stepOf(save),
		metrics: finiteScores(job.scores.metrics),
		recorded: job.scores.recorded,
		best_by: job.bestBy,
		files: filesAmong(job.copies).map(({name, newName, stats}) => ({
			name: join(folder, newName),
			source: name,
			size: stats.size,
			modified: directory === undefined ? undefined : secondsAt(join(directory, newName)),
			source_modified_ms: stats.modifiedAt,
			sha256: digests.get(newName),
		})),
	};
}
