// Which pins belong to a run. It reads no tensor, so listings and the watcher can ask.
import {
	type PinRecord, type PinnedFile, type RecordedPin, keptDirectoriesOver, readPinRecords,
} from '../../output/pin-records.js';
import {summariseFiles} from '../../saves/file-summary.js';
import {entriesInAsync, realPathAsync, statAsync, unlessGone} from '../../storage/async-files.js';
import {basename, dirname, isWithin, join, resolve} from '../../storage/location.js';
import {keptDirectory} from '../root.js';
import type {PinOrigin, Save} from '../save.js';

/** A run and its kept directory, both as real paths. */
export type PinPlaces = {run: string; kept: string};

/** `kept` for a save whose pin is of its present files, and `stale` for one that has been saved again since. */
export type PinState = 'kept' | 'stale';

export type PinOfSave = {state: PinState; path: string};

/** All that it takes to tell which pin is a save's. */
export type StampedSave = {name: string; fileSummary?: {stamp: string}};

/** The run for which `kept` is the default kept directory, going by its name. */
export const runBeside = (kept: string): string => kept.replace(/-kept$/, '');

/** Where the run that a pin was made from may be now, the likeliest place first. */
export function runsOf(record: PinRecord, kept: string): string[] {
	const isBeside = record.is_beside_run === true && runBeside(kept) !== kept;
	return [...isBeside ? [runBeside(kept)] : [], resolve(kept, record.run_from_kept), record.run];
}

/** Picks the records of one run. `saves` prove that a run was renamed, where a record of ckptop 0.2 cannot say so. */
export function recordsOfRun(records: PinRecord[], {run, kept}: PinPlaces, saves: StampedSave[]): PinRecord[] {
	const stamps = new Map(saves.map(({name, fileSummary}) => [name, fileSummary?.stamp]));
	const unmarked = kept === keptDirectory(run) ? records.filter(record => record.is_beside_run === undefined) : [];
	const formerPaths = new Set(unmarked.filter(({save, stamp}) => stamps.get(save) === stamp).map(({run}) => run));
	return records.filter(record => runsOf(record, kept).includes(run) || formerPaths.has(record.run));
}

/** Whether the pin was finished, and made from the files that the save has now. */
export function isPinOf({save, stamp, files}: PinRecord, {name, fileSummary}: StampedSave): boolean {
	return save === name && stamp === fileSummary?.stamp && files.every(({modified}) => modified !== undefined);
}

type KeptContents = {records: PinRecord[]; unrecorded: Set<string>};

/** A kept directory that cannot be read is an error, since it may hold pins. */
async function readKept(root: string, saves: Save[], kept: string): Promise<KeptContents> {
	const entries = await unlessGone(entriesInAsync(kept)) ?? [];
	if (entries.length === 0) {
		return {records: [], unrecorded: new Set()};
	}

	const places = {run: await realPathAsync(root), kept: await realPathAsync(kept)};
	const records = await readPinRecords(kept);
	const recorded = new Set(records.flatMap(({files}) => files.map(({name}) => name.split('/')[0])));
	return {
		records: recordsOfRun(records, places, saves),
		unrecorded: new Set(entries.map(({name}) => name).filter(name => !recorded.has(name) && !name.startsWith('.'))),
	};
}

/** The pin of each save that has one. */
export async function readPins(root: string, saves: Save[], kept = keptDirectory(root)): Promise<Map<Save, PinOfSave>> {
	const {records, unrecorded} = await readKept(root, saves, kept);
	const pins = new Map<Save, PinOfSave>();
	await Promise.all(saves.map(async save => {
		const own = records.filter(record => record.save === save.name);
		if (own.length > 0) {
			const current = own.find(record => isPinOf(record, save));
			pins.set(save, {state: current ? 'kept' : 'stale', path: join(kept, (current ?? own[0]!).pin)});
		} else if (unrecorded.has(save.name) && save.fileSummary) {
			const path = join(kept, save.name);
			pins.set(save, {state: await isCopyOf(path, save) ? 'kept' : 'stale', path});
		}
	}));
	return pins;
}

export const pathOfPin = ({kept, record}: RecordedPin): string => join(kept, record.pin);

/** The pins in `directory` or in a run's folder there, if it is a kept directory or such a folder itself. */
export async function readPinsAround(directory: string): Promise<RecordedPin[]> {
	const lists = await Promise.all(keptDirectoriesOver(directory).map(async kept => {
		const records = await readPinRecords(kept);
		return records.map(record => ({kept, record}));
	}));
	return lists.flat().filter(pin => isWithin(pathOfPin(pin), directory));
}

export function pinOriginOf({run, metrics = {}, recorded = []}: PinRecord): PinOrigin {
	const entries = Object.entries(metrics).filter(([name]) => recorded.includes(name));
	return {run, score: {metrics: Object.fromEntries(entries), logged: metrics}};
}

/** A pin that stands in for a save which the run no longer has. */
export type OutlivingPin = {
	path: string;
	/** The name that the save had in the run. */
	saveName: string;
	/** The names of the files beside the pin that belong to it. */
	companions: string[];
	/** The stamp that the save had. It is unknown for a pin of ckptop 0.1, which may not even be a checkpoint. */
	stamp?: string;
	step?: number;
	metrics: Record<string, number>;
	origin?: PinOrigin;
};

/** The run's pins whose saves are gone, or have been saved again. */
export async function readOutlivingPins(
	root: string,
	saves: Save[],
	kept = keptDirectory(root),
): Promise<OutlivingPin[]> {
	const {records, unrecorded} = await readKept(root, saves, kept);
	const recorded = records.filter(record => !saves.some(save => isPinOf(record, save))).map(record => ({
		path: join(kept, record.pin),
		saveName: record.save,
		companions: companionsOf(record).map(name => basename(name)),
		stamp: record.stamp,
		step: record.step,
		metrics: record.metrics ?? {},
		origin: pinOriginOf(record),
	}));
	// In any other directory, an entry with no record may be another run's.
	const names = kept === keptDirectory(root) ? [...unrecorded] : [];
	const others = await Promise.all(names.map(async name => {
		const [path, save] = [join(kept, name), saves.find(save => save.name === name)];
		return save && await isCopyOf(path, save) ? [] : {path, saveName: name, companions: [], metrics: {}};
	}));
	return [...recorded, ...others.flat()];
}

/** The files beside a pin that were pinned with it, by name in the kept directory. */
export function companionsOf({pin, files}: PinRecord): string[] {
	return files.map(({name}) => name).filter(name => name !== pin && dirname(name) === dirname(pin));
}

/** The files in a pin that the trainer keeps outside the save. */
export function sharedFilesOf({pin, save, files}: PinRecord): PinnedFile[] {
	return files.filter(({name, source}) => name.startsWith(`${pin}/`) && !source.startsWith(`${save}/`));
}

// A pin is never written to, so it is looked into only once.
const copyStamps = new Map<string, {version: string | undefined; copyStamp: string | undefined}>();

/** The pins of ckptop 0.1 have no record. They show as a save's pin by having its files' names, sizes and times. */
async function isCopyOf(pin: string, {fileSummary}: Save): Promise<boolean> {
	const stats = await statAsync(pin);
	if (!copyStamps.has(pin) || copyStamps.get(pin)!.version !== stats?.version) {
		const summary = await summariseFiles(pin, []).catch(() => undefined);
		copyStamps.set(pin, {version: stats?.version, copyStamp: summary?.copyStamp});
	}

	return fileSummary !== undefined && copyStamps.get(pin)!.copyStamp === fileSummary.copyStamp;
}
