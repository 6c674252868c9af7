import {setTimeout} from 'node:timers/promises';
import {useRef} from 'react';
import {realPathAsync} from '../../storage/async-files.js';
import {isWithin} from '../../storage/location.js';
import {type JobRequest, lacksHeadroom} from '../../watch/jobs/job.js';
import {type Services, useScreenState, useServices} from '../context.js';
import {type Answer, runCommand, useAsync} from '../hooks/loading.js';
import {type Plan, planSchema} from '../results.js';

export type FormJob = JobRequest & {destination: string};

/** What a job would do, or why it would be refused. */
export type Preview = {
	/** The command line that was asked about. */
	words: string[] | undefined;
	/** While this is true, `plan` is still that of an earlier command line. */
	isLoading: boolean;
	plan: Plan | undefined;
	refusal: string | undefined;
	refusalCode: string | undefined;
	/** A job that lacks only memory or disk may start too, and then waits for them. */
	allowsStart: boolean;
	retry: () => void;
};

// Long enough that typing a path does not start a process for every key.
const debounceMilliseconds = 150;

/** Runs a job's own command with `--dry-run`, whenever its command line changes. With no job, it runs nothing. */
export function usePreview(job: FormJob | undefined): Preview {
	const services = useServices();
	const [attempt, setAttempt] = useScreenState('attempt', 0);
	const hasAsked = useRef(false);

	const {value, error, isLoading} = useAsync(job && JSON.stringify([job.argv, attempt]), async signal => {
		const delay = hasAsked.current ? debounceMilliseconds : 0;
		hasAsked.current = true;
		await setTimeout(delay, undefined, {signal});
		return dryRun(services, job!, signal);
	});

	const refusal = isLoading ? undefined : error ?? value?.error;
	const refusalCode = isLoading ? undefined : value?.errorCode;
	const plan = value?.error === undefined ? value?.result : undefined;
	return {
		words: job?.argv,
		isLoading,
		plan,
		refusal,
		refusalCode,
		allowsStart: !isLoading && (plan !== undefined || lacksHeadroom(refusalCode)),
		retry() {
			setAttempt(attempt + 1);
		},
	};
}

async function dryRun(services: Services, {argv, destination}: FormJob, signal: AbortSignal): Promise<Answer<Plan>> {
	const roots = services.watch.getSnapshot()!.runs.map(({root}) => root);
	const realDestination = await realPathAsync(destination);
	const realRoots = await Promise.all(roots.map(async root => realPathAsync(root)));
	if (realRoots.some(root => isWithin(realDestination, root))) {
		return {error: 'That is in the watched directory, where the trainer could count it or delete it.'};
	}

	return runCommand(services, {words: [...argv, '--dry-run'], schema: planSchema}, signal);
}
