import fs from 'node:fs';
import {setTimeout} from 'node:timers/promises';
import {UserError, messageOf} from '../../checkpoint/errors.js';
import {plural} from '../../text/format.js';
import type {Control} from '../../engine/control.js';
import {type PlanDirectory, noPlanError} from '../parts/directory.js';
import {type Result, consequenceOf, readResult} from '../parts/finish.js';
import {createProgressReader} from '../parts/progress.js';
import {type SavedPlan, missingParts} from '../parts/saved-plan.js';
import {
	type QueueEntry, type SlurmJobs, cancel, hasEnded, idsOf, listJobs,
} from './client.js';

export type Submission = {saved: SavedPlan; directory: PlanDirectory; jobs: SlurmJobs};

const tickMilliseconds = 500;
const longestQuietMilliseconds = 15_000;
const patienceMilliseconds = 600_000;
const cancelMilliseconds = 15_000;

/** Waits for the jobs and returns their result. The control's signal cancels them. */
export async function followJobs(submission: Submission, control: Control): Promise<Result> {
	const {saved, directory, jobs} = submission;
	const entries = await watch(submission, control);
	if (control.signal?.aborted) {
		await cancelAndWait(jobs);
	}

	// A commit that came before the cancel stands.
	if (directory.has('result')) {
		return readResult(directory);
	}

	if (!directory.has('plan')) {
		throw noPlanError(directory.path);
	}

	const advice = `${consequenceOf(saved)}\nRun the same command again to do what is missing, or remove ${directory.path}`;
	if (control.signal?.aborted) {
		const reason = control.signal.reason as Error;
		reason.message += ` ${advice}`;
		throw reason;
	}

	throw new UserError('uncoded', [...failuresOf(submission, entries), advice].join('\n'));
}

async function watch({saved, directory, jobs}: Submission, {signal, onProgress}: Control): Promise<QueueEntry[]> {
	const readProgress = createProgressReader(saved, directory, missingParts(saved, directory));
	const startedAt = performance.now();
	let entries: QueueEntry[] = [];
	let answeredAt = startedAt;
	let askAt = startedAt;
	while (!signal?.aborted) {
		const now = performance.now();
		if (now >= askAt) {
			// Everyone on the cluster shares the controller, so a long job asks it less often.
			askAt = now + Math.min(longestQuietMilliseconds, (now - startedAt) / 10);
			try {
				// eslint-disable-next-line no-await-in-loop -- This is a poll.
				entries = await listJobs(jobs);
				answeredAt = now;
				if (entries.every(entry => hasEnded(entry))) {
					break;
				}
			} catch (error) {
				// The jobs outlive a restart of the controller.
				if (now - answeredAt > patienceMilliseconds) {
					throw new UserError('uncoded', `${messageOf(error)}\nThe jobs (${idsOf(jobs).join(' and ')}) may still be running. Run the same command again to follow them.`);
				}
			}
		}

		onProgress?.(readProgress() ?? {phase: waitingPhase(entries, jobs), done: 0, total: 0});
		// eslint-disable-next-line no-await-in-loop -- This is a poll.
		await setTimeout(tickMilliseconds, undefined, {signal}).catch(() => undefined);
	}

	return entries;
}

function waitingPhase(entries: QueueEntry[], {array, finish}: SlurmJobs): string {
	const reason = entries.find(({job, state}) => job === (array ?? finish) && state === 'PENDING')?.reason ?? 'None';
	return reason === 'None' ? 'waiting for Slurm' : `waiting for Slurm (${reason})`;
}

async function cancelAndWait(jobs: SlurmJobs): Promise<void> {
	// The finishing job first, or the end of the array would start it.
	await cancel(idsOf(jobs).toReversed(), jobs);
	const deadline = performance.now() + cancelMilliseconds;
	const areOver = async (): Promise<boolean> => listJobs(jobs).then(entries => entries.every(entry => hasEnded(entry)), () => true);
	// eslint-disable-next-line no-await-in-loop -- This is a poll.
	while (performance.now() < deadline && !await areOver()) {
		// eslint-disable-next-line no-await-in-loop -- This is a poll.
		await setTimeout(tickMilliseconds);
	}
}

const failuresShown = 5;

function failuresOf({saved, directory, jobs}: Submission, entries: QueueEntry[]): string[] {
	const missing = missingParts(saved, directory);
	if (missing.length === 0) {
		return [describeFailure(`The finishing job (${jobs.finish}`, entries.find(({job}) => job === jobs.finish), directory.log('finish'))];
	}

	return [
		...missing.slice(0, failuresShown).map(part =>
			describeFailure(`Part ${part} (job ${jobs.array}_${part}`, entries.find(({job, task}) => job === jobs.array && task === String(part)), directory.log(part))),
		...missing.length > failuresShown ? [`${plural(missing.length - failuresShown, 'more part')} failed too.`] : [],
	];
}

function describeFailure(subject: string, entry: QueueEntry | undefined, log: string): string {
	const failure = `${subject}${entry ? `, ${entry.state}` : ''}) failed`;
	let lines: string[];
	try {
		lines = fs.readFileSync(log, 'utf8').trimEnd().split('\n');
	} catch {
		return `${failure} before it started.${entry?.state === 'FAILED' ? ' Can the nodes write where its log should be?' : ''}\n  There is no ${log}`;
	}

	const cause = lines.findLast(line => line.startsWith('ckptop: '))?.slice('ckptop: '.length) ?? lines.at(-1)!;
	return `${failure}${cause === '' ? '.' : `: ${cause}`}\n  Its log is ${log}`;
}
