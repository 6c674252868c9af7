// The saves that a trainer's own records name: the one to resume from, and the best ones.
import {readText} from '../formats/codecs/json.js';
import {readFileAsync, statAsync} from '../storage/async-files.js';
import {describeFile, statOf} from '../storage/files.js';
import {basename, join} from '../storage/location.js';
import {readMetrics} from './metrics.js';
import {parseSaveName} from './names.js';
import {mayBeNamedBy, trackerRules, trainers} from './table.js';
import type {NamedSave, Trainer, TrainerRecord} from './trainer.js';

/** A file in which a trainer records what to resume from: a name, or for Megatron and verl a step. */
export type Tracker = {file: string; value: string};

// `latest` may just as well be a checkpoint, or a link to one.
const largestTracker = 4096;

/** The names that the save in a tracker file may have. Empty if the file is no tracker. */
export function readTracker(file: string): string[] {
	const rule = trackerRules().find(candidate => candidate.file === basename(file));
	const size = rule && describeFile(file)?.size;
	const value = size !== undefined && size <= largestTracker ? readText(file).trim() : '';
	return value === '' || value === '.' ? [] : rule!.saveNames(value);
}

export async function readTrackers(root: string): Promise<Tracker[]> {
	const found = await Promise.all(trackerRules().map(async ({file}) => {
		const stats = await statAsync(join(root, file));
		if (stats?.kind !== 'file' || stats.size > largestTracker) {
			return [];
		}

		const bytes = await readFileAsync(join(root, file));
		const value = bytes.toString().trim();
		return value === '' ? [] : [{file, value}];
	}));
	return found.flat();
}

/** The tracker file that makes a trainer resume from the save of this name. Undefined if it has none. */
export function trackerNaming({trackers: [rule] = []}: Trainer, name: string): Tracker | undefined {
	const value = [String(parseSaveName(name).number), name].find(text => rule?.saveNames(text).includes(name));
	return rule && value !== undefined ? {file: rule.file, value} : undefined;
}

export function isNamedBy({value}: Tracker, {name}: {name: string}): boolean {
	if (basename(value) === name) {
		return true;
	}

	const {kind, number} = /^\d+$/.test(value) ? parseSaveName(name) : {kind: undefined, number: undefined};
	return kind === 'step' && number === Number(value);
}

/** The entries of a run that its trackers, or the records in its newest saves, say to keep. */
export async function savesNamedByTrainer(root: string, names: string[]): Promise<NamedSave[]> {
	const trackers = await readTrackers(root);
	const tracked = trackers.flatMap(tracker =>
		names.filter(name => isNamedBy(tracker, {name})).map(name => ({name, reason: `${tracker.file} names it`})));
	const recorded = trainers.flatMap(trainer => newestRecords(trainer, root, names)).flatMap(({keeps}) => keeps);
	const all = [...tracked, ...recorded].filter(({name}) => names.includes(name));
	return all.filter(({name}, index) => all.findIndex(other => other.name === name) === index);
}

/** An older save names what was best at its time, so only the newest count: by step, by time, and `last.ckpt`. */
function newestRecords(trainer: Trainer, root: string, names: string[]): TrainerRecord[] {
	if (!trainer.namesSavesToKeep) {
		return [];
	}

	const saves = names.filter(name => mayBeNamedBy(trainer, name)).map(name => ({
		path: join(root, name),
		number: parseSaveName(name).number,
		modifiedAt: statOf(join(root, name))?.modifiedAt ?? 0,
	}));
	const byNumber = saves.filter(({number}) => number !== undefined).toSorted((a, b) => b.number! - a.number!);
	const byTime = saves.toSorted((a, b) => b.modifiedAt - a.modifiedAt);
	const last = byTime.filter(({path}) => basename(path).startsWith('last'));
	return [byNumber, byTime, last].flatMap(order => firstRecord(order.map(({path}) => path)) ?? []);
}

// The very newest save may be half written.
function firstRecord(saves: string[]): TrainerRecord | undefined {
	for (const save of saves) {
		const record = readMetrics(save);
		if (record.keeps.length > 0) {
			return record;
		}
	}

	return undefined;
}
