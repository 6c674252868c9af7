import type {ErrorCode} from '../core/error-codes.js';
import {FileError, UserError, codeOf, messageOf} from '../core/errors.js';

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

/** Words a back end's failure for users. An error that is already worded is returned as it is. */
export function fileError(verb: string, path: string, error: unknown): UserError {
	if (error instanceof UserError) {
		return error;
	}

	const code: ErrorCode = codeOf(error) ?? 'EUNKNOWN';
	return new FileError(code, `Cannot ${verb} ${path}: ${reasons[code] ?? messageOf(error)} (${code}).`, {path});
}

export function changedError(path: string): FileError {
	return new FileError('ECHANGED', `${path} changed or was removed while it was being read.`, {path});
}

/** Runs a file operation, and words its failure for users. */
export function attempt<Result>(verb: string, path: string, operation: () => Result): Result {
	try {
		return operation();
	} catch (error) {
		throw fileError(verb, path, error);
	}
}

export async function attemptAsync<Result>(verb: string, path: string, operation: Promise<Result>): Promise<Result> {
	try {
		return await operation;
	} catch (error) {
		throw fileError(verb, path, error);
	}
}

const goneCodes = new Set(['ENOENT', 'ENOTDIR', 'ESTALE', 'ELOOP']);

/** Whether an error says that the path leads nowhere, as when a trainer has just deleted it. */
export const isGone = (error: unknown): boolean => goneCodes.has(codeOf(error) ?? '');
