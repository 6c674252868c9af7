import {messageOf} from '../core/errors.js';
import type {Transaction} from '../storage/transaction.js';

/**
Returns the message of a failure, if there is one. A failure to clean up must neither hide an earlier error nor turn a
finished job into a failed one: the next run cleans up instead.
*/
export function tryCleanUp(cleanUp: () => void): string[] {
	try {
		cleanUp();
		return [];
	} catch (error) {
		return [messageOf(error)];
	}
}

/** Ends the transaction however `work` ends. Returns what to tell users. */
export async function withTransaction(transaction: Transaction, work: () => Promise<void>): Promise<string[]> {
	try {
		await work();
	} catch (error) {
		(error as Error).message = [(error as Error).message, ...tryCleanUp(transaction.discard)].join('\n');
		throw error;
	}

	return tryCleanUp(transaction.discard);
}
