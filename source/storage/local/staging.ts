import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {
	FileError, UserError, codeOf, messageOf,
} from '../../checkpoint/errors.js';
import {rollBack} from './commit.js';
import {
	linkStatOf, makeDirectory, readFully, remove, rename, statOf, withFile, writeFully,
} from '../files.js';
import {
	type Owner, hostId, inUse, isAlive, newName, shortHash, stagingsAbove, stagingsIn,
} from './staging-owner.js';

export {shortHash, stagingPrefix} from './staging-owner.js';

/** A hidden directory on the destination's filesystem, in which output is built. */
export type Staging = {
	path: string;
	/** Removes it, first putting back whatever an unfinished commit had moved. */
	discard: () => void;
};

const heartbeatMilliseconds = 10_000;

/** Makes a staging directory in `home`. It is also the lock on `destination`. */
export function createStaging(home: string, destination: string): Staging {
	const directory = path.join(home, newName(shortHash(destination)));
	const created = makeDirectory(directory) ?? directory;
	inUse.add(directory);
	const heartbeat = setInterval(() => {
		fs.promises.utimes(directory, new Date(), new Date()).catch(() => undefined);
	}, heartbeatMilliseconds).unref();

	const discard = (): void => {
		clearInterval(heartbeat);
		inUse.delete(directory);
		try {
			rollBack(directory, {evenIfPlaced: true});
			remove(directory);
		} catch (error) {
			throw new UserError('uncoded', `${messageOf(error)} Leave ${directory} as it is: the next run clears it, and puts back anything that was moved into it.`);
		}

		removeEmptyParents(home, created);
	};

	try {
		const rival = stagingsNear(home, destination).find(other => other.path !== directory && other.destination === shortHash(destination) && isAlive(other));
		if (rival) {
			throw new UserError('uncoded', `Another ckptop (process ${rival.pid}${rival.host === hostId() ? '' : ' on another host'}) is writing ${destination}. Wait for it, or choose another destination.`);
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
	return stagingsNear(home, destination).filter(staging => !isAlive(staging) && isTrusted(staging)).flatMap(staging => {
		try {
			return recover(staging);
		} catch (error) {
			if (!(error instanceof UserError) || staging.destination === shortHash(destination)) {
				throw error;
			}

			return [error.message];
		}
	});
}

function recover({path: directory, destination}: Owner): string[] {
	// Renaming claims it: neither a rival nor an owner that was only asleep can use it afterwards. It stays the lock on its destination.
	const claimed = path.join(path.dirname(directory), newName(destination));
	try {
		rename(directory, claimed);
	} catch (error) {
		if (codeOf(error) === 'ENOENT') {
			return [];
		}

		throw error;
	}

	const restored = rollBack(claimed);
	remove(claimed);
	return restored.map(place => `Put back ${place}, which an interrupted --overwrite had moved aside.`);
}

function stagingsNear(home: string, destination: string): Owner[] {
	return [...stagingsIn(home), ...stagingsAbove(destination).filter(other => path.dirname(other.path) !== home)];
}

// In a directory that anyone may write to, another user's journal must not move our files. Some mounts give every file one owner.
function isTrusted({path: directory}: Owner): boolean {
	const stats = linkStatOf(directory);
	return stats?.kind === 'directory' && [process.getuid?.(), statOf(path.dirname(directory))?.disk?.owner].includes(stats.disk?.owner);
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
		new FileError(code, `The filesystem of ${destination} does not support ${ability} (${code}), as with some bucket mounts. Write to a local disk and copy the result.`);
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
