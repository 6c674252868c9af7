// All of the engine's and the readers' file access. It calls `fs` by property, so that a test can inject faults there.
import fs from 'node:fs';
import {promisify} from 'node:util';
import {FileError, codeOf, messageOf} from '../checkpoint/errors.js';
import type {StoredFile} from '../checkpoint/file-table.js';

const reasons: Record<string, string> = {
	ENOENT: 'it does not exist',
	EACCES: 'permission denied',
	EPERM: 'the operation is not permitted',
	ENOSPC: 'no space is left on the device',
	EDQUOT: 'the disk quota is used up',
	EIO: 'the device reported an I/O error',
	EROFS: 'the filesystem is read-only',
	EMFILE: 'too many files are open',
	ENOTDIR: 'part of the path is not a directory',
	ELOOP: 'its symbolic links form a loop',
	ENAMETOOLONG: 'the name is too long',
	ESTALE: 'it was removed on another host',
};

export function fileError(verb: string, path: string, error: unknown): FileError {
	const code = codeOf(error) ?? 'UNKNOWN';
	return new FileError(code, `Cannot ${verb} ${path}: ${reasons[code] ?? messageOf(error)} (${code}).`);
}

export const changedError = (path: string): FileError => new FileError('ECHANGED', `${path} changed or was removed while it was being read.`);

/** Runs a file operation, and words its failure for users. */
export function attempt<Result>(verb: string, path: string, operation: () => Result): Result {
	try {
		return operation();
	} catch (error) {
		throw fileError(verb, path, error);
	}
}

/** Follows symbolic links. Undefined if nothing is there. */
export function statOf(path: string): fs.Stats | undefined {
	try {
		return fs.statSync(path, {throwIfNoEntry: false});
	} catch (error) {
		if (codeOf(error) === 'ENOTDIR') {
			return undefined;
		}

		throw fileError('read', path, error);
	}
}

/** Does not follow a symbolic link, so a dangling one is found too. */
export const linkStatOf = (path: string): fs.Stats | undefined => attempt('read', path, () => fs.lstatSync(path, {throwIfNoEntry: false}));

export const exists = (path: string): boolean => statOf(path) !== undefined;
export const isDirectory = (path: string): boolean => statOf(path)?.isDirectory() ?? false;
export const isFile = (path: string): boolean => statOf(path)?.isFile() ?? false;

/** Undefined unless it is a regular file: reading a pipe could block for ever. */
export function describeFile(path: string): StoredFile | undefined {
	const stats = statOf(path);
	return stats?.isFile() ? {path, size: stats.size, version: `${stats.size}:${stats.mtimeMs}:${stats.ino}`} : undefined;
}

export function requireUnchanged(files: Iterable<StoredFile>): void {
	for (const file of files) {
		if (describeFile(file.path)?.version !== file.version) {
			throw changedError(file.path);
		}
	}
}

/** What macOS and NFS leave in a directory. */
export const isStray = (name: string): boolean => name === '.DS_Store' || name.startsWith('._') || name.startsWith('.nfs');

export const listDirectory = (path: string): string[] => attempt('list', path, () => fs.readdirSync(path)).filter(name => !isStray(name)).toSorted();

export const openFile = (path: string, flags: 'r' | 'r+' | 'w'): number => attempt('open', path, () => fs.openSync(path, flags));

export function closeFile(descriptor: number, path: string): void {
	attempt('close', path, () => {
		fs.closeSync(descriptor);
	});
}

export function withFile<Result>(path: string, flags: 'r' | 'r+' | 'w', use: (descriptor: number) => Result): Result {
	const descriptor = openFile(path, flags);
	try {
		return use(descriptor);
	} finally {
		closeFile(descriptor, path);
	}
}

/** Fills `target`. Callers have checked the file's length, so an early end means that it has changed. */
export function readFully(descriptor: number, path: string, target: Uint8Array, position: number): void {
	for (let done = 0; done < target.length;) {
		const from = done;
		const count = attempt('read', path, () => fs.readSync(descriptor, target, from, target.length - from, position + from));
		if (count === 0) {
			throw changedError(path);
		}

		done += count;
	}
}

export function writeFully(descriptor: number, path: string, data: Uint8Array, position: number): void {
	for (let done = 0; done < data.length;) {
		const from = done;
		const count = attempt('write', path, () => fs.writeSync(descriptor, data, from, data.length - from, position + from));
		if (count === 0) {
			throw new FileError('EIO', `Cannot write ${path}: the filesystem accepts no more bytes.`);
		}

		done += count;
	}
}

export function writeFile(path: string, data: Uint8Array): void {
	withFile(path, 'w', descriptor => {
		writeFully(descriptor, path, data, 0);
	});
}

/** Creates missing parents too, and returns the topmost directory that it made. */
export const makeDirectory = (path: string): string | undefined => attempt('create', path, () => fs.mkdirSync(path, {recursive: true}));

export function rename(from: string, to: string): void {
	attempt(`rename ${from} to`, to, () => {
		fs.renameSync(from, to);
	});
}

/** Never follows a symbolic link. */
export function remove(path: string): void {
	attempt('remove', path, () => {
		fs.rmSync(path, {recursive: true, force: true});
	});
}

const withoutSync = new Set(['EINVAL', 'ENOTSUP', 'EOPNOTSUPP', 'ENOSYS']);

/** Puts a file or directory on the disk, off the main thread. A filesystem that has no fsync is tolerated. */
export async function sync(path: string): Promise<void> {
	const descriptor = openFile(path, 'r');
	try {
		await promisify(fs.fsync)(descriptor);
	} catch (error) {
		if (!withoutSync.has(codeOf(error) ?? '')) {
			throw fileError('write', path, error);
		}
	} finally {
		closeFile(descriptor, path);
	}
}

export async function syncAll(paths: string[]): Promise<void> {
	const queue = paths.values();
	const outcomes = await Promise.allSettled(Array.from({length: 4}, async () => {
		for (const path of queue) {
			// eslint-disable-next-line no-await-in-loop -- Each loop is one of a few lanes.
			await sync(path);
		}
	}));
	const failure = outcomes.find(outcome => outcome.status === 'rejected');
	if (failure) {
		throw failure.reason instanceof Error ? failure.reason : new Error(messageOf(failure.reason));
	}
}
