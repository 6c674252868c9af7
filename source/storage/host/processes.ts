import {createHash} from 'node:crypto';
import fs from 'node:fs/promises';
import os from 'node:os';
import process from 'node:process';
import {codeOf} from '../../core/errors.js';
import {readSystemFile, readSystemLink} from './system-file.js';

/** A short hash that tells where a process id is valid. Containers may share a host's name, but not its ids. */
export function hostId(): string {
	return createHash('sha256').update(os.hostname() + readSystemLink('/proc/self/ns/pid')).digest('hex').slice(0, 12);
}

/** Machines that were cloned share a host name and the number of their pid namespace, but not a boot id. */
export const hostBootId = (): string => `${hostId()}-${readSystemFile('/proc/sys/kernel/random/boot_id').trim()}`;

function isRunning(pid: number): boolean {
	try {
		return process.kill(pid, 0);
	} catch (error) {
		// Another user's process answers EPERM.
		return codeOf(error) !== 'ESRCH';
	}
}

/** In a container with no init process, nobody collects an orphan that has ended, so it still answers a signal. */
export const isAlive = (pid: number): boolean => isRunning(pid) && !statusOf(pid).isZombie;

export async function isGroupAlive(group: number): Promise<boolean> {
	if (!isRunning(-group)) {
		return false;
	}

	const leader = statusOf(group);
	const names = leader.group === group && !leader.isZombie ? [] : await fs.readdir('/proc').catch(() => []);
	const members = names.filter(name => /^\d+$/.test(name)).map(name => statusOf(Number(name)))
		.filter(status => status.group === group);
	return members.length === 0 || members.some(({isZombie}) => !isZombie);
}

function statusOf(pid: number): {isZombie: boolean; group: number} {
	const text = readSystemFile(`/proc/${pid}/stat`);
	const [state, , group] = text.slice(text.lastIndexOf(')') + 2).split(' ');
	return {isZombie: state === 'Z', group: Number(group)};
}
