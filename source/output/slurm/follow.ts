// Follows the jobs of a submitted plan to their end.
import {setTimeout} from 'node:timers/promises';
import {UserError, messageOf} from '../../core/errors.js';
import {plural} from '../../core/text.js';
import type {Control} from '../../engine/control.js';
import {readText} from '../../formats/codecs/json.js';
import {isFile} from '../../storage/files.js';
import {type PlanDirectory, noPlanError} from '../parts/directory.js';
import {type PlanResult, consequenceOf, readResult} from '../parts/finish.js';
import {createProgressReader} from '../parts/progress.js';
import {type SavedPlan, missingParts} from '../parts/saved-plan.js';
import {type QueueEntry, type SlurmJobs, cancel, hasJobEnded, hasMoved, idsOf, isStuck, listJobs} from './client.js';

export type Submission = {saved: SavedPlan; directory: PlanDirectory; jobs: SlurmJobs};

const progressMilliseconds = 500;
const longestPollMilliseconds = 15_000;
const controllerOutageMilliseconds = 600_000;
const cancelMilliseconds = 15_000;

/** Waits for the jobs and returns their result. Aborting `control.signal` cancels them. */
export async function followJobs(submission: Submission, control: Control): Promise<PlanResult> {
	const {saved, directory, jobs} = submission;
	const entries = await waitForJobs(submission, control);
	if (control.signal?.aborted === true || entries.some(entry => isStuck(entry))) {
		await cancelAndWait(jobs);
	}

	// The output may have been committed just before the cancel.
	if (directory.has('result')) {
		return readResult(directory);
	}

	if (!directory.has('plan')) {
		throw noPlanError(directory.path);
	}

	const nextStep = `Run the same command again to do what is missing, or remove ${directory.path}`;
	const advice = `${consequenceOf(saved)}\n${nextStep}`;
	if (control.signal?.aborted) {
		const reason = control.signal.reason as Error;
		reason.message += ` ${advice}`;
		throw reason;
	}

	const missing = missingParts(saved, directory);
	const lines = [...describeFailures({directory, jobs, missing}, entries), advice];
	throw new UserError('parts-failed', lines.join('\n'), {plan: directory.path, missing});
}

async function waitForJobs(submission: Submission, {signal, onProgress}: Control): Promise<QueueEntry[]> {
	const {saved, directory, jobs} = submission;
	const readProgress = createProgressReader(saved, directory, missingParts(saved, directory));
	const startedAt = performance.now();
	let entries: QueueEntry[] = [];
	let answeredAt = startedAt;
	let nextPollAt = startedAt;
	while (!signal?.aborted) {
		const now = performance.now();
		if (now >= nextPollAt) {
			// Everyone on the cluster shares the controller, so the longer the jobs take, the less often it is asked.
			nextPollAt = now + Math.min(longestPollMilliseconds, (now - startedAt) / 10);
			try {
				// eslint-disable-next-line no-await-in-loop -- This is a poll.
				entries = await listJobs(jobs);
				answeredAt = now;
				if (isOver(entries, submission)) {
					break;
				}
			} catch (error) {
				// The jobs outlive a restart of the controller, so only a long outage ends the wait.
				if (now - answeredAt > controllerOutageMilliseconds) {
					throw lostContactError(error, jobs);
				}
			}
		}

		onProgress?.(readProgress() ?? {phase: waitingPhase(entries, jobs), done: 0, total: 0});
		// eslint-disable-next-line no-await-in-loop -- This is a poll.
		await setTimeout(progressMilliseconds, undefined, {signal}).catch(() => undefined);
	}

	return entries;
}

/** Whether waiting longer can change nothing. */
function isOver(entries: QueueEntry[], {directory, jobs}: Submission): boolean {
	const remaining = entries.filter(entry => !hasJobEnded(entry));
	if (remaining.some(entry => isStuck(entry))) {
		// The other parts may finish first. The finishing job waits for the stuck one, so it never starts.
		return remaining.every(entry => isStuck(entry) || (entry.job === jobs.finish && entry.state === 'PENDING'));
	}

	return remaining.length === 0 || (remaining.every(entry => hasMoved(entry)) && directory.has('result'));
}

function lostContactError(cause: unknown, jobs: SlurmJobs): UserError {
	const ids = idsOf(jobs);
	const advice = `The jobs (${ids.join(' and ')}) may still be running. Run the same command again to follow them.`;
	return new UserError('slurm-failed', `${messageOf(cause)}\n${advice}`, {job_ids: ids});
}

function waitingPhase(entries: QueueEntry[], {array, finish}: SlurmJobs): string {
	const reason = entries.find(({job, state}) => job === (array ?? finish) && state === 'PENDING')?.reason ?? 'None';
	return reason === 'None' ? 'waiting for Slurm' : `waiting for Slurm (${reason})`;
}

async function cancelAndWait(jobs: SlurmJobs): Promise<void> {
	// The finishing job goes first, since the end of the array would start it.
	await cancel(idsOf(jobs).toReversed(), jobs.cluster);
	const deadline = performance.now() + cancelMilliseconds;
	while (performance.now() < deadline) {
		/* eslint-disable no-await-in-loop -- This is a poll. */
		const entries = await listJobs(jobs).catch(() => []);
		if (entries.every(entry => hasJobEnded(entry) || hasMoved(entry))) {
			return;
		}

		await setTimeout(progressMilliseconds);
		/* eslint-enable no-await-in-loop */
	}
}

type Failed = {directory: PlanDirectory; jobs: SlurmJobs; missing: number[]};

const failuresShown = 5;
const errorPrefix = 'ckptop: ';

/** Says which jobs failed and why, from Slurm's states and the jobs' logs. */
function describeFailures({directory, jobs, missing}: Failed, entries: QueueEntry[]): string[] {
	if (missing.length === 0) {
		const state = entries.find(({job}) => job === jobs.finish)?.state;
		return [describeFailure('The finishing job', {id: jobs.finish, state, log: directory.log('finish')})];
	}

	const lines = missing.slice(0, failuresShown).map(part => {
		const state = entries.find(({job, task}) => job === jobs.array && task === String(part))?.state;
		return describeFailure(`Part ${part}`, {id: `job ${jobs.array}_${part}`, state, log: directory.log(part)});
	});
	if (missing.length > failuresShown) {
		lines.push(`${plural(missing.length - failuresShown, 'more part')} failed too.`);
	}

	return lines;
}

function describeFailure(subject: string, {id, state, log}: {id: string; state?: string; log: string}): string {
	const failure = `${subject} (${state === undefined ? id : `${id}, ${state}`}) failed`;
	if (!isFile(log)) {
		const hint = state === 'FAILED' ? ' Can the nodes write where its log should be?' : '';
		return `${failure} before it started.${hint}\n  There is no ${log}`;
	}

	const lines = readText(log).trimEnd().split('\n');
	const cause = lines.findLast(line => line.startsWith(errorPrefix))?.slice(errorPrefix.length) ?? lines.at(-1)!;
	return `${failure}${cause === '' ? '.' : `: ${cause}`}\n  Its log is ${log}`;
}
