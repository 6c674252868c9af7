import path from 'node:path';
import type {ErrorCode} from './error-codes.js';
import {mentionedOptions} from './mentions.js';

/** What describes an error to a program, such as `{path, free}`. It is printed as JSON, with snake_case keys. */
export type ErrorFields = Record<string, unknown>;

/** A refusal or a fault in the input. It is printed as it is, with no stack trace. */
export class UserError extends Error {
	override name = 'UserError';
	/** A stable name for the kind of error, such as `not-enough-disk`. Code decides by this, never by the message. */
	readonly code: ErrorCode;
	readonly fields: ErrorFields;

	constructor(code: ErrorCode, message: string, fields: ErrorFields = {}) {
		super(message);
		this.code = code;
		this.fields = fields;
	}

	/** The options that the message mentions, by their names in the library. */
	get options(): string[] {
		return mentionedOptions(this.message);
	}
}

/** Options that are malformed, or do not go together. */
export class UsageError extends UserError {
	override name = 'UsageError';

	constructor(message: string, fields?: ErrorFields) {
		super('usage', message, fields);
	}
}

/**
The system refused a file operation, and `code` is its errno name, such as `ENOSPC`.
That says nothing about the checkpoint, so it never becomes a verdict.
*/
export class FileError extends UserError {
	override name = 'FileError';
}

export type Fault = 'incomplete' | 'corrupt' | 'non-finite';

export type Problem = {
	status: Fault;
	message: string;
	/** The file at fault, as an absolute path. */
	file?: string;
	tensor?: string;
	rank?: number;
};

/** Something is wrong with the checkpoint itself. */
export class DamageError extends UserError {
	override name = 'DamageError';
	readonly problem: Problem;

	constructor(problem: Problem) {
		const {status, message, ...fields} = problem;
		super(status, message, fields);
		this.problem = problem;
	}
}

/** A file is past one of the stated limits. That is never put up with, as a mistyped config may be. */
export class LimitError extends DamageError {
	override name = 'LimitError';
}

/** The message is the file's name followed by `statement`, as in `corrupt(file, 'has a wrong checksum.')`. */
function damageOfKind(status: Fault) {
	return (file: string | undefined, statement: string, tensor?: string): DamageError => {
		const message = file === undefined ? statement : `${labelOf(file)} ${statement}`;
		return new DamageError({status, file, tensor, message});
	};
}

export const incomplete = damageOfKind('incomplete');
export const corrupt = damageOfKind('corrupt');
export const nonFinite = damageOfKind('non-finite');

/** A file's name for a message. It includes the directory where sibling directories hold files of the same name. */
export function labelOf(file: string): string {
	const directory = path.basename(path.dirname(file));
	const hasNamesakes = /^(rank|optimizer|pytorch_model_fsdp)_\d+$/.test(directory);
	return hasNamesakes ? `${directory}/${path.basename(file)}` : path.basename(file);
}

const precedence: Fault[] = ['incomplete', 'corrupt', 'non-finite'];

/** The problem that decides the verdict comes first. */
export function worstFirst(problems: Problem[]): Problem[] {
	return problems.toSorted((a, b) => precedence.indexOf(a.status) - precedence.indexOf(b.status));
}

export function messageOf(error: unknown): string {
	return error instanceof Error ? error.message : String(error);
}

/** The code of one of our errors, or the errno name of a system error. */
export function codeOf(error: unknown): ErrorCode | undefined {
	const code = error instanceof Error && 'code' in error ? error.code : undefined;
	return typeof code === 'string' ? code as ErrorCode : undefined;
}

/** An error as plain data, which can cross to another thread or process, or be printed as JSON. */
export type ErrorReport = {code: ErrorCode; message: string; fields: ErrorFields};

export function reportOf(error: unknown): ErrorReport {
	if (error instanceof UserError) {
		return {code: error.code, message: error.message, fields: error.fields};
	}

	return {code: 'unexpected', message: messageOf(error), fields: {}};
}

/** Undefined if what `read` reads is missing or damaged. Reporting that is the job of verify. */
export function unlessDamaged<Result>(read: () => Result): Result | undefined {
	try {
		return read();
	} catch (error) {
		if (error instanceof DamageError) {
			return undefined;
		}

		throw error;
	}
}
