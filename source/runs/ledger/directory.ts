// The state directory holds what ckptop has learnt about runs. It is always on the local disk.
import {randomBytes} from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import * as v from 'valibot';
import {digestOf} from '../../saves/file-summary.js';

export const stateVersion = 1;

const versioned = v.object({version: v.literal(stateVersion)});

export function stateDirectory(): string {
	const home = process.env['XDG_STATE_HOME'] ?? '';
	return path.join(path.isAbsolute(home) ? home : path.join(os.homedir(), '.local', 'state'), 'ckptop');
}

/** Where the records of one save are kept. `realSave` has its symbolic links resolved. */
export function saveRecords(realSave: string): string {
	return path.join(stateDirectory(), 'checkpoints', digestOf([realSave]));
}

/** Where the records of one run are kept, which outlive its saves. `realRoot` has its symbolic links resolved. */
export function runRecords(realRoot: string): string {
	return path.join(stateDirectory(), 'runs', digestOf([realRoot]));
}

/** Undefined if the record is missing, damaged or of another version, since it can then be worked out again. */
export async function readRecord<Output>(
	file: string,
	schema: v.GenericSchema<unknown, Output>,
): Promise<Output | undefined> {
	try {
		return parseRecord(await fs.promises.readFile(file, 'utf8'), schema);
	} catch {
		return undefined;
	}
}

/** As `readRecord`, and several times cheaper for thousands of records. */
export function readRecordSync<Output>(file: string, schema: v.GenericSchema<unknown, Output>): Output | undefined {
	try {
		return parseRecord(fs.readFileSync(file, 'utf8'), schema);
	} catch {
		return undefined;
	}
}

/** Throws if the text is not such a record. */
export function parseRecord<Output>(text: string, schema: v.GenericSchema<unknown, Output>): Output {
	const record: unknown = JSON.parse(text);
	v.assert(versioned, record);
	return v.parse(schema, record);
}

/** Writes a temporary file and renames it, so that another ckptop sees either the old record or the new one. */
export async function writeRecord(file: string, record: Record<string, unknown>): Promise<void> {
	const temporary = `${file}.${randomBytes(6).toString('hex')}.tmp`;
	await makeParent(file);
	try {
		await fs.promises.writeFile(temporary, JSON.stringify({version: stateVersion, ...record}));
		await fs.promises.rename(temporary, file);
	} catch (error) {
		await discard(temporary);
		throw error;
	}
}

export async function makeParent(file: string): Promise<void> {
	await fs.promises.mkdir(path.dirname(file), {recursive: true, mode: 0o700});
}

/** Removes part of the state, and ignores a failure. */
export async function discard(target: string): Promise<void> {
	await fs.promises.rm(target, {recursive: true, force: true}).catch(() => undefined);
}

/** The paths of the entries in one of the state's directories, which may not exist yet. */
export async function recordsIn(directory: string): Promise<string[]> {
	const names = await fs.promises.readdir(directory).catch(() => []);
	return names.filter(name => !name.endsWith('.tmp')).map(name => path.join(directory, name));
}
