// Starts a run's tasks in order, each under a claim, and records how they end.
import {setTimeout} from 'node:timers/promises';
import {messageOf} from '../../core/errors.js';
import {Claim, type LiveClaim} from '../../runs/ledger/claims.js';
import {Duties} from '../../runs/ledger/duties.js';
import {readOutput} from '../../runs/ledger/hook-files.js';
import type {DutyFailure, OwedDuties, OwedDuty} from '../../runs/ledger/owed.js';
import {writeTimeOf} from '../../runs/order.js';
import {isIntact} from '../../runs/retention/hold/hold.js';
import {isGood} from '../../runs/rows.js';
import type {Outcome} from '../jobs/child.js';
import {createAttempt} from './attempt.js';
import {type Attempt, type AttemptFacts, DutyError, type DutySite, type OpenTask, Interruption} from './duty.js';
import type {DutySave} from './saves.js';

type Running = {task: OpenTask; jobId?: number; ended?: Promise<unknown>};

/** `retryAt` is infinite if it is not tried again unasked. */
type Tries = {count: number; retryAt: number; failure?: DutyFailure};

export type DispatcherEvents = {
	onEnd: () => void;
	onBrokenHold: (save: DutySave) => void;
	/** Whether a hook that an earlier watcher started on this host still runs. */
	hasOrphans: () => boolean;
};

const milliseconds = {firstRetry: 60_000, longestRetry: 3_600_000, betweenLooks: 250};
/** A hook may cost hours of a GPU, so one that is killed again and again is left alone. */
const mostTriesOfHook = 3;
/** Hooks queue up as jobs, for the user to see. Of a longer backlog, only the oldest do. */
const mostQueuedHooks = 20;

/** One average or prune of a run goes on at a time, whichever save it follows. */
export const claimSubjectOf = ({id, duty}: Pick<OpenTask, 'id' | 'duty'>): string =>
	duty.kind === 'average' || duty.kind === 'prune' ? duty.kind : id;

export const dutiesOf = ({ledger}: DutySite, {identity, row: {save}}: DutySave): Duties =>
	new Duties(ledger, {name: save.name, identity, writtenAt: writeTimeOf(save)});

export class Dispatcher {
	/** Kept here too, in case the state directory cannot be written. */
	readonly done = new Set<string>();
	readonly running = new Map<string, Running>();
	private readonly site: DutySite;
	private readonly owed: OwedDuties;
	private readonly events: DispatcherEvents;
	private readonly tries = new Map<string, Tries>();
	private readonly taskOfJob = new Map<number, string>();
	private readonly shown = new Set<string>();
	private open = new Map<string, OpenTask>();

	constructor(site: DutySite, owed: OwedDuties, events: DispatcherEvents) {
		this.site = site;
		this.owed = owed;
		this.events = events;
	}

	/** Why a task has failed, unless it is being tried again or that is due. */
	failureOf(id: string, record: OwedDuty | undefined): string | undefined {
		const tries = this.tries.get(id);
		if (tries) {
			return Date.now() < tries.retryAt && !this.running.has(id) ? tries.failure?.message : undefined;
		}

		return record?.failure?.isFinal && !this.site.host.options.retryFailed ? record.failure.message : undefined;
	}

	/** `tasks` come oldest first, and none overtakes an older one of its kind that is merely not ready. */
	dispatch(tasks: OpenTask[], claims: LiveClaim[], isBeingHeld: (save: DutySave) => boolean): void {
		this.open = new Map(tasks.map(task => [task.id, task]));
		const taken = new Set(claims.filter(({isOrphan}) => !isOrphan).map(({subject}) => subject));
		const closedKinds = new Set<string>();
		for (const task of tasks.filter(({id, perform}) => perform && !this.running.has(id) && !this.done.has(id))) {
			const {rule, save, inputs = [], waitsFor = []} = task;
			if (task.failure !== undefined && rule.jobOf && !this.tries.has(task.id) && !this.shown.has(task.id)) {
				void this.showEarlierFailure(task);
			}

			if (task.isStuck || closedKinds.has(rule.kind) || taken.has(claimSubjectOf(task))) {
				continue;
			}

			const isReady = waitsFor.length === 0
				&& [save, ...inputs].every(each => isGood(each.row) && !isBeingHeld(each));
			const underWay = [...this.running.values()].filter(other => other.task.rule.kind === rule.kind).length;
			if (isReady && underWay < (rule.jobOf ? mostQueuedHooks : 1)) {
				this.start(task);
			} else {
				closedKinds.add(rule.kind);
			}
		}
	}

	/** False if the job was not one of a task that is still open. */
	retry(jobId: number): boolean {
		const id = this.taskOfJob.get(jobId) ?? '';
		if (this.open.has(id)) {
			this.tries.set(id, {count: 0, retryAt: 0});
		}

		return this.open.has(id);
	}

	/** A hook that has begun may have what it needs, so it goes on. */
	cancelJobsOn(identity: string): void {
		for (const {task, jobId} of this.running.values()) {
			if (jobId !== undefined && task.save.identity === identity && !task.rule.jobOf && !task.rule.isForRun) {
				this.site.host.queue.cancel(jobId, 'it was rotated away');
			}
		}
	}

	async ended(): Promise<void> {
		await Promise.all([...this.running.values()].map(async ({ended}) => ended));
	}

	/** A hook that failed under another watcher becomes a failed job here, so that it can be seen and tried again. */
	private async showEarlierFailure(task: OpenTask): Promise<void> {
		const request = task.rule.jobOf!(task);
		this.shown.add(task.id);
		const output = await readOutput(request.logFile!);
		this.taskOfJob.set(this.site.host.queue.addFailed(request, {error: task.failure, output}), task.id);
	}

	private start(task: OpenTask): void {
		const running: Running = {task};
		const onJob = (jobId: number): void => {
			running.jobId = jobId;
			this.taskOfJob.set(jobId, task.id);
		};

		this.running.set(task.id, running);
		const work = task.rule.jobOf
			? this.queueAsJob(task, onJob)
			: this.attempt(task.id, {onJob, signal: this.site.host.signal, update: () => undefined});
		running.ended = work.finally(() => {
			this.running.delete(task.id);
			this.events.onEnd();
		});
	}

	/** The claim is taken only when the job's turn comes, so until then a second watcher may have it. */
	private async queueAsJob(task: OpenTask, onJob: AttemptFacts['onJob']): Promise<void> {
		const {queue, signal: stopped} = this.site.host;
		const cancelled = new AbortController();
		const {signal} = cancelled;
		const work = async (update: AttemptFacts['update']): Promise<Outcome> => {
			// Two evaluations at once could compete for a GPU.
			while (this.events.hasOrphans() && !signal.aborted) {
				update({phase: 'waiting for the hook that an earlier watcher started'});
				// eslint-disable-next-line no-await-in-loop -- It polls.
				await setTimeout(milliseconds.betweenLooks);
			}

			const ending = signal.aborted ? 'left' : await this.attempt(task.id, {onJob, signal, update});
			if (ending === 'left') {
				queue.cancel(id, 'it is left to another watcher, or no longer owed');
			}

			const error = ending === 'done' ? undefined : this.tries.get(task.id)?.failure?.message ?? '';
			return {results: [], warnings: [], error};
		};

		const {id, ended} = queue.add({
			...task.rule.jobOf!(task),
			start: update => ({outcome: Promise.resolve(update).then(work), cancel: cancelled.abort.bind(cancelled)}),
		});
		onJob(id);
		const {state, reason} = await ended;
		if (state === 'cancelled' && reason === undefined && !stopped.aborted) {
			const message = `the hook for ${task.save.row.save.name} was cancelled`;
			await this.fail(task, new DutyError(message, {isFinal: true}));
		}
	}

	private async attempt(
		id: string,
		facts: Pick<AttemptFacts, 'onJob' | 'signal' | 'update'>,
	): Promise<'done' | 'failed' | 'left'> {
		const {site} = this;
		const task = this.open.get(id);
		const claim = task && await Claim.take(site.ledger, claimSubjectOf(task));
		if (!task || !claim) {
			// Two watchers that have both stepped back must not meet again.
			await setTimeout(Math.random() * milliseconds.betweenLooks);
			return 'left';
		}

		try {
			return await this.perform(createAttempt({...facts, site, task, claim, duties: dutiesOf(site, task.save)}));
		} catch (error) {
			if (error instanceof Interruption) {
				return 'left';
			}

			const unforeseen = new DutyError(`the ${task.rule.label} failed: ${messageOf(error)}`);
			await this.fail(task, error instanceof DutyError ? error : unforeseen);
			return 'failed';
		} finally {
			await claim.end();
		}
	}

	/** Another watcher may have got there between the look at the ledger and the claim. */
	private async perform(attempt: Attempt): Promise<'done' | 'left'> {
		const {task: {id, duty, save, inputs = [], perform}, duties} = attempt.facts;
		if (!await duties.outcomeOf(duty)) {
			const failure = await this.owed.failureOf(id);
			if (failure?.isFinal && !this.tries.has(id) && !this.site.host.options.retryFailed) {
				return 'left';
			}

			for (const each of [save, ...inputs]) {
				// eslint-disable-next-line no-await-in-loop -- They are few.
				if (each.hold && !await isIntact(each.hold)) {
					this.events.onBrokenHold(each);
					return 'left';
				}
			}

			await this.owed.clearFailure(id);
			// With no usable state directory, this watcher at least remembers it.
			await duties.record(duty, await perform!(attempt)).catch(() => false);
		}

		this.done.add(id);
		this.tries.delete(id);
		await this.owed.remove(id);
		return 'done';
	}

	private async fail({id, rule, save}: OpenTask, {message, isFinal}: DutyError): Promise<void> {
		const {host, runPath} = this.site;
		const count = (this.tries.get(id)?.count ?? 0) + 1;
		const isLast = isFinal || host.options.once === true || (rule.jobOf !== undefined && count >= mostTriesOfHook);
		const wait = Math.min(milliseconds.firstRetry * (2 ** (count - 1)), milliseconds.longestRetry);
		const failure = {message, isFinal};
		this.tries.set(id, {count, retryAt: isLast ? Infinity : Date.now() + wait, failure});
		await this.owed.recordFailure(id, failure).catch(() => undefined);
		host.alert({kind: 'job', key: `${runPath} ${message}`, message, row: save.row, run: runPath});
	}
}
