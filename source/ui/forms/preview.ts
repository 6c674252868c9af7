import {setTimeout} from 'node:timers/promises';
import {useRef} from 'react';
import {flagOf} from '../../api/define/command-line.js';
import {realPathAsync} from '../../storage/async-files.js';
import {isWithin} from '../../storage/location.js';
import {type JobRequest, lacksHeadroom} from '../../watch/jobs/job.js';
import type {WriterResult} from '../components/job-status.js';
import {type Services, useScreenState, useServices} from '../context.js';
import {type CommandAnswer, runCommand, useAsync} from '../hooks/loading.js';

export type FormJob = JobRequest & {destination: string};

/** What a job would do, or why it would be refused. */
export type Preview = {
	/** The command line that was asked about. */
	words: string[] | undefined;
	/** While this is true, `plan` is still that of an earlier command line. */
	isLoading: boolean;
	plan: WriterResult | undefined;
	refusal: string | undefined;
	/** As the command worded it. It lasts while the next dry run is under way. */
	lastRefusal: string | undefined;
	/** A job that lacks only memory or disk may start too, and then waits for them. */
	allowsStart: boolean;
	retry: () => void;
};

// Long enough that typing a path does not start a process for every key.
const debounceMilliseconds = 150;

/** Dry-runs a job whenever its command line changes. `reword` is applied to its refusal and its warnings. */
export function usePreview(job: FormJob | undefined, reword: (message: string) => string): Preview {
	const services = useServices();
	const [attempt, setAttempt] = useScreenState('attempt', 0);
	const hasAsked = useRef(false);

	const {value, error, isLoading} = useAsync(job && JSON.stringify([job.argv, attempt]), async signal => {
		const delay = hasAsked.current ? debounceMilliseconds : 0;
		hasAsked.current = true;
		await setTimeout(delay, undefined, {signal});
		return dryRun(services, job!, signal);
	});

	const lastRefusal = error ?? value?.error;
	const plan = value?.error === undefined ? value?.result : undefined;
	return {
		words: job?.argv,
		isLoading,
		plan: plan && {...plan, warnings: plan.warnings.map(warning => reword(warning))},
		refusal: isLoading || lastRefusal === undefined ? undefined : reword(lastRefusal),
		lastRefusal,
		allowsStart: !isLoading && (plan !== undefined || lacksHeadroom(value?.errorCode)),
		retry() {
			setAttempt(attempt + 1);
		},
	};
}

async function dryRun(services: Services, job: FormJob, signal: AbortSignal): Promise<CommandAnswer<WriterResult>> {
	const roots = services.watch.getSnapshot()!.runs.map(({root}) => root);
	const realDestination = await realPathAsync(job.destination);
	const realRoots = await Promise.all(roots.map(async root => realPathAsync(root)));
	if (realRoots.some(root => isWithin(realDestination, root))) {
		return {error: 'That is in the watched directory, where the trainer could count it or delete it.'};
	}

	return runCommand(services, [...job.argv, flagOf('dryRun')], signal);
}
