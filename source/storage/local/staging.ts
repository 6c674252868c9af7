// A transaction on a filesystem: output is built in a hidden directory on the same filesystem, and renamed into place.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {UserError, codeOf, messageOf} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {tolerate} from '../../core/tolerate.js';
import {entriesInAsync, removeAsync, removeFile, statAsync} from '../async-files.js';
import {exists, linkStatOf, makeDirectory, remove, statOf, sync, syncAll, writeFile} from '../files.js';
import {type Transaction, heartbeatMilliseconds, lockedError} from '../transaction.js';
import {commit, rollBack} from './commit.js';
import {renameAsync} from './async-disk.js';
import {rename, setModifiedAt} from './disk.js';
import {requireOrdinaryFilesystem} from './probe.js';
import {type Owner, inUse, isOwnerAlive, newName, shortHash, stagingsAbove, stagingsIn} from './staging-owner.js';

// Outputs get their final permissions only once they are written, so nobody else may look in before.
const privateMode = 0o700;

export type Staging = Transaction & {
	/** Ends the transaction in place of `discard`, and leaves the directory for `takeOverStaging`, on any host. */
	keep: () => void;
};

/** A staging directory that has this file holds work to go on with, and no commit has begun in it. */
export const workRecordOf = (staging: string): string => path.join(staging, 'work.json');

/** From now on the directory survives its process. The record appears whole or not at all. */
export async function markAsKept(staging: string, record: string): Promise<void> {
	const temporary = `${workRecordOf(staging)}.part`;
	writeFile(temporary, record);
	await sync(temporary);
	rename(temporary, workRecordOf(staging));
	await syncAll([staging, path.dirname(staging)]);
}

/** Makes a staging directory in `home`. It is also the lock on `destination`. */
export function createStaging(home: string, destination: string): Staging {
	const directory = path.join(home, newName(shortHash(destination)));
	const topmostCreated = makeDirectory(home);
	makeDirectory(directory, privateMode);
	const staging = hold(directory, destination, topmostCreated);
	try {
		requireNoRival(directory, destination);
		requireOrdinaryFilesystem(directory, destination);
	} catch (error) {
		staging.discard();
		throw error;
	}

	return staging;
}

/** Makes a kept directory this process's own. Undefined if another has taken or removed it. */
export function takeOverStaging(kept: string, destination: string): Staging | undefined {
	const directory = path.join(path.dirname(kept), newName(shortHash(destination)));
	const isTaken = tolerate(() => {
		// Otherwise it would seem to have been silent for as long as it was kept.
		setModifiedAt(kept, Date.now());
		rename(kept, directory);
		return true;
	}, error => codeOf(error) === 'ENOENT');
	const staging = isTaken ? hold(directory, destination) : undefined;
	try {
		requireNoRival(directory, destination);
	} catch (error) {
		staging?.keep();
		throw error;
	}

	return staging;
}

function requireNoRival(directory: string, destination: string): void {
	const rival = stagingsNear(path.dirname(directory), destination)
		.find(other => other.path !== directory && other.destination === shortHash(destination) && isOwnerAlive(other));
	if (rival) {
		throw lockedError(destination, rival);
	}
}

function hold(directory: string, destination: string, topmostCreated?: string): Staging {
	const home = path.dirname(directory);
	inUse.add(directory);
	const heartbeat = setInterval(() => {
		fs.promises.utimes(directory, new Date(), new Date()).catch(() => undefined);
	}, heartbeatMilliseconds).unref();

	const discard = (): void => {
		clearInterval(heartbeat);
		inUse.delete(directory);
		try {
			rollBack(directory, {evenIfPlaced: true});
			// First, so that a directory that is half removed does not pass for kept work.
			remove(workRecordOf(directory));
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

	return {
		path: directory,
		async commit(placements) {
			remove(workRecordOf(directory));
			await commit(directory, placements);
		},
		discard,
		keep() {
			clearInterval(heartbeat);
			inUse.delete(directory);
			rename(directory, path.join(home, newName(shortHash(destination), 0)));
		},
	};
}

/** The staging directories of `destination` that no process is using. */
export function abandonedFor(home: string, destination: string): string[] {
	const own = stagingsNear(home, destination).filter(staging => staging.destination === shortHash(destination));
	return own.filter(staging => !isOwnerAlive(staging) && isTrusted(staging)).map(staging => staging.path);
}

/** Those of any destination in `home`, which may be on a filesystem that hangs. */
export async function abandonedIn(home: string): Promise<string[]> {
	const entries = await entriesInAsync(home).catch(() => []);
	const owners = stagingsIn(home, entries.filter(({kind}) => kind === 'directory').map(({name}) => name));
	const stats = await Promise.all(owners.map(async owner => statAsync(owner.path)));
	return owners.filter((owner, index) => !isOwnerAlive(owner, stats[index]?.modifiedAt ?? 0))
		.map(owner => owner.path);
}

/** Fails if another process has taken the directory, or if its owner was only suspended and has begun to commit. */
export async function removeKept(kept: string): Promise<void> {
	const home = path.dirname(kept);
	const claimed = path.join(home, newName(stagingsIn(home, [path.basename(kept)])[0]!.destination, 0));
	await renameAsync(kept, claimed);
	await removeFile(workRecordOf(claimed));
	await removeAsync(claimed);
}

/**
Clears what killed processes left in `home`, but for kept work, and undoes any commit that was cut off. Returns what to
tell users.
*/
export function recoverStagings(home: string, destination: string): string[] {
	const abandoned = stagingsNear(home, destination).filter(staging => !isOwnerAlive(staging) && isTrusted(staging));
	return abandoned.filter(staging => !holdsWork(staging)).flatMap(staging => {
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

const holdsWork = (staging: Owner): boolean => tolerate(() => exists(workRecordOf(staging.path))) === true;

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
