// The environment variables of the command that is running. One process may run several, each with its own.
import {AsyncLocalStorage} from 'node:async_hooks';
import process from 'node:process';

export type Environment = Readonly<Record<string, string | undefined>>;

const storage = new AsyncLocalStorage<Environment>();

/** Use it in place of `process.env`, and hand it to the threads and processes that the command starts. */
export const environment = (): Environment => storage.getStore() ?? process.env;

export function withEnvironment<Result>(variables: Environment, work: () => Result): Result {
	// Once the storage is in use, Node tracks every promise, which the usual case can do without.
	if (variables === environment()) {
		return work();
	}

	// A worker thread would get an unset variable as the text `undefined`.
	return storage.run(Object.fromEntries(Object.entries(variables).filter(([, value]) => value !== undefined)), work);
}
