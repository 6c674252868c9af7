import {isDeepStrictEqual} from 'node:util';
import {type Outcome, handOver, runChild} from './child.js';
import {
	type AddedJob, type Fate, type Job, type JobRequest, type Work, canOutlive, hasEnded, isConversion, lacksHeadroom,
} from './job.js';
import {discardJobRecord, newTicket} from './records.js';
import {createThroughputMeter} from './throughput.js';

/** Reasons to hold work back. `pause` also suspends running jobs; `headroom` only keeps new ones from starting. */
export type Holds = {pause?: string; headroom?: string};

export type QueueOptions = {
	onChange: (job: Job) => void;
	/** Whether the memory or disk space that a refused job asked for is free now. */
	hasRoomFor?: (refusal: Outcome) => Promise<boolean>;
	/** The watched directory, if jobs may outlive this process. A later pane on it finds them. */
	outliveAt?: string;
	run?: typeof runChild;
};

type Slot = {
	job: Job;
	child?: Work;
	/** Set while a refused job waits: the time at which to ask again whether it could run. */
	retryAt?: number;
	onEnd: (job: Job) => void;
};

const retryMilliseconds = 10_000;
const endedJobsKept = 100;
const quitting: Holds = {headroom: 'quitting'};

/** Runs jobs as child processes, one at a time in each lane. */
export class JobQueue {
	/** Oldest first. The array is replaced whenever a job changes. */
	jobs: readonly Job[] = [];
	/** The jobs that have not ended, by id. */
	private readonly slots = new Map<number, Slot>();
	private readonly options: QueueOptions;
	/** The files of the records that this queue's own children keep. */
	private readonly records = new Set<string>();
	private holds: Holds = {};
	private lastId = 0;

	constructor(options: QueueOptions) {
		this.options = options;
	}

	get active(): Job[] {
		return [...this.slots.values()].map(({job}) => job);
	}

	/** The job with this id, unless it has ended. */
	activeJob(id: number): Job | undefined {
		return this.slots.get(id)?.job;
	}

	/** Whether this is the record of a job that this queue started. */
	isOwn(file: string): boolean {
		return this.records.has(file);
	}

	add(request: JobRequest): AddedJob {
		const job: Job = {...request, id: ++this.lastId, state: 'queued', results: [], warnings: []};
		const ended = new Promise<Job>(resolve => {
			this.slots.set(job.id, {job, onEnd: resolve});
		});
		this.jobs = [...this.jobs, job];
		this.options.onChange(job);
		this.advance();
		return {id: job.id, ended};
	}

	/** Lists a job that failed before this queue began. Returns its id. */
	addFailed(request: JobRequest, facts: Pick<Job, 'error' | 'output'>): number {
		const job: Job = {...request, ...facts, id: ++this.lastId, state: 'failed', results: [], warnings: []};
		this.jobs = [...this.jobs, job];
		this.options.onChange(job);
		return job.id;
	}

	cancel(id: number, reason?: string, {keepsWork = false} = {}): void {
		const slot = this.slots.get(id);
		if (!slot || slot.job.state === 'cancelling') {
			return;
		}

		if (slot.child) {
			this.setState(slot, 'cancelling', reason);
			const {cancel, interrupt = cancel} = slot.child;
			(keepsWork ? interrupt : cancel)();
		} else {
			this.end(slot, 'cancelled', reason);
		}
	}

	/** Fails a job that waits, with its reason for waiting as the error. */
	giveUp(id: number): void {
		const slot = this.slots.get(id);
		if (slot?.job.state === 'waiting') {
			slot.job = {...slot.job, error: slot.job.reason};
			this.end(slot, 'failed');
		}
	}

	/** Turns an ended job into a cancelled one, because its result turned out to be about files that have changed. */
	discardResult(id: number, reason: string): void {
		const job = this.jobs.find(candidate => candidate.id === id);
		if (job) {
			this.publish({...job, state: 'cancelled', reason, error: undefined, errorCode: undefined, results: []});
		}
	}

	/** Resolves once every child has exited, but for those that are left running. */
	async close(fate: Fate): Promise<void> {
		const {outliveAt} = this.options;
		const isLeft = ({job}: Slot): boolean => job.state !== 'cancelling'
			&& (job.isFollowed ? fate !== 'cancel' : fate === 'leave' && outliveAt !== undefined && canOutlive(job));
		const left = [...this.slots.values()].filter(slot => isLeft(slot));
		const tickets = left.filter(({child}) => !child).map(({job}) => newTicket(outliveAt!, job));
		const after = left.flatMap(({child}) => child?.leave?.() ?? []);
		this.holds = quitting;
		for (const slot of left) {
			this.end(slot, 'cancelled', 'it was left running');
		}

		for (const {id} of this.active.toReversed()) {
			this.cancel(id, undefined, {keepsWork: fate !== 'cancel'});
		}

		const exits = [...this.slots.values()].map(async ({child}) => child?.outcome);
		await Promise.all([...exits, tickets.length > 0 && handOver({tickets, after})]);
	}

	/** Starts, pauses and resumes jobs as the holds allow. */
	advance(holds = this.holds, now = Date.now()): void {
		this.holds = holds;
		const slots = [...this.slots.values()];
		const busyLanes = new Set(slots.filter(({child}) => child).map(({job}) => laneOf(job)));
		for (const slot of slots) {
			const lane = laneOf(slot.job);
			// A hook is the user's own, and may run on another machine.
			const {pause, headroom}: Holds = lane === undefined || (lane === 'hook' && holds !== quitting) ? {} : holds;
			const refusal = slot.retryAt === undefined ? undefined : slot.job.error;
			const reasonToWait = pause ?? headroom ?? refusal;
			if (slot.child) {
				this.pauseOrResume(slot, slot.job.isFollowed ? undefined : pause);
			} else if (slot.job.isFollowed) {
				busyLanes.add(lane);
				void this.start(slot);
			} else if (reasonToWait !== undefined) {
				this.setState(slot, 'waiting', reasonToWait);
			} else if (lane !== undefined && busyLanes.has(lane)) {
				this.setState(slot, 'queued');
			} else {
				busyLanes.add(lane);
				void this.start(slot);
			}

			if (now >= (slot.retryAt ?? Infinity)) {
				void this.retryIfPossible(slot);
			}
		}
	}

	// Planning an export can read tensors, so a job is not started again just to find that it still does not fit.
	private async retryIfPossible(slot: Slot): Promise<void> {
		slot.retryAt = Infinity;
		const isStillShort = lacksHeadroom(slot.job.errorCode) && await this.options.hasRoomFor?.(slot.job) === false;
		slot.retryAt = isStillShort ? Date.now() + retryMilliseconds : undefined;
		this.advance();
	}

	private pauseOrResume(slot: Slot, pause: string | undefined): void {
		if (pause !== undefined && slot.job.state === 'running') {
			slot.child?.send?.({type: 'pause'});
			this.setState(slot, 'paused', pause);
		} else if (pause === undefined && slot.job.state === 'paused') {
			slot.child?.send?.({type: 'resume'});
			this.setState(slot, 'running');
		}
	}

	private async start(slot: Slot): Promise<void> {
		const {run = runChild, outliveAt} = this.options;
		const isRecorded = outliveAt !== undefined && !slot.job.start && canOutlive(slot.job);
		const ticket = isRecorded ? newTicket(outliveAt, slot.job) : undefined;
		if (ticket) {
			this.records.add(ticket.file);
		}

		const measure = createThroughputMeter();
		const onChange = (changes: Partial<Job>): void => {
			const {state, reason} = slot.job;
			const wanted = state === 'cancelling' ? {...changes, state, reason} : changes;
			if (slot.child && !isDeepStrictEqual({...slot.job, ...wanted}, slot.job)) {
				this.update(slot, wanted);
			}
		};

		slot.child = slot.job.start?.(onChange) ?? run(slot.job.argv, {
			ticket,
			onMessage: message => {
				if (message.type === 'progress' && slot.child) {
					this.update(slot, {phase: message.phase, throughput: measure(message)});
				} else if (message.type === 'result' && slot.child) {
					this.update(slot, {results: [...slot.job.results, message.value]});
				}
			},
		});
		this.update(slot, {state: 'running', reason: undefined, results: [], ...noError});

		const outcome = await slot.child.outcome;
		slot.child = undefined;
		if (hasEnded(slot.job)) {
			// It was left running.
			return;
		}

		if (ticket) {
			void discardJobRecord(ticket.file);
		}

		slot.job = {...slot.job, ...outcome};
		if (outcome.error === undefined) {
			// This includes a job that finished just as it was cancelled, since its work is done.
			this.end(slot, 'done');
		} else if (slot.job.state === 'cancelling') {
			slot.job = {...slot.job, ...noError};
			this.end(slot, 'cancelled', slot.job.reason);
		} else if (shouldRetry(slot.job)) {
			slot.retryAt = Date.now() + retryMilliseconds;
		} else {
			this.end(slot, 'failed');
		}

		this.advance();
	}

	private end(slot: Slot, state: Job['state'], reason?: string): void {
		const ended = this.jobs.filter(job => hasEnded(job));
		if (ended.length >= endedJobsKept) {
			// Weeks of automatic verifications must not push out the jobs that the user asked for.
			const dropped = ended.find(job => job.isAutomatic === true && job.state !== 'failed') ?? ended[0];
			this.jobs = this.jobs.filter(job => job !== dropped);
		}

		this.slots.delete(slot.job.id);
		this.setState(slot, state, reason);
		slot.onEnd(slot.job);
	}

	private setState(slot: Slot, state: Job['state'], reason?: string): void {
		if (slot.job.state !== state || slot.job.reason !== reason) {
			this.update(slot, {state, reason});
		}
	}

	private update(slot: Slot, changes: Partial<Job>): void {
		slot.job = {...slot.job, ...changes};
		this.publish(slot.job);
	}

	private publish(changed: Job): void {
		this.jobs = this.jobs.map(job => job.id === changed.id ? changed : job);
		this.options.onChange(changed);
	}
}

const noError = {error: undefined, errorCode: undefined, errorFields: undefined};

function shouldRetry({errorCode, isAutomatic, isFollowed}: Job): boolean {
	// Two watchers of one run both try to export each checkpoint, and the second waits for the first.
	return !isFollowed && (lacksHeadroom(errorCode) || (isAutomatic === true && errorCode === 'destination-locked'));
}

/** With separate lanes, a long export delays no verdict. Jobs that free disk space or run on Slurm need no lane. */
function laneOf(job: Job): string | undefined {
	const {kind, argv} = job;
	if (kind === 'delete' || kind === 'unpin' || argv.includes('--slurm')) {
		return undefined;
	}

	return isConversion(job) ? 'convert' : kind;
}
