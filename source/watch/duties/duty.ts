// What a duty is. Each kind is a rule that looks at a run and says which tasks its saves have, done or not. The
// watcher holds those saves, records what is owed, and does it.
import type {Command} from '../../api/define/command.js';
import type {CommandValues} from '../../api/define/command-line.js';
import type {Alert} from '../../runs/alerts.js';
import type {Claim} from '../../runs/ledger/claims.js';
import type {Duties, Duty, DutyOutcome} from '../../runs/ledger/duties.js';
import type {Ledger} from '../../runs/ledger/ledger.js';
import type {OwedDuty} from '../../runs/ledger/owed.js';
import type {Run} from '../../runs/run.js';
import {join} from '../../storage/location.js';
import type {AddedJob, Job, JobRequest} from '../jobs/job.js';
import type {JobQueue} from '../jobs/queue.js';
import type {RunSnapshot} from '../snapshot.js';
import type {WatcherOptions} from '../watch.js';
import type {DutySave} from './saves.js';

/** What the duties need of the watcher. */
export type DutyHost = {
	options: WatcherOptions;
	queue: JobQueue;
	/** Takes over the job that an earlier pane left for the task with this id, if there is one. */
	adopt: (id: string) => Promise<AddedJob | undefined>;
	/** Aborts when the watcher stops. */
	signal: AbortSignal;
	/** `isFailure`: work was lost or cannot be done, so `once` must not end as a success. */
	alert: (alert: Alert, how?: {isFailure?: boolean}) => void;
	/** Whether the verification of a save in the run has failed or was cancelled. */
	isPostponed: (savePath: string) => boolean;
};

/** One run under watch. `sweepName` is its name among others, if it is one of a sweep. */
export type DutySite = {host: DutyHost; ledger: Ledger; runPath: string; root: string; sweepName?: string};

/** One duty of one save. It is done only once the save has proved good. */
export type DutyTask = {
	save: DutySave;
	/** See `Duty`. */
	occasion?: string;
	/** Absent if the save is only kept at hand, for a task that may come later. It throws if it fails. */
	perform?: (attempt: Attempt) => Promise<DutyOutcome | undefined>;
	waitsFor?: OpenTask[];
	/** The other saves that it reads. */
	inputs?: DutySave[];
};

/** A task that is not done. */
export type OpenTask = DutyTask & {
	id: string;
	rule: DutyRule;
	duty: Duty;
	/** Why it has failed. */
	failure: string | undefined;
	/** It has failed, or waits for something that has. */
	isStuck: boolean;
};

export type RunView = {
	snapshot: RunSnapshot;
	/** The run with the saves that only their holds still have. */
	run: Run;
	/** Those that are good or may prove so, oldest first. */
	saves: DutySave[];
	/** What the rules before this one have found. */
	open: OpenTask[];
	/** What the ledger says is owed. */
	recorded: OwedDuty[];
};

export type DutyRule = Pick<Duty, 'kind' | 'target'> & {
	/** What people call it, as in "the export of checkpoint-100". */
	label: string;
	/** Its tasks are about the run as a whole, and only belong to its newest save. That of the next replaces them. */
	isForRun?: boolean;
	/** For a rule whose tasks are jobs themselves, rather than starting them. */
	jobOf?: (task: OpenTask) => JobRequest;
	tasksOf: (view: RunView) => DutyTask[] | Promise<DutyTask[]>;
};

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

/** Runs a command as a job. Its subject is the task's save, unless another is given. */
type RunJob = <Definition extends Command>(
	kind: JobRequest['kind'],
	command: Definition,
	values: CommandValues<Definition>,
	subject?: string,
) => Promise<Job>;

/** One try at a task, under its claim. */
export type Attempt = {
	facts: AttemptFacts;
	/** The path to read the task's save from. */
	source: string;
	/** Resolves once the job is done or has failed. */
	run: RunJob;
	/** As `run`, but a job that fails is the task's failure. */
	require: RunJob;
	failure: (cause: string | undefined) => DutyError;
};

/** The task stays owed, and nothing is reported: the watcher is stopping, or the save has gone. */
export class Interruption extends Error {
	override name = 'Interruption';
}

/** `sentence` is the whole alert. A failure that is not final is tried again, after a while and after a restart. */
export class DutyError extends Error {
	readonly isFinal: boolean;

	constructor(sentence: string, {isFinal = false} = {}) {
		super(sentence);
		this.name = 'DutyError';
		this.isFinal = isFinal;
	}
}

/** The runs of a sweep name their saves alike, so each gets a folder. */
export const folderFor = (directory: string, {sweepName}: DutySite): string => join(directory, sweepName ?? '');
