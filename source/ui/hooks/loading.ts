import {useEffect, useState} from 'react';
import type {CommandValues} from '../../api/define/command-line.js';
import type {Command, ResultOf} from '../../api/define/command.js';
import {type Inspection, inspectCommand} from '../../api/inspect.js';
import {messageOf} from '../../core/errors.js';
import type {Statistics} from '../../runs/ledger/verdicts.js';
import type {Row} from '../../runs/rows.js';
import type {Save} from '../../runs/save.js';
import {jobArguments} from '../../watch/jobs/arguments.js';
import type {Outcome} from '../../watch/jobs/child.js';
import type {Job, JobRequest} from '../../watch/jobs/job.js';
import {type Services, useServices} from '../context.js';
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

/** A command may give both a result and an error. */
export type CommandAnswer<Result> = Pick<Outcome, 'error' | 'errorCode'> & {result?: Result};

/** Runs a quick command in a child process, outside the queue of jobs. `signal` ends it. */
export async function runCommand<Result>(
	{runChild}: Services,
	argv: string[],
	signal: AbortSignal,
): Promise<CommandAnswer<Result>> {
	signal.throwIfAborted();
	const child = runChild(argv, {isUrgent: true});
	signal.addEventListener('abort', child.cancel);
	const {results, error, errorCode} = await child.outcome;
	const missing = results.length === 0 ? `ckptop ${argv[0]} gave no result.` : undefined;
	return {result: results[0] as Result | undefined, error: error ?? missing, errorCode};
}

/** The answer of a command that only reads, empty until that ends. It runs again when `version` changes. */
export function useCommand<Definition extends Command>(
	command: Definition,
	values: CommandValues<Definition>,
	version?: string,
): CommandAnswer<ResultOf<Definition>> {
	const services = useServices();
	const argv = jobArguments(command, values, services.watch.options);
	const key = JSON.stringify([argv, version]);
	const {value, error} = useAsync(key, async signal => runCommand<ResultOf<Definition>>(services, argv, signal));
	return value ?? {error};
}

/** Reads a checkpoint's metadata, and again if its files change. */
export function useInspection(save: Save, {tensors = false} = {}): CommandAnswer<Inspection> {
	return useCommand(inspectCommand, {src: save.path, tensors}, save.metadata && save.fileSummary?.stamp);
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
