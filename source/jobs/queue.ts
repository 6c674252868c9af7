import {type Throughput, createThroughputMeter} from './throughput.js';
import {type Child, type Outcome, runChild} from './child.js';

export type JobRequest = {
	kind: 'verify' | 'export' | 'reshard' | 'average' | 'diff' | 'pin' | 'unpin' | 'delete';
	/** What it works on, for people. */
	subject: string;
	argv: string[];
	/** The saves that it needs. */
	reads: string[];
	isAutomatic?: boolean;
	onEnd?: (job: Job) => void;
};

export type Job = JobRequest & Outcome & {
	id: number;
	state: 'queued' | 'waiting' | 'running' | 'paused' | 'cancelling' | 'done' | 'failed' | 'cancelled';
	/** Why it waits, is paused or was cancelled. */
	reason?: string;
	phase?: string;
	throughput?: Throughput;
	/** A job that was refused only for the time being tries again then. */
	retryAt?: number;
};

/** Reasons to hold work back: `pause` stops running jobs too, `headroom` only keeps new ones from starting. */
export type Holds = {pause?: string; headroom?: string};

const retryMilliseconds = 10_000;
const endedJobsKept = 100;

export const hasEnded = ({state}: Job): boolean => state === 'done' || state === 'failed' || state === 'cancelled';
export const isWriter = ({kind}: Job): boolean => kind !== 'verify' && kind !== 'diff';
export const lacksHeadroom = (refusal: string | undefined): boolean => /^Not enough (memory|disk)/.test(refusal ?? '');
// Two watchers of one run both set out to export each checkpoint.
const hasRival = (refusal: string | undefined): boolean => refusal?.startsWith('Another ckptop') ?? false;

export class JobQueue {
	jobs: Job[] = [];
	private readonly children = new Map<Job, Child>();
	private readonly onChange: (job: Job) => void;
	private readonly run: typeof runChild;
	private holds: Holds = {};
	private lastId = 0;

	constructor(onChange: (job: Job) => void, run = runChild) {
		this.onChange = onChange;
		this.run = run;
	}

	get active(): Job[] {
		return this.jobs.filter(job => !hasEnded(job));
	}

	add(request: JobRequest): Job {
		const job: Job = {
			...request, id: ++this.lastId, state: 'queued', results: [], warnings: [],
		};
		this.jobs.push(job);
		this.onChange(job);
		this.advance();
		return job;
	}

	cancel(job: Job, reason?: string): void {
		const child = this.children.get(job);
		if (child && job.state !== 'cancelling') {
			this.set(job, 'cancelling', reason);
			child.cancel();
		} else if (!child && !hasEnded(job)) {
			this.end(job, 'cancelled', reason);
		}
	}

	/** Resolves once every child has cleaned up and gone. */
	async cancelAll(): Promise<void> {
		this.holds = {headroom: 'quitting'};
		for (const job of this.active.toReversed()) {
			this.cancel(job);
		}

		await Promise.all([...this.children.values()].map(async child => child.outcome));
	}

	/** Starts, pauses and resumes jobs as the holds allow. */
	advance(holds = this.holds): void {
		this.holds = holds;
		const busy = new Set([...this.children.keys()].map(job => laneOf(job)));
		for (const job of this.active) {
			const {pause, headroom}: Holds = laneOf(job) === undefined ? {} : holds;
			const child = this.children.get(job);
			const wait = pause ?? headroom ?? (Date.now() < (job.retryAt ?? 0) ? job.error : undefined);
			if (child) {
				this.steer(job, child, pause);
			} else if (wait !== undefined) {
				this.set(job, 'waiting', wait);
			} else if (laneOf(job) !== undefined && busy.has(laneOf(job))) {
				this.set(job, 'queued');
			} else {
				busy.add(laneOf(job));
				void this.start(job);
			}
		}
	}

	private steer(job: Job, child: Child, pause: string | undefined): void {
		if (job.state === (pause === undefined ? 'paused' : 'running')) {
			child.send({type: pause === undefined ? 'resume' : 'pause'});
			this.set(job, pause === undefined ? 'running' : 'paused', pause);
		}
	}

	private async start(job: Job): Promise<void> {
		const measure = createThroughputMeter();
		const child = this.run(job.argv, {
			onMessage: message => {
				if (message.type === 'progress') {
					Object.assign(job, {phase: message.phase, pace: measure(message)});
					this.onChange(job);
				}
			},
		});
		this.children.set(job, child);
		this.set(job, 'running');

		Object.assign(job, {error: undefined}, await child.outcome);
		this.children.delete(job);
		// A job that finished just as it was cancelled has still done its work.
		if (job.state === 'cancelling' && job.error !== undefined) {
			job.error = undefined;
			this.end(job, 'cancelled', job.reason);
		} else if (lacksHeadroom(job.error) || (job.isAutomatic && hasRival(job.error))) {
			job.retryAt = Date.now() + retryMilliseconds;
		} else {
			this.end(job, job.error === undefined ? 'done' : 'failed');
		}

		this.advance();
	}

	private end(job: Job, state: Job['state'], reason?: string): void {
		// Weeks of routine verifications must not push out what the user asked for.
		const routine = (other: Job): boolean => other.isAutomatic === true && other.state !== 'failed';
		const ended = this.jobs.filter(other => hasEnded(other));
		const dropped = ended.length < endedJobsKept ? undefined : ended.find(other => routine(other)) ?? ended[0];
		this.jobs = this.jobs.filter(other => other !== dropped);
		this.set(job, state, reason);
		job.onEnd?.(job);
	}

	private set(job: Job, state: Job['state'], reason?: string): void {
		if (job.state !== state || job.reason !== reason) {
			Object.assign(job, {state, reason});
			this.onChange(job);
		}
	}
}

// One job runs in each lane, so a long export holds up no verdict. Work that frees the disk, or runs elsewhere, needs no lane.
function laneOf({kind, argv: words}: Job): string | undefined {
	if (kind === 'delete' || kind === 'unpin' || words.includes('--slurm')) {
		return undefined;
	}

	return ['export', 'reshard', 'average'].includes(kind) ? 'convert' : kind;
}
