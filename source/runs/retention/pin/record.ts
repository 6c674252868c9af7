// Writes the record of a pin, and keeps its scores up to date.
import {randomBytes} from 'node:crypto';
import {isDeepStrictEqual} from 'node:util';
import {
	type PinRecord, type RecordedPin, checksumsNameOf, formatRecord, readPinRecords, recordNameOf, recordsFolder,
} from '../../../output/pin-records.js';
import {removeFile, unlessGone} from '../../../storage/async-files.js';
import {capabilitiesOf} from '../../../storage/back-ends.js';
import {makeDirectory, realPath, refresh, sync, writeFile} from '../../../storage/files.js';
import {rename} from '../../../storage/local/disk.js';
import {dirname, join} from '../../../storage/location.js';
import type {SaveScores} from '../../read-run.js';
import {keptDirectory} from '../../root.js';
import {runOf} from '../hold/place.js';
import {type StampedSave, isPinOf, recordsOfRun, runsOf} from '../pins.js';
import {removeIfEmpty} from '../remove.js';
import {twinKeptDirectory, twinRunOf} from '../twin.js';

/** Writes the record and the checksums below `directory`, each in one step. Returns their names there. */
export async function writePinRecord(directory: string, record: PinRecord): Promise<string[]> {
	const files = formatRecord(record);
	for (const {name, text} of files) {
		const file = join(directory, name);
		const isRenamed = capabilitiesOf(file).hasAtomicRename;
		const written = isRenamed ? join(dirname(file), `${randomBytes(6).toString('hex')}.tmp`) : file;
		makeDirectory(dirname(file));
		writeFile(written, text);
		// eslint-disable-next-line no-await-in-loop -- A record must not appear before its checksums.
		await sync(written);
		if (isRenamed) {
			rename(written, file);
		}
	}

	refresh(directory);
	return files.map(({name}) => name);
}

export async function removePinRecord(kept: string, pin: string): Promise<void> {
	await unlessGone(removeFile(join(kept, recordNameOf(pin))));
	await unlessGone(removeFile(join(kept, checksumsNameOf(pin))));
	await removeIfEmpty(join(kept, recordsFolder));
}

/** JSON has no NaN, and a record with one could not be read again. */
export function finiteScores(metrics: Readonly<Record<string, number>>): Record<string, number> {
	return Object.fromEntries(Object.entries(metrics).filter(([, value]) => Number.isFinite(value)));
}

/** The recorded pin that was made from the files which `save` has now. */
export async function findPinOf(
	save: StampedSave & {path: string},
	keptDir = keptDirectory(runOf(save.path)),
): Promise<RecordedPin | undefined> {
	const places = {run: realPath(runOf(save.path)), kept: realPath(keptDir)};
	const record = recordsOfRun(await readPinRecords(places.kept), places, [save]).find(own => isPinOf(own, save));
	return record && {kept: places.kept, record};
}

export function withScores(record: PinRecord, {metrics, recorded = []}: SaveScores): PinRecord {
	const names = new Set([...record.recorded ?? [], ...recorded]);
	return {...record, metrics: {...record.metrics, ...finiteScores(metrics)}, recorded: [...names]};
}

/** Adds scores that were measured after the pin was made, so that they outlive the save on any machine. */
export async function addScores({kept, record}: RecordedPin, scores: SaveScores): Promise<void> {
	const updated = withScores(record, scores);
	if (!isDeepStrictEqual(updated, {metrics: {}, recorded: [], ...record})) {
		await writePinRecord(kept, updated);
	}
}

/** The pin of the twin of the save called `name`. `runs` are the places where that save's run may be. */
export async function findTwinPin(runs: string[], kept: string, name: string): Promise<string | undefined> {
	const twinRuns = runs.flatMap(run => twinRunOf(run) ?? []);
	if (twinRuns.length === 0) {
		return undefined;
	}

	// Another run's twin may have the same name in that directory.
	const twinKept = realPath(twinKeptDirectory(runs.find(run => twinRunOf(run))!, kept));
	const wanted = new Set(twinRuns.flatMap(run => [run, realPath(run)]));
	const records = await readPinRecords(twinKept);
	const twin = records.find(record => record.save === name && runsOf(record, twinKept).some(run => wanted.has(run)));
	return twin && join(twinKept, twin.pin);
}
