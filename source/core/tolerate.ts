import {UserError} from './errors.js';

/** The result of `operation`, or undefined if it throws an error that `isExpected` accepts. By default all are. */
export function tolerate<Result>(
	operation: () => Result,
	isExpected: (error: unknown) => boolean = () => true,
): Result | undefined {
	try {
		return operation();
	} catch (error) {
		if (isExpected(error)) {
			return undefined;
		}

		throw error;
	}
}

export async function tolerateAsync<Result>(
	operation: Promise<Result>,
	isExpected: (error: unknown) => boolean,
): Promise<Result | undefined> {
	return operation.catch((error: unknown) => {
		if (!isExpected(error)) {
			throw error;
		}

		return undefined;
	});
}

/** Undefined if `read` refuses its input. */
export const unlessRefused = <Result>(read: () => Result): Result | undefined =>
	tolerate(read, error => error instanceof UserError);
