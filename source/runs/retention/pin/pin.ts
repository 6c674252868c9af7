// Keeps a whole save out of the trainer's reach, after verifying it.
import {refuseUnlessAllowed} from '../../../core/allow.js';
import {DamageError, type Fault, UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import type {Control} from '../../../engine/control.js';
import type {Verdict} from '../../../models/examine/verify.js';
import {checksumsNameOf} from '../../../output/pin-records.js';
import {summariseFiles} from '../../../saves/file-summary.js';
import {notACheckpoint} from '../../../saves/foreign.js';
import {takeInventory} from '../../../saves/inventory.js';
import {capabilitiesOf} from '../../../storage/back-ends.js';
import {exists, isFile} from '../../../storage/files.js';
import {requireLocal} from '../../../storage/local/disk.js';
import {recoverStagings} from '../../../storage/local/staging.js';
import {dirname, join, relative} from '../../../storage/location.js';
import {entryAt} from '../../entries.js';
import {whileReading} from '../../leases.js';
import {writeVerdict} from '../../ledger/verdicts.js';
import {verifyAndStore} from '../../verify-save.js';
import {loadSave, scoresOf} from '../../read-run.js';
import {type Save, lastingName} from '../../save.js';
import {isUnfinished, problemsOf, statusOf} from '../../status.js';
import {originalStampOf} from '../hold/hold.js';
import {runOf} from '../hold/place.js';
import type {PinPlaces} from '../pins.js';
import {twinKeptDirectory, twinRunOf} from '../twin.js';
import {pinInBucket, pinOnDisk} from './commit.js';
import {
	type Copy, type CopyMethod, type MemoryGuards, bytesToCopy, listCopies,
} from './copy.js';
import {findPlace} from './find-place.js';
import {pinNameOf, stamped} from './job.js';
import {placesOf, wholeSaveOf} from './places.js';
import {addScores, findPinOf} from './record.js';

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
