// The record of each pin: that ckptop made it, from which save, and which bytes it holds.
// Records lie in a hidden folder of the kept directory, so that a pin holds exactly the files of its save.
import {Buffer} from 'node:buffer';
import * as v from 'valibot';
import {UserError} from '../core/errors.js';
import {entriesInAsync, readFileAsync, statAsync, unlessGone} from '../storage/async-files.js';
import {exists, listDirectory, namesIn, readFile} from '../storage/files.js';
import {shortHash} from '../storage/local/staging-owner.js';
import {basename, dirname, isWithin, join, relative} from '../storage/location.js';

const fileSchema = v.object({
	/** Within the kept directory. */
	name: v.string(),
	/** Within the run. */
	source: v.string(),
	size: v.number(),
	/** In whole seconds, which is what copying tools keep. Absent until a copy in a bucket has been read back. */
	modified: v.optional(v.number()),
	/** When the trainer wrote it. A copy in a bucket has the time of its upload. */
	source_modified_ms: v.optional(v.number()),
	/** Absent in the records of ckptop 0.2. */
	sha256: v.optional(v.string()),
});

const recordSchema = v.object({
	version: v.literal(1),
	/** The pin's path within the kept directory. */
	pin: v.string(),
	/** The run's real path, and the way there from the kept directory, which still holds when both have been moved. */
	run: v.string(),
	run_from_kept: v.string(),
	/** The kept directory was `<run>-kept`, so the pin stays with the run if the two are renamed alike. */
	is_beside_run: v.optional(v.boolean()),
	save: v.pipe(v.string(), v.excludes('/')),
	/** The stamp of the save's files when they were pinned. */
	stamp: v.string(),
	step: v.optional(v.number()),
	metrics: v.optional(v.record(v.string(), v.number())),
	/** The names among `metrics` that `ckptop metric` gave. */
	recorded: v.optional(v.array(v.string())),
	/** It was pinned only for its rank by this metric, so the watcher may release it once it is beaten. */
	best_by: v.optional(v.string()),
	files: v.array(fileSchema),
});

export type PinRecord = v.InferOutput<typeof recordSchema>;
export type PinnedFile = v.InferOutput<typeof fileSchema>;

/** A record, and the kept directory that its names are relative to. */
export type RecordedPin = {kept: string; record: PinRecord};

export const recordsFolder = '.ckptop-pins';

/** Where the record of a pin lies, within the kept directory. */
export const recordNameOf = (pin: string): string => join(recordsFolder, `${shortHash(pin)}.json`);

const longestReadableName = 200;

/** Where the checksums of a pin lie, within the kept directory. */
export function checksumsNameOf(pin: string): string {
	const stem = Buffer.byteLength(pin) <= longestReadableName ? pin.replace('/', '--') : shortHash(pin);
	return join(recordsFolder, `${stem}.sha256`);
}

/** The files that describe a pin, by name in the kept directory. The record comes last. */
export function formatRecord(record: PinRecord): Array<{name: string; text: string}> {
	const lines = record.files.map(file => checksumLine(file)).join('');
	return [
		...hasChecksums(record) ? [{name: checksumsNameOf(record.pin), text: lines}] : [],
		{name: recordNameOf(record.pin), text: `${JSON.stringify(record, undefined, '\t')}\n`},
	];
}

export const hasChecksums = ({files}: PinRecord): boolean => files.every(({sha256}) => sha256 !== undefined);

/** As sha256sum writes it: a line whose name needs escapes begins with a backslash. */
function checksumLine({name, sha256}: PinnedFile): string {
	const escaped = name.replaceAll('\\', '\\\\').replaceAll('\n', String.raw`\n`).replaceAll('\r', String.raw`\r`);
	return `${escaped === name ? '' : '\\'}${sha256}  ${escaped}\n`;
}

function parseRecord(bytes: Buffer): PinRecord | undefined {
	const result = v.safeParse(v.pipe(v.string(), v.parseJson(), recordSchema), bytes.toString());
	// A kept directory may come from anyone, and its names decide what is written and deleted.
	const namesOf = ({pin, save, files}: PinRecord) => [pin, save, ...files.flatMap(file => [file.name, file.source])];
	return result.success && namesOf(result.output).every(name => leadsDown(name)) ? result.output : undefined;
}

const leadsDown = (name: string): boolean => name.split('/').every(part => !['', '.', '..'].includes(part));

// The watcher asks on every scan, and a record lists up to thousands of files.
const parsed = new Map<string, {version: string; record: PinRecord | undefined}>();

/** The records of the pins that are in `kept`, of every run. It leaves out a record that is damaged. */
export async function readPinRecords(kept: string): Promise<PinRecord[]> {
	const entries = await unlessGone(entriesInAsync(join(kept, recordsFolder))) ?? [];
	const records = await Promise.all(entries.filter(({name}) => name.endsWith('.json')).map(async ({name}) => {
		const record = await readCachedRecord(join(kept, recordsFolder, name));
		const isInPlace = record !== undefined && recordNameOf(record.pin) === join(recordsFolder, name);
		return isInPlace && await statAsync(join(kept, record.pin)) ? [record] : [];
	}));
	return records.flat();
}

async function readCachedRecord(file: string): Promise<PinRecord | undefined> {
	const stats = await statAsync(file);
	if (stats?.kind !== 'file') {
		return undefined;
	}

	if (parsed.get(file)?.version !== stats.version) {
		parsed.set(file, {version: stats.version, record: parseRecord(await readFileAsync(file))});
	}

	return parsed.get(file)!.record;
}

/** The kept directories that may have records of pins in `directory`: itself, or the one whose run's folder it is. */
export function keptDirectoriesOver(directory: string): string[] {
	const mayBeRunFolder = /-[\da-f]{6}$/.test(basename(directory));
	const candidates = [directory, ...mayBeRunFolder ? [dirname(directory)] : []];
	return candidates.filter(kept => namesIn(kept).includes(recordsFolder));
}

/** The recorded pin that is at `path`, in a kept directory or in a run's folder there. A damaged record is an error. */
export function findPinAt(path: string): RecordedPin | undefined {
	const kept = keptDirectoriesOver(dirname(path))
		.find(directory => exists(join(directory, recordNameOf(relative(directory, path)))));
	if (kept === undefined) {
		return undefined;
	}

	const file = join(kept, recordNameOf(relative(kept, path)));
	const record = parseRecord(readFile(file));
	if (record?.pin !== relative(kept, path)) {
		const message = `${path} is a pin, but its record ${file} is damaged, or from a newer ckptop. `
			+ 'Put the record back, or remove it to treat the pin as any other checkpoint.';
		throw new UserError('damaged-pin-record', message, {path, record: file});
	}

	return {kept, record};
}

/** The path of a recorded pin that `path` is, holds or is a part of. */
export function findOverlappingPin(path: string): string | undefined {
	for (let inner = path; inner !== dirname(inner); inner = dirname(inner)) {
		const kept = dirname(inner);
		const names = exists(join(kept, recordsFolder)) ? listDirectory(join(kept, recordsFolder)) : [];
		// The record's name is enough, so that damage to the record does not expose the pin.
		const named = [inner, join(inner, relative(inner, path).split('/')[0]!)]
			.find(pin => names.includes(basename(recordNameOf(relative(kept, pin)))));
		const holdsFileOf = ({files}: PinRecord): boolean => files.some(({name}) => isWithin(join(kept, name), path));
		const record = names.filter(name => name.endsWith('.json'))
			.flatMap(name => parseRecord(readFile(join(kept, recordsFolder, name))) ?? [])
			.find(record => holdsFileOf(record) && exists(join(kept, record.pin)));
		if (named ?? record) {
			return named ?? join(kept, record!.pin);
		}
	}

	return undefined;
}
