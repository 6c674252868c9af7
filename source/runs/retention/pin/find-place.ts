// Chooses a pin's place in the kept directory, and tells whether what already lies there is a pin of the same save.
import {mention} from '../../../core/mentions.js';
import type {Control} from '../../../engine/control.js';
import {type PinRecord, hasChecksums, readPinRecords} from '../../../output/pin-records.js';
import {linkStatOf} from '../../../storage/files.js';
import {shortHash} from '../../../storage/local/staging-owner.js';
import {basename, dirname, join, relative} from '../../../storage/location.js';
import {lastingName} from '../../save.js';
import {runOf} from '../hold/place.js';
import {isPinOf, recordsOfRun} from '../pins.js';
import {findPinDamage, haveSameBytes} from './checksums.js';
import {digestOriginals, filesAmong} from './copy.js';
import {
	type PinJob, isFree, pathInPin, pinNameOf, recordOf, stamped, takenError,
} from './job.js';
import {mayHoldUnrecordedPins} from './places.js';
import {withScores, writePinRecord} from './record.js';

/** Runs may share a kept directory, so where another run has the name, the pin goes into a folder for this run. */
export async function findPlace(direct: PinJob, control: Control): Promise<{job: PinJob; isPinned: boolean}> {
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
