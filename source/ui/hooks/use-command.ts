import type * as v from 'valibot';
import {type Outcome, resultsOf} from '../../watch/jobs/child.js';
import type {Services} from '../context.js';
import {useAsync} from './use-async.js';
import {useServices} from './use-services.js';

export type Command<Result> = {
	words: string[];
	schema: v.GenericSchema<unknown, Result>;
	/** Pass `false` if it may read tensors, so that it runs at a job's low priority. */
	isUrgent?: boolean;
};

/** A command may give both a result and an error. */
export type Answer<Result> = Pick<Outcome, 'error' | 'errorCode'> & {result?: Result};

/** Runs a ckptop command in a child process, which `signal` ends. */
export async function runCommand<Result>(
	{runChild}: Services,
	{words, schema, isUrgent = true}: Command<Result>,
	signal: AbortSignal,
): Promise<Answer<Result>> {
	signal.throwIfAborted();
	const child = runChild(words, {isUrgent});
	signal.addEventListener('abort', child.cancel);
	const outcome = await child.outcome;
	const [result] = resultsOf(outcome, schema);
	const unreadable = result === undefined ? `The result of ckptop ${words[0]} could not be read.` : undefined;
	return {result, error: outcome.error ?? unreadable, errorCode: outcome.errorCode};
}

/** The answer of a command that only reads, empty until that ends. It runs again when `version` changes. */
export function useCommand<Result>(command: Command<Result>, version?: string): Answer<Result> {
	const services = useServices();
	const key = JSON.stringify([command.words, version]);
	const {value, error} = useAsync(key, async signal => runCommand(services, command, signal));
	return value ?? {error};
}
