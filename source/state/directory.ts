import {randomBytes} from 'node:crypto';
import fs from 'node:fs/promises';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import * as v from 'valibot';

export const stateVersion = 1;

export function stateDirectory(): string {
	const home = process.env['XDG_STATE_HOME'] ?? '';
	return path.join(path.isAbsolute(home) ? home : path.join(os.homedir(), '.local', 'state'), 'ckptop');
}

/** A record that is missing, damaged or of another version is as good as none: all of it can be worked out again. */
export async function readRecord<Schema extends v.GenericSchema>(file: string, schema: Schema): Promise<v.InferOutput<Schema> | undefined> {
	try {
		const record: unknown = JSON.parse(await fs.readFile(file, 'utf8'));
		return v.is(v.object({version: v.literal(stateVersion)}), record) ? v.parse(schema, record) : undefined;
	} catch {
		return undefined;
	}
}

/** By rename, so that another ckptop sees the old record or the new one. */
export async function writeRecord(file: string, record: Record<string, unknown>): Promise<void> {
	const temporary = `${file}.${randomBytes(6).toString('hex')}.tmp`;
	await fs.mkdir(path.dirname(file), {recursive: true, mode: 0o700});
	try {
		await fs.writeFile(temporary, JSON.stringify({version: stateVersion, ...record}));
		await fs.rename(temporary, file);
	} catch (error) {
		await discard(temporary);
		throw error;
	}
}

/** Removes part of the state, if it can be removed. */
export async function discard(target: string): Promise<void> {
	await fs.rm(target, {recursive: true, force: true}).catch(() => undefined);
}

export async function namesIn(directory: string): Promise<string[]> {
	return fs.readdir(directory).catch(() => []);
}
