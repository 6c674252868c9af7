import {useEffect, useState} from 'react';
import type * as v from 'valibot';
import {messageOf} from '../../core/errors.js';
import type {Statistics} from '../../runs/ledger/records.js';
import type {Row} from '../../runs/rows.js';
import type {Save} from '../../runs/save.js';
import {type Outcome, resultsOf} from '../../watch/jobs/child.js';
import type {Job, JobRequest} from '../../watch/jobs/job.js';
import {type Services, useServices} from '../context.js';
import {type Inspection, inspectionSchema} from '../results.js';
import {useJob} from './snapshot.js';

/** While `isLoading`, the value or the error is still that of an earlier key, if there was one. */
type Loaded<Value> = {value?: Value; error?: string; isLoading: boolean};

/** Calls `load` whenever `key` changes, and aborts the call before. With no key, it loads nothing. */
export function useAsync<Value>(key: string | undefined, load: (signal: AbortSignal) => Promise<Value>): Loaded<Value> {
	const [answer, setAnswer] = useState<{key: string; value?: Value; error?: string}>();

	useEffect(() => {
		if (key === undefined) {
			return;
		}

		const controller = new AbortController();
		void (async () => {
			const outcome = await settle(load(controller.signal));
			if (!controller.signal.aborted) {
				setAnswer({key, ...outcome});
			}
		})();

		return () => {
			controller.abort();
		};
	}, [key]);

	return key === undefined ? {isLoading: false} : {...answer, isLoading: answer?.key !== key};
}

async function settle<Value>(promise: Promise<Value>): Promise<{value?: Value; error?: string}> {
	try {
		return {value: await promise};
	} catch (error) {
		return {error: messageOf(error)};
	}
}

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

/** Reads a checkpoint's metadata in a child process, and again if its files change. */
export function useInspection(save: Save, flags: string[] = []): Answer<Inspection> {
	const version = save.metadata && save.fileSummary?.stamp;
	return useCommand({words: ['inspect', save.path, ...flags], schema: inspectionSchema}, version);
}

/** The norm and extremes of each tensor, as the last verification stored them. */
export function useStatistics(row: Row | undefined): Statistics | undefined {
	const {readStatistics} = useServices();
	const key = row && JSON.stringify([row.save.path, row.status, row.save.fileSummary?.stamp]);
	return useAsync(key, async () => readStatistics(row!.save.path)).value;
}

/** Queues a job whose result the component shows. It is queued once, and cancelled if the component goes first. */
export function useOwnJob(request: JobRequest): Job | undefined {
	const {watch} = useServices();
	const [id, setId] = useState<number>();
	// The queue forgets old jobs, so the end is kept here.
	const [ended, setEnded] = useState<Job>();

	useEffect(() => {
		const added = watch.addJob(request);
		setId(added.id);
		void added.ended.then(setEnded);
		return () => {
			watch.cancelJob(added.id);
		};
	}, [watch]);

	const live = useJob(id);
	return ended ?? live;
}
