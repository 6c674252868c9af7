// Synchronous access to checkpoints and outputs, on a disk or in a bucket. Every failure is worded for users.
import {Buffer} from 'node:buffer';
import pMap from 'p-map';
import {codeOf} from '../core/errors.js';
import type {StoredFile} from '../core/file-table.js';
import {tolerate} from '../core/tolerate.js';
import {capabilitiesOf, storageOf} from './back-ends.js';
import {attempt, changedError, fileError, isGone} from './errors.js';
import {dirname, join, relative, resolve} from './location.js';
import {withOpenFile} from './open-file.js';
import type {DirectoryEntry, ExpectedRead, Stats} from './storage.js';

const syncsAtOnce = 4;
const fsyncUnsupported = new Set(['EINVAL', 'ENOTSUP', 'EOPNOTSUPP', 'ENOSYS']);

/** Follows symbolic links. Undefined if nothing is there. */
export function statOf(path: string): Stats | undefined {
	return attempt('read', path, () => storageOf(path).stat(path, true));
}

/** Does not follow a symbolic link, so a dangling one is found too. */
export function linkStatOf(path: string): Stats | undefined {
	return attempt('read', path, () => storageOf(path).stat(path, false));
}

export const exists = (path: string): boolean => statOf(path) !== undefined;
export const isDirectory = (path: string): boolean => statOf(path)?.kind === 'directory';
export const isFile = (path: string): boolean => statOf(path)?.kind === 'file';

/** Undefined unless it is a regular file: reading a pipe could block for ever. */
export function describeFile(path: string): StoredFile | undefined {
	const stats = statOf(path);
	return stats?.kind === 'file' ? {path, size: stats.size, version: stats.version} : undefined;
}

/** A bucket's listings are kept for ten seconds. After this, the next stat or listing at or below `paths` is fresh. */
export function refresh(...paths: string[]): void {
	refreshAll(paths);
}

function refreshAll(paths: string[]): void {
	const urls = paths.filter(path => capabilitiesOf(path).isRemote);
	if (urls.length > 0) {
		storageOf(urls[0]!).refresh?.(urls);
	}
}

/** Lets a bucket fetch ahead what this thread will read next. It replaces what the thread announced before. */
export function expectReads(reads: ExpectedRead[], threads = 1): void {
	const remote = reads.filter(read => capabilitiesOf(read.path).isRemote);
	if (remote.length > 0) {
		storageOf(remote[0]!.path).expectReads?.(remote, threads);
	}
}

export function requireUnchanged(files: Iterable<StoredFile>): void {
	const all = [...files];
	refreshAll(all.map(file => file.path));
	for (const file of all) {
		if (describeFile(file.path)?.version !== file.version) {
			throw changedError(file.path);
		}
	}
}

const strayName = /^\.DS_Store$|^\._|^\.nfs|\.sagemaker-upload(?:ing|ed)$|\.ckptop-lock$/;

/** What macOS, NFS and SageMaker leave in a directory, and our own lock in a bucket. */
export const isStray = (name: string): boolean => strayName.test(name);

/** Everything in a directory, strays too, in no particular order. */
export function entriesIn(directory: string): DirectoryEntry[] {
	return attempt('list', directory, () => storageOf(directory).list(directory));
}

/** The names in a directory, sorted, without strays. */
export function listDirectory(directory: string): string[] {
	return entriesIn(directory).map(({name}) => name).filter(name => !isStray(name)).toSorted();
}

/** As `listDirectory`, but empty for a directory that is missing or that we may not list. */
export function namesIn(directory: string): string[] {
	const isUnlistable = (error: unknown): boolean =>
		isGone(error) || ['EACCES', 'EPERM'].includes(codeOf(error) ?? '');
	return tolerate(() => listDirectory(directory), isUnlistable) ?? [];
}

/** `path` itself if it exists, or else the nearest directory above it that does. */
export function nearestExisting(path: string): string {
	return path === dirname(path) || exists(path) ? path : nearestExisting(dirname(path));
}

/** An absolute path without symbolic links, even if its last parts do not exist yet. */
export function realPath(path: string): string {
	const existing = nearestExisting(resolve(path));
	return join(attempt('read', existing, () => storageOf(path).realPath(existing)), relative(existing, path));
}

/** A whole file, which the caller knows to be small. */
export function readFile(path: string): Buffer {
	const data = attempt('read', path, () => storageOf(path).readFile(path));
	return Buffer.from(data.buffer, data.byteOffset, data.length);
}

/** With `create-new`, it fails with `EEXIST` rather than replace a file. */
export function writeFile(path: string, data: Uint8Array | string, mode: 'create' | 'create-new' = 'create'): void {
	withOpenFile(path, mode, file => {
		file.write(typeof data === 'string' ? Buffer.from(data) : data, 0);
	});
}

/** Creates missing parents too, and returns the topmost directory that it made. The umask applies to `mode`. */
export function makeDirectory(path: string, mode?: number): string | undefined {
	return attempt('create', path, () => storageOf(path).makeDirectory(path, mode));
}

/** Removes a file or a whole tree, if it is there. Never follows a symbolic link. */
export function remove(path: string): void {
	attempt('remove', path, () => {
		storageOf(path).remove(path);
	});
}

/** Puts a file or directory on the disk, off the main thread. A filesystem that has no fsync is tolerated. */
export async function sync(path: string): Promise<void> {
	try {
		await storageOf(path).sync(path);
	} catch (error) {
		if (!fsyncUnsupported.has(codeOf(error) ?? '')) {
			throw fileError('write', path, error);
		}
	}
}

/** Even after a failure, it settles only when no file is open any more. */
export async function syncAll(paths: string[]): Promise<void> {
	try {
		await pMap(paths, sync, {concurrency: syncsAtOnce, stopOnError: false});
	} catch (error) {
		throw (error as AggregateError).errors[0] as Error;
	}
}

/** Undefined if what the operation works on is gone, as when a trainer has just deleted it. */
export const unlessGoneSync = <Result>(operation: () => Result): Result | undefined => tolerate(operation, isGone);
