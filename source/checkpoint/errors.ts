import path from 'node:path';

/** A refusal or a fault in the input: printed as it is, with no stack trace. */
export class UserError extends Error {
	override name = 'UserError';
	exitCode = 1;
}

/** A malformed command line. */
export class UsageError extends UserError {
	override name = 'UsageError';
	override exitCode = 2;
}

/** The system refused a file operation. That says nothing about the checkpoint, so it is never a verdict. */
export class FileError extends UserError {
	override name = 'FileError';
	readonly code: string;

	constructor(message: string, code: string) {
		super(message);
		this.code = code;
	}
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
		super(problem.message);
		this.problem = problem;
	}
}

/** With a file, `statement` goes on from its name: `corrupt(file, 'has a wrong checksum.')`. */
function damage(status: Fault, file: string | undefined, statement: string, tensor?: string): DamageError {
	return new DamageError({
		status, file, tensor, message: file === undefined ? statement : `${labelOf(file)} ${statement}`,
	});
}

export const incomplete = (file: string | undefined, statement: string, tensor?: string): DamageError => damage('incomplete', file, statement, tensor);
export const corrupt = (file: string | undefined, statement: string, tensor?: string): DamageError => damage('corrupt', file, statement, tensor);
export const nonFinite = (file: string | undefined, statement: string, tensor?: string): DamageError => damage('non-finite', file, statement, tensor);

/** A file's name, with its directory where that is what tells it from its siblings. */
export function labelOf(file: string): string {
	const directory = path.basename(path.dirname(file));
	return /^(rank|optimizer|pytorch_model_fsdp)_\d+$/.test(directory) ? `${directory}/${path.basename(file)}` : path.basename(file);
}

const precedence: Fault[] = ['incomplete', 'corrupt', 'non-finite'];

/** The problem that decides the verdict comes first. */
export function worstFirst(problems: Problem[]): Problem[] {
	return problems.toSorted((a, b) => precedence.indexOf(a.status) - precedence.indexOf(b.status));
}

export function messageOf(error: unknown): string {
	return error instanceof Error ? error.message : String(error);
}

/** The errno name of a system error, such as `ENOENT`. */
export function codeOf(error: unknown): string | undefined {
	return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}
