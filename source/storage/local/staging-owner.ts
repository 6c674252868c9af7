// A staging directory's name says whose it is from the moment it exists: .ckptop-staging-DESTINATION-HOST-PID-RANDOM.
import {createHash, randomBytes} from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import {codeOf} from '../../checkpoint/errors.js';
import {listDirectory, statOf} from '../files.js';

export const stagingPrefix = '.ckptop-staging-';

/** `destination` and `host` are short hashes. */
export type Owner = {path: string; destination: string; host: string; pid: number};

const namePattern = /^\.ckptop-staging-([\da-f]{12})-([\da-f]{12})-(\d+)-[\da-f]+$/;
const silenceMilliseconds = 600_000;

/** The stagings that this process is using. One that is not here has our number from an earlier process, as is usual in a container. */
export const inUse = new Set<string>();

export const shortHash = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 12);

export const newName = (destinationHash: string): string => `${stagingPrefix}${destinationHash}-${hostId()}-${process.pid}-${randomBytes(4).toString('hex')}`;

export function stagingsIn(directory: string): Owner[] {
	return namesIn(directory).flatMap(name => {
		const match = namePattern.exec(name);
		return match
			? [{
				path: path.join(directory, name), destination: match[1]!, host: match[2]!, pid: Number(match[3]),
			}]
			: [];
	});
}

/** Where a staging goes depends on what existed at the time, so one for `destination` may be in any directory above it. */
export function stagingsAbove(destination: string): Owner[] {
	const found: Owner[] = [];
	for (let below = destination; below !== path.dirname(below); below = path.dirname(below)) {
		found.push(...stagingsIn(path.dirname(below)).filter(owner => owner.destination === shortHash(destination)));
	}

	return found;
}

export function isAlive({path: directory, host, pid}: Owner): boolean {
	if (host === hostId() && pid === process.pid) {
		return inUse.has(directory);
	}

	if (Date.now() - (statOf(directory)?.modifiedAt ?? 0) > silenceMilliseconds) {
		return false;
	}

	try {
		return host !== hostId() || process.kill(pid, 0);
	} catch (error) {
		return codeOf(error) !== 'ESRCH';
	}
}

// Containers on one host may share its name, but not its process numbers.
export function hostId(): string {
	try {
		return shortHash(os.hostname() + fs.readlinkSync('/proc/self/ns/pid'));
	} catch {
		return shortHash(os.hostname());
	}
}

function namesIn(directory: string): string[] {
	try {
		return listDirectory(directory);
	} catch (error) {
		if (['ENOENT', 'ENOTDIR', 'EACCES', 'EPERM'].includes(codeOf(error) ?? '')) {
			return [];
		}

		throw error;
	}
}
