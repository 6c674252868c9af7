import type {Command} from '../../api/define/command.js';
import type {CommandValues} from '../../api/define/command-line.js';
import type {Claim} from '../../runs/ledger/claims.js';
import type {Duties} from '../../runs/ledger/duties.js';
import {jobArguments} from '../jobs/arguments.js';
import type {Job, JobRequest} from '../jobs/job.js';
import {DutyError, type DutySite, type OpenTask} from './duty.js';
import {sourceOf} from './saves.js';

/** The task stays owed, and nothing is reported: the watcher is stopping, or the save has gone. */
export class Interruption extends Error {
	override name = 'Interruption';
}

export type AttemptFacts = {
	site: DutySite;
	task: OpenTask;
	claim: Claim;
	/** The finished duties of the task's save. */
	duties: Duties;
	/** Aborts if the user cancels the task's own job. */
	signal: AbortSignal;
	/** Shows a change in the task's own job. */
	update: (changes: Pick<Job, 'phase' | 'output'>) => void;
	onJob: (id: number) => void;
};

/** One try at a task, under its claim. */
export class Attempt {
	readonly facts: AttemptFacts;
	/** The path to read the task's save from. */
	readonly source: string;

	constructor(facts: AttemptFacts) {
		this.facts = facts;
		this.source = sourceOf(facts.task.save);
	}

	/** Runs a command as a job, and resolves to it once it is done or has failed. */
	async run<Definition extends Command>(
		kind: JobRequest['kind'],
		command: Definition,
		values: CommandValues<Definition>,
		subject = this.facts.task.save.row.save.name,
	): Promise<Job> {
		const {site: {host}, task, onJob} = this.facts;
		if (host.signal.aborted) {
			throw new Interruption();
		}

		const argv = jobArguments(command, values, host.options);
		const {id, ended} = host.queue.add({kind, subject, argv, reads: [task.save.row.save.path], isAutomatic: true});
		onJob(id);
		const job = await ended;
		if (job.state !== 'cancelled') {
			return job;
		}

		throw host.signal.aborted || job.reason !== undefined ? new Interruption() : this.failure('It was cancelled.');
	}

	/** As `run`, but a job that fails is the task's failure. */
	async require<Definition extends Command>(...job: Parameters<typeof this.run<Definition>>): Promise<Job> {
		const ended = await this.run(...job);
		if (ended.state === 'failed') {
			throw this.failure(ended.error);
		}

		return ended;
	}

	failure(cause: string | undefined): DutyError {
		const {rule, save} = this.facts.task;
		const subject = `the ${rule.label} ${rule.isForRun ? 'after' : 'of'} ${save.row.save.name}`;
		return new DutyError(`${subject} failed: ${cause}`);
	}
}
