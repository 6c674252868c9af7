// The record of each pin: that ckptop made it, from which save, and which files it holds.
// Records lie in a hidden folder of the kept directory, so that a pin holds exactly the files of its save.
import * as v from 'valibot';
import {entriesInAsync, readFileAsync, statAsync, unlessGone} from '../../../storage/async-files.js';
import {shortHash} from '../../../storage/local/staging-owner.js';
import {join, relative, resolve} from '../../../storage/location.js';

const recordSchema = v.object({
	version: v.literal(1),
	/** The pin's path within the kept directory. */
	pin: v.string(),
	/** The run's real path, and the way there from the kept directory, which still holds when both have been moved. */
	run: v.string(),
	run_from_kept: v.string(),
	save: v.string(),
	/** The stamp of the save's files when they were pinned. */
	stamp: v.string(),
	files: v.array(v.object({
		/** Within the kept directory. */
		name: v.string(),
		/** Within the run. */
		source: v.string(),
		size: v.number(),
		/** In whole seconds, which is what copying tools keep. */
		modified: v.number(),
	})),
});

export type PinRecord = v.InferOutput<typeof recordSchema>;

/** A run and its kept directory, both as real paths. */
export type Places = {run: string; kept: string};

export const recordsFolder = '.ckptop-pins';

/** Where the record of a pin lies, within the kept directory. */
export const recordNameOf = (pin: string): string => join(recordsFolder, `${shortHash(pin)}.json`);

export function newRecord({run, kept}: Places, pin: Pick<PinRecord, 'pin' | 'save' | 'stamp' | 'files'>): PinRecord {
	return {version: 1, run, run_from_kept: relative(kept, run), ...pin};
}

export function isOfRun(record: PinRecord, {run, kept}: Places): boolean {
	return record.run === run || resolve(kept, record.run_from_kept) === run;
}

// The watcher asks on every scan, and a record lists up to thousands of files.
const parsed = new Map<string, {version: string; record: PinRecord | undefined}>();

/** The records of the pins that are in `kept`, of every run. A record that cannot be understood counts as none. */
export async function readPinRecords(kept: string): Promise<PinRecord[]> {
	const entries = await unlessGone(entriesInAsync(join(kept, recordsFolder))) ?? [];
	const records = await Promise.all(entries.map(async ({name}) => {
		const record = await readRecord(join(kept, recordsFolder, name));
		const isInPlace = record !== undefined && recordNameOf(record.pin) === join(recordsFolder, name);
		return isInPlace && await statAsync(join(kept, record.pin)) ? [record] : [];
	}));
	return records.flat();
}

async function readRecord(file: string): Promise<PinRecord | undefined> {
	const stats = await statAsync(file);
	if (stats?.kind !== 'file') {
		return undefined;
	}

	if (parsed.get(file)?.version !== stats.version) {
		const bytes = await readFileAsync(file);
		const result = v.safeParse(v.pipe(v.string(), v.parseJson(), recordSchema), bytes.toString());
		parsed.set(file, {version: stats.version, record: result.success ? result.output : undefined});
	}

	return parsed.get(file)!.record;
}
