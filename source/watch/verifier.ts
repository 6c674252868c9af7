import type {Verdict} from '../operations/verify.js';
import {type JobOptions, readerArguments} from '../jobs/command-line.js';
import {resultsOf} from '../jobs/child.js';
import type {Job, JobQueue} from '../jobs/queue.js';
import type {Row} from '../runs/rows.js';
import {joinVerdicts} from '../runs/save.js';
import {summariseFiles} from '../trainers/file-summary.js';
import {type WatchedSave, isDescribed} from './scanner.js';

export type WatchedRow = Row & {save: WatchedSave};

const verifiedAtStart = 3;
const retryMilliseconds = 60_000;

/** Chooses what to verify, newest first, and keeps the verdicts on the saves, in case the state directory cannot. */
export class Verifier {
	private readonly jobs = new Map<WatchedSave, {job: Job; stamp: string | undefined}>();
	/** Saves whose verification failed or was cancelled, and when to try again if they have not changed. */
	private readonly setbacks = new WeakMap<WatchedSave, {stamp: string | undefined; until: number}>();
	private readonly queue: JobQueue;
	private readonly options: JobOptions & {verifyAll?: boolean};
	private readonly onEnd: (save: WatchedSave, job: Job) => void;

	constructor(queue: JobQueue, options: Verifier['options'], onEnd: Verifier['onEnd']) {
		this.queue = queue;
		this.options = options;
		this.onEnd = onEnd;
	}

	/** Marks the rows that are queued or being verified, and starts on the next. Only one job is queued at a time, so an arrival goes first. */
	advance(rows: WatchedRow[]): void {
		for (const [save, {job, stamp}] of this.jobs) {
			if (stamp !== save.fileSummary?.stamp) {
				this.queue.cancel(job, 'its files changed');
			}
		}

		const wanted = this.wanted(rows);
		const waiting = [...this.jobs].find(([save, {job}]) => job.isAutomatic && job.state === 'waiting' && wanted[0] && wanted[0].save !== save);
		if (waiting) {
			this.queue.cancel(waiting[1].job, 'a newer one goes first');
		}

		if (wanted[0] && this.jobs.size === 0) {
			this.verify(wanted[0].save, true);
		}

		for (const row of wanted) {
			row.status = 'queued';
		}

		for (const row of this.jobs.size > 0 ? rows : []) {
			const {job, stamp} = this.jobs.get(row.save) ?? {};
			if (job && stamp === row.save.fileSummary?.stamp) {
				Object.assign(row, {status: job.state === 'queued' || job.state === 'waiting' ? 'queued' : 'verifying', progress: job.throughput?.fraction});
			}
		}
	}

	verify(save: WatchedSave, isAutomatic = false): void {
		if (this.jobs.has(save)) {
			return;
		}

		const stamp = save.fileSummary?.stamp;
		const sources = save.metadata?.sources ?? [];
		const job = this.queue.add({
			kind: 'verify',
			subject: save.name,
			argv: readerArguments(['verify', ...(sources.length > 1 ? sources : [save.path])], this.options),
			reads: [save.path],
			isAutomatic,
			onEnd: ended => {
				void this.finish(save, stamp, ended);
			},
		});
		this.jobs.set(save, {job, stamp});
	}

	forget(save: WatchedSave): void {
		const {job} = this.jobs.get(save) ?? {};
		if (job) {
			this.queue.cancel(job, 'it was rotated away');
		}
	}

	private wanted(rows: WatchedRow[]): WatchedRow[] {
		const wanted: WatchedRow[] = [];
		let candidates = 0;
		let hasHope = false;
		for (const row of rows.toReversed()) {
			const {save, status} = row;
			const setback = this.setbacks.get(save);
			const isResting = setback !== undefined && setback.stamp === save.fileSummary?.stamp && Date.now() < setback.until;
			const isDue = this.options.verifyAll === true || save.isFresh || candidates < verifiedAtStart || !hasHope;
			const canVerify = status === 'unchecked' && !isResting && save.metadata?.error === undefined;
			if (isDue && canVerify && isDescribed(save)) {
				wanted.push(row);
			}

			candidates += Number(status !== 'writing' && status !== 'stalled' && status !== 'husk');
			hasHope ||= canVerify || status === 'ok';
		}

		return wanted;
	}

	private async finish(save: WatchedSave, stamp: string | undefined, job: Job): Promise<void> {
		// Files that went or changed since the last scan would pass for damage.
		const fileSummary = await summariseFiles(save.path).catch(() => undefined);
		this.jobs.delete(save);
		if (fileSummary?.stamp !== stamp) {
			this.setbacks.set(save, {stamp, until: Date.now() + retryMilliseconds});
			Object.assign(job, {
				state: 'cancelled', reason: fileSummary ? 'its files changed' : 'it was rotated away', error: undefined, results: [],
			});
		} else if (job.state === 'done') {
			save.verdict = joinVerdicts(resultsOf<Verdict>(job));
		} else if (job.reason === undefined) {
			this.setbacks.set(save, {stamp, until: job.state === 'cancelled' ? Infinity : Date.now() + retryMilliseconds});
		}

		this.onEnd(save, job);
	}
}
