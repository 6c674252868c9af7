import {createHash} from 'node:crypto';
import os from 'node:os';
import process from 'node:process';
import {codeOf} from '../../core/errors.js';
import {readSystemLink} from './system-file.js';

/** A short hash that tells where a process id is valid. Containers may share a host's name, but not its ids. */
export function hostId(): string {
	return createHash('sha256').update(os.hostname() + readSystemLink('/proc/self/ns/pid')).digest('hex').slice(0, 12);
}

export function isRunning(pid: number): boolean {
	try {
		return process.kill(pid, 0);
	} catch (error) {
		// Another user's process answers EPERM.
		return codeOf(error) !== 'ESRCH';
	}
}
