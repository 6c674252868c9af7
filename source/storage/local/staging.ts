// A transaction on a filesystem: output is built in a hidden directory on the same filesystem, and renamed into place.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {UserError, codeOf, messageOf} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {linkStatOf, makeDirectory, remove, statOf} from '../files.js';
import {type Transaction, heartbeatMilliseconds, lockedError} from '../transaction.js';
import {commit, rollBack} from './commit.js';
import {rename} from './disk.js';
import {requireOrdinaryFilesystem} from './probe.js';
import {type Owner, inUse, isAlive, newName, shortHash, stagingsAbove, stagingsIn} from './staging-owner.js';

// Outputs get their final permissions only once they are written, so nobody else may look in before.
const privateMode = 0o700;

/** Makes a staging directory in `home`. It is also the lock on `destination`. */
export function createStaging(home: string, destination: string): Transaction {
	const directory = path.join(home, newName(shortHash(destination)));
	const topmostCreated = makeDirectory(home);
	makeDirectory(directory, privateMode);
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
			const advice = 'the next run clears it, and puts back anything that was moved into it.';
			const message = `${messageOf(error)} Leave ${directory} as it is: ${advice}`;
			throw new UserError('clean-up-failed', message, {path: directory});
		}

		if (topmostCreated !== undefined) {
			removeEmptyParents(home, topmostCreated);
		}
	};

	try {
		const rival = stagingsNear(home, destination)
			.find(other => other.path !== directory && other.destination === shortHash(destination) && isAlive(other));
		if (rival) {
			throw lockedError(destination, rival);
		}

		requireOrdinaryFilesystem(directory, destination);
	} catch (error) {
		discard();
		throw error;
	}

	return {path: directory, commit: async placements => commit(directory, placements), discard};
}

/** Clears what killed processes left in `home`, and undoes any commit that was cut off. Returns what to tell users. */
export function recoverStagings(home: string, destination: string): string[] {
	const abandoned = stagingsNear(home, destination).filter(staging => !isAlive(staging) && isTrusted(staging));
	return abandoned.flatMap(staging => {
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
	// Once it is renamed, neither a rival nor an owner that was only suspended can use it. It stays the lock.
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
	return restored.map(place => `Put back ${place}, which an interrupted ${mention('overwrite')} had moved aside.`);
}

function stagingsNear(home: string, destination: string): Owner[] {
	return [...stagingsIn(home), ...stagingsAbove(destination).filter(other => path.dirname(other.path) !== home)];
}

/** In a directory that anyone may write to, another user's journal must not make us move files. */
function isTrusted({path: directory}: Owner): boolean {
	const stats = linkStatOf(directory);
	// Some mounts report one owner for every file, so the parent's owner is trusted too.
	const trustedOwners = [process.getuid?.(), statOf(path.dirname(directory))?.disk?.owner];
	return stats?.kind === 'directory' && trustedOwners.includes(stats.disk?.owner);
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
