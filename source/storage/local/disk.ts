// What a filesystem can do and a bucket cannot. Each function refuses a URL with the code `needs-local-disk`.
import fs from 'node:fs';
import os from 'node:os';
import {UserError} from '../../core/errors.js';
import {attempt} from '../errors.js';
import {isUrl, join} from '../location.js';

/** The system calls, gathered in one object so that the fault tests can stand in for them. */
export const diskCalls = {
	rename: fs.renameSync,
	hardLink: fs.linkSync,
	reflink(from: string, to: string): void {
		fs.copyFileSync(from, to, fs.constants.COPYFILE_FICLONE_FORCE);
	},
	readLink: (path: string): string => fs.readlinkSync(path),
	setTimes: fs.utimesSync,
	setMode: fs.chmodSync,
	setOwner: fs.lchownSync,
	access: fs.accessSync,
};

/** `what` is the subject of the refusal, such as `Renaming`. */
export function requireLocal(path: string, what: string): void {
	if (isUrl(path)) {
		throw new UserError('needs-local-disk', `${what} needs a filesystem, but ${path} is in a bucket.`, {path});
	}
}

function onDisk<Result>(verb: string, path: string, operation: () => Result): Result {
	requireLocal(path, 'This operation');
	return attempt(verb, path, operation);
}

export function rename(from: string, to: string): void {
	requireLocal(from, 'Renaming');
	onDisk(`rename ${from} to`, to, () => {
		diskCalls.rename(from, to);
	});
}

/** If `from` is a symbolic link, the new name is for that link. Pass a real path to link the data. */
export function hardLink(from: string, to: string): void {
	requireLocal(from, 'A hard link');
	onDisk(`link ${from} to`, to, () => {
		diskCalls.hardLink(from, to);
	});
}

/** Makes a copy that shares its blocks with the original. False where that cannot be done, as for any URL. */
export function reflink(from: string, to: string): boolean {
	return !isUrl(from) && !isUrl(to) && succeeds(() => {
		diskCalls.reflink(from, to);
	});
}

/** The text of a symbolic link. */
export const readLink = (path: string): string => onDisk('read', path, () => diskCalls.readLink(path));

/** `time` is in milliseconds since 1970. */
export function setModifiedAt(path: string, time: number): void {
	onDisk('set the time of', path, () => {
		diskCalls.setTimes(path, new Date(), time / 1000);
	});
}

export function setMode(path: string, mode: number): void {
	onDisk('set the permissions of', path, () => {
		diskCalls.setMode(path, mode);
	});
}

export function setGroup(path: string, group: number): void {
	onDisk('set the group of', path, () => {
		diskCalls.setOwner(path, -1, group);
	});
}

const accessModes = {read: fs.constants.R_OK, write: fs.constants.W_OK, execute: fs.constants.X_OK};

/** False for any URL. */
export function canAccess(path: string, access: keyof typeof accessModes): boolean {
	return !isUrl(path) && succeeds(() => {
		diskCalls.access(path, accessModes[access]);
	});
}

/** A new directory in the system's temporary one, which only this user can enter. */
export function makeTemporaryDirectory(prefix: string): string {
	const template = join(os.tmpdir(), prefix);
	return attempt('create', template, () => fs.mkdtempSync(template));
}

function succeeds(operation: () => void): boolean {
	try {
		operation();
		return true;
	} catch {
		return false;
	}
}
