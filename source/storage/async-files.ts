// The calls of files.ts for the watcher and the app, which must go on answering while a filesystem hangs.
import {Buffer} from 'node:buffer';
import {tolerateAsync} from '../core/tolerate.js';
import {storageOf} from './back-ends.js';
import {attemptAsync, fileError, isGone} from './errors.js';
import {basename, dirname, join, resolve} from './location.js';
import type {DirectoryEntry, Stats} from './storage.js';

/** Follows symbolic links. Undefined if the path leads nowhere, be it by a loop of links or a stale NFS handle. */
export async function statAsync(path: string, {followsLinks = true} = {}): Promise<Stats | undefined> {
	try {
		return await storageOf(path).statAsync(path, followsLinks);
	} catch (error) {
		if (isGone(error)) {
			return undefined;
		}

		throw fileError('read', path, error);
	}
}

/** Everything in a directory, strays too, in no particular order. */
export async function entriesInAsync(directory: string): Promise<DirectoryEntry[]> {
	return attemptAsync('list', directory, storageOf(directory).listAsync(directory));
}

/** A whole file, which the caller knows to be small. */
export async function readFileAsync(path: string): Promise<Buffer> {
	const data = await attemptAsync('read', path, storageOf(path).readFileAsync(path));
	return Buffer.from(data.buffer, data.byteOffset, data.length);
}

/** An absolute path without symbolic links, even if its last parts do not exist yet. */
export async function realPathAsync(path: string): Promise<string> {
	const absolute = resolve(path);
	const real = await unlessGone(attemptAsync('read', path, storageOf(path).realPathAsync(absolute)));
	return real ?? join(await realPathAsync(dirname(absolute)), basename(absolute));
}

/** Removes a file or a whole tree, if it is there. Never follows a symbolic link. */
export async function removeAsync(path: string): Promise<void> {
	await attemptAsync('remove', path, storageOf(path).removeAsync(path));
}

/** Removes one file or link, and never a directory. */
export async function removeFile(path: string): Promise<void> {
	await attemptAsync('remove', path, storageOf(path).removeFile(path));
}

/** Fails with `ENOTEMPTY` if anything is in it. In a bucket, it is no failure if it went with its last file. */
export async function removeEmptyDirectory(path: string): Promise<void> {
	await attemptAsync('remove', path, storageOf(path).removeEmptyDirectory(path));
}

/** Undefined if the operation fails because its path leads nowhere. */
export async function unlessGone<Value>(operation: Promise<Value>): Promise<Value | undefined> {
	return tolerateAsync(operation, isGone);
}
