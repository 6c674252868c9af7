import {verifyCommand} from '../api/verify.js';
import {type Row, couldBeGood} from '../runs/rows.js';
import {needsReference} from '../runs/anomalies.js';
import {isResumable} from '../runs/save.js';
import {isUnfinished} from '../runs/status.js';
import {toStoredVerdict} from '../runs/ledger/verdicts.js';
import {summariseFiles} from '../saves/file-summary.js';
import type {JobQueue} from './jobs/queue.js';
import type {Job} from './jobs/job.js';
import {jobArguments} from './jobs/arguments.js';
import {resultOf} from './jobs/child.js';
import type {WatcherOptions} from './watch.js';
import type {WatchedSave} from './watched-save.js';

export type AssessedSave = {row: Row; watched: WatchedSave};

/** What is being done with some saves, by path. It replaces the status of their rows. */
export type Activities = Map<string, Pick<Row, 'status' | 'progress'>>;

const verifiedAtStart = 3;
const retryMilliseconds = 60_000;

/** Chooses what to verify next. It keeps each verdict on its save too, in case the state directory is unusable. */
export class Verifier {
	/** The verifications under way, each with the stamp that the files had when it was queued. */
	private readonly jobs = new Map<WatchedSave, {id: number; stamp: string | undefined}>();
	/** The saves whose verification failed or was cancelled, and when to try again if their files stay the same. */
	private readonly postponed = new WeakMap<WatchedSave, {stamp: string | undefined; until: number}>();
	private readonly queue: JobQueue;
	private readonly options: WatcherOptions;
	/** `job` is undefined if the files changed meanwhile, so that its result means nothing. */
	private readonly onEnd: (watched: WatchedSave, job: Job | undefined) => void;

	constructor(queue: JobQueue, options: WatcherOptions, onEnd: Verifier['onEnd']) {
		this.queue = queue;
		this.options = options;
		this.onEnd = onEnd;
	}

	/**
	Starts the next verification, and returns what is queued or being verified.

	Only one automatic job is in the queue at a time, so that a new arrival can go first.
	*/
	advance(runs: AssessedSave[][], hasDuty: (savePath: string) => boolean): Activities {
		const wanted = runs.map(saves => [...new Set([...this.wantedOf(saves), ...this.backlogOf(saves, hasDuty)])]);
		const next = mostUrgent(wanted);
		for (const [watched, {id, stamp}] of this.jobs) {
			const job = this.queue.activeJob(id);
			if (stamp !== watched.stamp) {
				this.queue.cancel(id, 'its files changed');
			} else if (job?.isAutomatic && job.state === 'waiting' && next && next !== watched) {
				this.queue.cancel(id, 'a newer one goes first');
			}
		}

		if (next && this.jobs.size === 0) {
			this.verify(next, {isAutomatic: true});
		}

		const activities: Activities = new Map(wanted.flat().map(({row}) => [row.save.path, {status: 'queued'}]));
		for (const [watched, {id, stamp}] of this.jobs) {
			const job = this.queue.activeJob(id);
			const status = job?.state === 'queued' || job?.state === 'waiting' ? 'queued' : 'verifying';
			if (stamp === watched.stamp) {
				activities.set(watched.save.path, {status, progress: job ? job.throughput?.fraction : 1});
			}
		}

		return activities;
	}

	verify(watched: WatchedSave, {isAutomatic}: {isAutomatic: boolean}): void {
		if (this.jobs.has(watched)) {
			return;
		}

		const {save, stamp} = watched;
		const {id, ended} = this.queue.add({
			kind: 'verify',
			subject: save.name,
			argv: jobArguments(verifyCommand, {src: save.path}, this.options),
			reads: [save.path],
			isAutomatic,
		});
		this.jobs.set(watched, {id, stamp});
		void this.finish(watched, stamp, ended);
	}

	cancel(watched: WatchedSave, reason: string): void {
		const verification = this.jobs.get(watched);
		if (verification) {
			this.queue.cancel(verification.id, reason);
		}
	}

	isPostponed(watched: WatchedSave): boolean {
		const postponement = this.postponed.get(watched);
		return postponement !== undefined && postponement.stamp === watched.stamp && Date.now() < postponement.until;
	}

	/** Every arrival, the newest three, and older ones until one could be the resume point. Newest first. */
	private wantedOf(saves: AssessedSave[]): AssessedSave[] {
		const wanted: AssessedSave[] = [];
		const canAnyResume = saves.some(({row}) => isResumable(row.save));
		let finishedCount = 0;
		let mayHaveGoodSave = false;
		for (const assessed of saves.toReversed()) {
			const {watched, row} = assessed;
			const {save, status} = row;
			const isDue = this.options.verifyAll === true || watched.isFresh || finishedCount < verifiedAtStart;
			const isReadable = save.metadata?.error === undefined;
			const canVerify = status === 'unchecked' && isReadable && !this.isPostponed(watched);
			const isNeededToResume: boolean = !mayHaveGoodSave && (isResumable(save) !== false || !canAnyResume);
			if (canVerify && watched.hasCurrentMetadata && (isDue || isNeededToResume)) {
				wanted.push(assessed);
			}

			finishedCount += Number(!isUnfinished(status) && status !== 'husk');
			mayHaveGoodSave ||= isNeededToResume && (canVerify || status === 'ok') && couldBeGood(row);
		}

		const reference = this.referenceOf(saves);
		return reference && !wanted.includes(reference) ? [...wanted, reference] : wanted;
	}

	/** Whether a tensor has turned to zeros, or always was so, shows only beside an earlier save. */
	private referenceOf(saves: AssessedSave[]): AssessedSave | undefined {
		const series = saves.filter(({row}) => row.save.isInSeries && couldBeGood(row));
		const [first] = series;
		const isReference = first?.row.status === 'unchecked' && series.some(({row}) => needsReference(row));
		return isReference && first.watched.hasCurrentMetadata && !this.isPostponed(first.watched) ? first : undefined;
	}

	/** The saves whose duties wait for a verdict. Oldest first, as the duties are done. */
	private backlogOf(saves: AssessedSave[], hasDuty: (savePath: string) => boolean): AssessedSave[] {
		return saves.filter(({row: {save, status}, watched}) =>
			status === 'unchecked' && hasDuty(save.path) && watched.hasCurrentMetadata && !this.isPostponed(watched));
	}

	private async finish(watched: WatchedSave, stamp: string | undefined, ended: Promise<Job>): Promise<void> {
		const job = await ended;
		// Files that were removed or changed since the last scan would be reported as damage.
		const fileSummary = await summariseFiles(watched.save.path, watched.save.companions).catch(() => undefined);
		const hasChanged = fileSummary?.stamp !== stamp;
		if (hasChanged) {
			this.postponed.set(watched, {stamp, until: Date.now() + retryMilliseconds});
			this.queue.discardResult(job.id, fileSummary ? 'its files changed' : 'it was rotated away');
		} else if (job.state === 'done') {
			const verdict = resultOf(job, verifyCommand);
			await watched.takeVerdict(stamp, verdict && toStoredVerdict(verdict));
		} else if (job.state === 'failed') {
			this.postponed.set(watched, {stamp, until: Date.now() + retryMilliseconds});
		} else if (job.reason === undefined) {
			// The user cancelled it.
			this.postponed.set(watched, {stamp, until: Infinity});
		}

		this.jobs.delete(watched);
		this.onEnd(watched, hasChanged ? undefined : job);
	}
}

/** Each run offers its first wanted save, and the one that was written last goes first. */
function mostUrgent(wanted: AssessedSave[][]): WatchedSave | undefined {
	const candidates = wanted.flatMap(saves => saves[0]?.watched ?? []);
	return candidates.toSorted((a, b) => a.save.changedAt - b.save.changedAt).at(-1);
}
