import {DamageError} from '../checkpoint/errors.js';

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
