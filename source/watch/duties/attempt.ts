import {jobArguments} from '../jobs/arguments.js';
import {type Attempt, type AttemptFacts, DutyError, Interruption} from './duty.js';
import {sourceOf} from './saves.js';

export function createAttempt(facts: AttemptFacts): Attempt {
	const {site: {host}, task: {rule, save}, onJob} = facts;
	const {name, path} = save.row.save;
	const failure: Attempt['failure'] = cause =>
		new DutyError(`the ${rule.label} ${rule.isForRun ? 'after' : 'of'} ${name} failed: ${cause}`);

	const run: Attempt['run'] = async (kind, command, values, subject = name) => {
		if (host.signal.aborted) {
			throw new Interruption();
		}

		const argv = jobArguments(command, values, host.options);
		const {id, ended} = host.queue.add({kind, subject, argv, reads: [path], isAutomatic: true});
		onJob(id);
		const job = await ended;
		if (job.state === 'cancelled') {
			throw host.signal.aborted || job.reason !== undefined ? new Interruption() : failure('It was cancelled.');
		}

		return job;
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
