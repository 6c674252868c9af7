// A staging directory's name says whose it is from the moment it exists: .ckptop-staging-DESTINATION-HOST-PID-RANDOM.
// The PID of one that was given up, with its work kept, is 0.
import {createHash, randomBytes} from 'node:crypto';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import {hostId} from '../host/processes.js';
import {namesIn, statOf} from '../files.js';
import {isUrl} from '../location.js';
import {type LockHolder, isHolderAlive, stagingPrefix} from '../transaction.js';

/** A staging directory and whose it is. `destination` and `host` are short hashes. */
export type Owner = LockHolder & {path: string; destination: string};

const namePattern = /^\.ckptop-staging-([\da-f]{12})-([\da-f]{12})-(\d+)-[\da-f]+$/;

/**
The staging directories that this process is using. Any other with our process id was left by an earlier process that
had the same id, as is usual in a container.
*/
export const inUse = new Set<string>();

export const shortHash = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 12);

export function newName(destinationHash: string, pid = process.pid): string {
	return `${stagingPrefix}${destinationHash}-${hostId()}-${pid}-${randomBytes(4).toString('hex')}`;
}

export function stagingsIn(directory: string, names = namesIn(directory)): Owner[] {
	return names.flatMap(name => {
		const [, destination, host, pid] = namePattern.exec(name) ?? [];
		return pid === undefined
			? []
			: {path: path.join(directory, name), destination: destination!, host: host!, pid: Number(pid)};
	});
}

/** The place of a staging directory depends on what existed at the time, so every directory above is searched. */
export function stagingsAbove(destination: string): Owner[] {
	const found: Owner[] = [];
	for (let below = destination; !isUrl(below) && below !== path.dirname(below); below = path.dirname(below)) {
		found.push(...stagingsIn(path.dirname(below)).filter(owner => owner.destination === shortHash(destination)));
	}

	return found;
}

export function isOwnerAlive(owner: Owner, renewedAt = statOf(owner.path)?.modifiedAt ?? 0): boolean {
	const isHere = owner.host === hostId();
	if (isHere && owner.pid === process.pid) {
		return inUse.has(owner.path);
	}

	// After a power cut, the process id may well be someone else's.
	const silence = Date.now() - renewedAt;
	return owner.pid !== 0 && !(isHere && silence > os.uptime() * 1000) && isHolderAlive(owner, silence);
}
