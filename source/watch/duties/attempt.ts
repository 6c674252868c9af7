import {namedLogsOf} from '../../runs/logs/request.js';
import {jobArguments} from '../jobs/arguments.js';
import {type AddedJob, type Job, canOutlive} from '../jobs/job.js';
import {type Attempt, type AttemptFacts, DutyError, Interruption} from './duty.js';
import {sourceOf} from './saves.js';

export function createAttempt(facts: AttemptFacts): Attempt {
	const {site: {host, runPath}, task: {id: duty, rule, save}, onJob} = facts;
	const {name, path} = save.row.save;
	const failure: Attempt['failure'] = cause =>
		new DutyError(`the ${rule.label} ${rule.isForRun ? 'after' : 'of'} ${name} failed: ${cause}`);

	const awaitEnd = async ({id, ended}: AddedJob): Promise<Job> => {
		onJob(id);
		const job = await ended;
		if (job.state === 'cancelled') {
			throw host.signal.aborted || job.reason !== undefined ? new Interruption() : failure('It was cancelled.');
		}

		return job;
	};

	const run: Attempt['run'] = async (kind, command, values, subject = name) => {
		const logs = namedLogsOf(runPath, host.options.directory, host.options.logs);
		const argv = jobArguments(command, values, {...host.options, logs});
		const request = {kind, subject, argv, reads: [path], isAutomatic: true, duty};
		const adopted = canOutlive(request) ? await host.adopt(duty) : undefined;
		// One that failed may only have been killed, or stopped with its pane, so it is run again.
		const earlier = adopted && await awaitEnd(adopted);
		if (earlier?.state === 'done') {
			return earlier;
		}

		if (host.signal.aborted) {
			throw new Interruption();
		}

		return awaitEnd(host.queue.add(request));
	};

	const runOrFail: Attempt['require'] = async (...request) => {
		const job = await run(...request);
		if (job.state === 'failed') {
			throw failure(job.error);
		}

		return job;
	};

	return {facts, source: sourceOf(save), run, require: runOrFail, failure};
}
