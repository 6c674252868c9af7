// A record by which a process says that it is at work. Its mtime is the sign of life that other hosts go by.
import fs from 'node:fs/promises';
import process from 'node:process';
import * as v from 'valibot';
import {hostBootId, isAlive} from '../../storage/host/processes.js';

/** `host` says where `pid` is valid. */
export const ownerSchema = v.object({host: v.string(), pid: v.number()});

type Owner = v.InferOutput<typeof ownerSchema>;

export const renewalSeconds = 30;
// A process that we can see may only be suspended. Its record still lapses, since process ids are used again.
const longestSilence = {elsewhere: 10 * renewalSeconds * 1000, here: 24 * 3_600_000};

export const thisProcess = (): Owner => ({host: hostBootId(), pid: process.pid});

/** Touches `file` until the timer is cleared. */
export function keepRenewed(file: string): NodeJS.Timeout {
	return setInterval(() => {
		fs.utimes(file, new Date(), new Date()).catch(() => undefined);
	}, renewalSeconds * 1000).unref();
}

/** `ended`: the owner ran on this host and is gone. `silent`: it has not renewed its record for too long. */
export function presenceOf({host, pid}: Owner, renewedAt: number): 'present' | 'ended' | 'silent' {
	const isHere = host === hostBootId();
	if (Date.now() - renewedAt >= longestSilence[isHere ? 'here' : 'elsewhere']) {
		return 'silent';
	}

	return !isHere || (pid > 0 && isAlive(pid)) ? 'present' : 'ended';
}
