// The state directory, which is on a local disk or a shared filesystem. Each fact is a small JSON file that is renamed
// into place, so several processes may write at once, and a kill at any moment leaves the old record or the new one.
import {randomBytes} from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import * as v from 'valibot';
import {environment} from '../../core/environment.js';
import {codeOf} from '../../core/errors.js';

const stateVersion = 2;

const versioned = v.object({version: v.literal(stateVersion)});

type Schema<Output> = v.GenericSchema<unknown, Output>;

/** A directory that the user has named may be a team's, so the group gets what the owner has, whatever the umask. */
const sharedModes = {directory: 0o2770, file: 0o660};

function namedDirectory(): string | undefined {
	const named = environment()['CKPTOP_STATE_DIR'] ?? '';
	return named === '' ? undefined : path.resolve(named);
}

export function stateDirectory(): string {
	const home = environment()['XDG_STATE_HOME'] ?? '';
	const base = path.isAbsolute(home) ? home : path.join(os.homedir(), '.local', 'state');
	return namedDirectory() ?? path.join(base, 'ckptop');
}

/** Throws if the record is missing, damaged or of another version. */
export async function requireRecord<Output>(file: string, schema: Schema<Output>): Promise<Output> {
	return parseRecord(await fs.promises.readFile(file, 'utf8'), schema);
}

/** For a record that can be worked out again. Undefined where `requireRecord` would throw. */
export async function readRecord<Output>(file: string, schema: Schema<Output>): Promise<Output | undefined> {
	return requireRecord(file, schema).catch(() => undefined);
}

/** As `readRecord`, and several times cheaper for thousands of records. */
export function readRecordSync<Output>(file: string, schema: Schema<Output>): Output | undefined {
	try {
		// Asking first is much cheaper than the exception for a missing file.
		return fs.existsSync(file) ? parseRecord(fs.readFileSync(file, 'utf8'), schema) : undefined;
	} catch {
		return undefined;
	}
}

function parseRecord<Output>(text: string, schema: Schema<Output>): Output {
	const record: unknown = JSON.parse(text);
	v.assert(versioned, record);
	return v.parse(schema, record);
}

export type RecordOptions = {
	/** The record cannot be worked out again, so it is synced to survive a power cut. */
	isPrecious?: boolean;
	/** Fails with `EEXIST` if the record is there, so that of two processes only one goes ahead. */
	isExclusive?: boolean;
};

export async function writeRecord(file: string, record: Record<string, unknown>, options: RecordOptions = {}) {
	await writeStateFile(file, JSON.stringify({version: stateVersion, ...record}), options);
}

export async function writeStateFile(file: string, content: string | Uint8Array, options: RecordOptions = {}) {
	const temporary = `${file}.${uniqueName()}.tmp`;
	await makeStateFolder(path.dirname(file));
	try {
		await fs.promises.writeFile(temporary, content, {flush: options.isPrecious ?? false});
		await shareStateFile(temporary);
		await (options.isExclusive ? fs.promises.link : fs.promises.rename)(temporary, file);
	} finally {
		await discard(temporary);
	}
}

/** Makes a folder of the state directory, and those above it. */
export async function makeStateFolder(folder: string): Promise<void> {
	const topmost = await fs.promises.mkdir(folder, {recursive: true, mode: 0o700});
	const named = namedDirectory();
	if (topmost === undefined || named === undefined) {
		return;
	}

	for (let made = folder; made.length >= topmost.length; made = path.dirname(made)) {
		// The group may only pass through what lies above the state directory.
		// eslint-disable-next-line no-await-in-loop -- They are few.
		await setMode(made, made.length < named.length ? 0o2710 : sharedModes.directory);
	}
}

export async function shareStateFile(file: string): Promise<void> {
	if (namedDirectory() !== undefined) {
		await setMode(file, sharedModes.file);
	}
}

/** Some filesystems have no modes. */
async function setMode(target: string, mode: number): Promise<void> {
	await fs.promises.chmod(target, mode).catch(() => undefined);
}

export const uniqueName = (): string => randomBytes(6).toString('hex');

/** Removes part of the state, and ignores a failure. */
export async function discard(target: string): Promise<void> {
	await fs.promises.rm(target, {recursive: true, force: true}).catch(() => undefined);
}

/** The sorted paths in one of the state's directories, which may not exist yet. Any other failure is thrown. */
export async function requireRecordsIn(directory: string): Promise<string[]> {
	try {
		const names = await fs.promises.readdir(directory);
		return names.filter(name => !name.endsWith('.tmp')).toSorted().map(name => path.join(directory, name));
	} catch (error) {
		if (codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR') {
			return [];
		}

		throw error;
	}
}

/** For records that can be worked out again. */
export async function recordsIn(directory: string): Promise<string[]> {
	return requireRecordsIn(directory).catch(() => []);
}
