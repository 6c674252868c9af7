// What a hook has printed, and how it ended. Its own shell writes both, so they are there even if its watcher is not.
import {Buffer} from 'node:buffer';
import fs from 'node:fs/promises';
import path from 'node:path';
import {discard, makeStateFolder, shareStateFile} from './directory.js';
import type {Ledger} from './ledger.js';

export type HookFiles = {log: string; status: string};

const outputBytesShown = 16_384;

export function hookFilesOf(ledger: Ledger, dutyId: string): HookFiles {
	const stem = ledger.pathOf('duties', `hooks/${dutyId}`);
	return {log: `${stem}.log`, status: `${stem}.status`};
}

export const clearExitStatus = async ({status}: HookFiles): Promise<void> => discard(status);

/** The status file is made here too, so that it has the state directory's permissions. */
export async function openLog({log, status}: HookFiles): Promise<fs.FileHandle> {
	await makeStateFolder(path.dirname(log));
	await fs.writeFile(status, '');
	await fs.appendFile(log, '');
	await Promise.all([shareStateFile(log), shareStateFile(status)]);
	return fs.open(log, 'a');
}

export async function readExitStatus({status}: HookFiles): Promise<number | undefined> {
	const text = await fs.readFile(status, 'utf8').catch(() => '');
	return /^\d+\n$/.test(text) ? Number(text) : undefined;
}

/** The end of what a hook has printed. */
export async function readOutput(log: string): Promise<string | undefined> {
	const file = await fs.open(log).catch(() => undefined);
	try {
		const {size = 0} = await file?.stat() ?? {};
		const buffer = Buffer.alloc(Math.min(size, outputBytesShown));
		await file?.read({buffer, position: size - buffer.length});
		return buffer.toString();
	} catch {
		return undefined;
	} finally {
		await file?.close();
	}
}
