import {Buffer} from 'node:buffer';
import {createHash, randomBytes} from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import {FileError, UserError, codeOf} from '../checkpoint/errors.js';
import {rollBack} from './commit.js';
import {
	listDirectory, makeDirectory, readFully, remove, rename, statOf, withFile, writeFully,
} from './files.js';

export const stagingPrefix = '.ckptop-staging-';

/** A hidden directory on the destination's filesystem, in which output is built. */
export type Staging = {
	path: string;
	/** Removes it, first putting back whatever an unfinished commit had moved. */
	discard: () => void;
};

const heartbeatMilliseconds = 10_000;
const silenceMilliseconds = 600_000;

// The name says whose it is from the moment it exists: .ckptop-staging-DESTINATION-HOST-PID-RANDOM.
const namePattern = /^\.ckptop-staging-([\da-f]{12})-([\da-f]{12})-(\d+)-[\da-f]+$/;

export const shortHash = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 12);

const newName = (destination: string): string => `${stagingPrefix}${shortHash(destination)}-${hostId()}-${process.pid}-${randomBytes(4).toString('hex')}`;

/** Makes a staging directory in `home`. It is also the lock on `destination`. */
export function createStaging(home: string, destination: string): Staging {
	const name = newName(destination);
	const directory = path.join(home, name);
	const created = makeDirectory(directory) ?? directory;
	const heartbeat = setInterval(() => {
		fs.promises.utimes(directory, new Date(), new Date()).catch(() => undefined);
	}, heartbeatMilliseconds).unref();

	const discard = (): void => {
		clearInterval(heartbeat);
		rollBack(directory, {evenIfPlaced: true});
		remove(directory);
		removeEmptyParents(home, created);
	};

	try {
		const rival = stagingsIn(home).find(other => other.name !== name && other.destination === shortHash(destination) && isAlive(home, other));
		if (rival) {
			throw new UserError(`Another ckptop (process ${rival.pid}${rival.host === hostId() ? '' : ' on another host'}) is writing ${destination}. Wait for it, or choose another destination.`);
		}

		requireOrdinaryFilesystem(directory, destination);
	} catch (error) {
		discard();
		throw error;
	}

	return {path: directory, discard};
}

/** Clears what killed processes left in `home`, and undoes a commit that was cut off. Returns what users should be told. */
export function recoverStagings(home: string, destination: string): string[] {
	const notes: string[] = [];
	for (const staging of stagingsIn(home).filter(other => !isAlive(home, other))) {
		try {
			// Renaming claims it: neither a rival nor an owner that was only asleep can use it afterwards.
			const claimed = path.join(home, newName(staging.name));
			rename(path.join(home, staging.name), claimed);
			notes.push(...rollBack(claimed).map(restored => `Put back ${restored}, which an interrupted --overwrite had moved aside.`));
			remove(claimed);
		} catch (error) {
			const isAboutUs = staging.destination === shortHash(destination);
			if (!(error instanceof UserError) || (isAboutUs && codeOf(error) !== 'ENOENT')) {
				throw error;
			}

			notes.push(...(codeOf(error) === 'ENOENT' ? [] : [error.message]));
		}
	}

	return notes;
}

type Owner = {name: string; destination: string; host: string; pid: number};

function stagingsIn(home: string): Owner[] {
	return (statOf(home) ? listDirectory(home) : []).flatMap(name => {
		const match = namePattern.exec(name);
		return match
			? [{
				name, destination: match[1]!, host: match[2]!, pid: Number(match[3]),
			}]
			: [];
	});
}

function isAlive(home: string, {name, host, pid}: Owner): boolean {
	if (Date.now() - (statOf(path.join(home, name))?.mtimeMs ?? 0) > silenceMilliseconds) {
		return false;
	}

	try {
		return host !== hostId() || process.kill(pid, 0);
	} catch (error) {
		return codeOf(error) !== 'ESRCH';
	}
}

// Containers on one host may share its name, but not its process numbers.
function hostId(): string {
	try {
		return shortHash(os.hostname() + fs.readlinkSync('/proc/self/ns/pid'));
	} catch {
		return shortHash(os.hostname());
	}
}

function removeEmptyParents(home: string, topmost: string): void {
	try {
		for (let directory = home; directory.length >= topmost.length; directory = path.dirname(directory)) {
			fs.rmdirSync(directory);
		}
	} catch {
		// It holds the result, or someone else's files.
	}
}

const unsupported = new Set(['ENOTSUP', 'EOPNOTSUPP', 'ENOSYS', 'EINVAL', 'EPERM', 'EXDEV', 'ESPIPE']);

// Some bucket mounts take only whole files written front to back. Better to learn that now than after an hour.
function requireOrdinaryFilesystem(staging: string, destination: string): void {
	const lacks = (ability: string, code: string): FileError =>
		new FileError(`The filesystem of ${destination} does not support ${ability} (${code}), as with some bucket mounts. Write to a local disk and copy the result.`, code);
	const probe = (ability: string, operation: () => void): void => {
		try {
			operation();
		} catch (error) {
			throw unsupported.has(codeOf(error) ?? '') ? lacks(ability, codeOf(error)!) : error;
		}
	};

	const directory = path.join(staging, 'probe');
	const file = path.join(directory, 'file');
	const found = Buffer.alloc(2);
	makeDirectory(directory);
	probe('writes at an offset', () => {
		withFile(file, 'w', descriptor => {
			writeFully(descriptor, file, Buffer.from('b'), 1);
		});
		withFile(file, 'r+', descriptor => {
			writeFully(descriptor, file, Buffer.from('a'), 0);
		});
	});
	withFile(file, 'r', descriptor => {
		readFully(descriptor, file, found, 0);
	});
	if (found.toString() !== 'ab') {
		throw lacks('writes at an offset', 'ESPIPE');
	}

	probe('rename', () => {
		rename(directory, `${directory}d`);
	});
	remove(`${directory}d`);
}
