// Runs Slurm's own commands. Its configuration, accounts and partitions are left to the user.
import {spawn} from 'node:child_process';
import {once} from 'node:events';
import os from 'node:os';
import {text} from 'node:stream/consumers';
import {setTimeout} from 'node:timers/promises';
import which from 'which';
import {environment} from '../../core/environment.js';
import {UserError, messageOf} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {childVariable} from '../../storage/host/child-process.js';
import {clustersIn} from './sbatch-options.js';

/** The jobs of one submission. There is no array if every part was already done. */
export type SlurmJobs = {array?: string; finish: string; cluster?: string};

export type SubmittedJob = {id: string; cluster?: string};

export type JobScript = {
	options: string[];
	script: string;
	/** The job's working directory. No job but those of this plan has it, so a job can be found by it. */
	directory: string;
	/** The jobs that have been submitted there already. */
	knownIds: string[];
};

// The first group would turn our jobs into others, or keep sbatch from returning. The rest filter what squeue and
// scancel see. Variables such as SBATCH_ACCOUNT and SBATCH_PARTITION are the user's choice, and are passed on.
const withheldVariable = /^(?:SBATCH_(?:ARRAY_INX|WAIT|INPUT|OUTPUT|ERROR)$|SLURM_EXIT_ERROR$|SQUEUE_|SCANCEL_)/;

// How long to wait before each search for a job whose sbatch timed out.
const searchDelaysMilliseconds = [0, 1000, 2000, 4000];

export const idsOf = ({array, finish}: SlurmJobs): string[] => array === undefined ? [finish] : [array, finish];

export const hasSlurm = (): boolean =>
	which.sync('sbatch', {nothrow: true, path: environment()['PATH']}) !== null;

export function requireSlurm(): void {
	if (!hasSlurm()) {
		const message = `${mention('slurm')} needs Slurm, but there is no sbatch on PATH. Run this where you submit `
			+ `jobs, leave it out to run it here, or use ${mention('savePlan')} with another scheduler.`;
		throw new UserError('no-slurm', message);
	}
}

/** Submits a job. An sbatch that fails may still have submitted it, as when the controller answers too late. */
export async function submit(job: JobScript): Promise<SubmittedJob> {
	try {
		const printed = await call('sbatch', [...job.options, `--chdir=${job.directory}`, '--parsable'], job.script);
		return parseJobId(printed);
	} catch (error) {
		const hasTimedOut = /timed out|zero bytes were transmitted/i.test(messageOf(error));
		const found = await findUnreportedJob(job, hasTimedOut ? searchDelaysMilliseconds : [0]);
		if (found) {
			return found;
		}

		if (hasTimedOut && error instanceof UserError) {
			error.message += '\nSlurm shows no such job. Should it start one later, that job finds no plan and ends.';
		}

		throw error;
	}
}

function parseJobId(printed: string): SubmittedJob {
	// A site's wrapper around sbatch may print a greeting first.
	const match = /^(\d+)(?:;(.+))?$/m.exec(printed);
	if (!match) {
		const said = printed.trim() === '' ? '.' : `, but said: ${printed.trim()}`;
		throw new UserError('slurm-failed', `sbatch gave no job id${said}`, {program: 'sbatch'});
	}

	return {id: match[1]!, cluster: match[2]};
}

async function findUnreportedJob(job: JobScript, delays: number[]): Promise<SubmittedJob | undefined> {
	const clusters = clustersIn(job.options) ?? environment()['SBATCH_CLUSTERS'];
	const query = [...clusterOption(clusters), '--noheader', '--all', '--states=all', `--user=${os.userInfo().uid}`];
	for (const delay of delays) {
		/* eslint-disable no-await-in-loop -- This is a poll. */
		await setTimeout(delay);
		const printed = await call('squeue', [...query, '--format=%F|%T|%Z']).catch(() => '');
		/* eslint-enable no-await-in-loop */

		// Asked about several clusters, squeue puts a heading above the jobs of each.
		let cluster: string | undefined;
		for (const line of printed.split('\n')) {
			cluster = /^CLUSTER: (.+)$/.exec(line)?.[1] ?? cluster;
			const [, id = '', state = '', directory] = /^(\d+)\|(\w+)\|(.*)$/.exec(line) ?? [];
			const isLive = !hasJobEnded({state}) && state !== 'COMPLETING';
			if (directory === job.directory && isLive && !job.knownIds.includes(id)) {
				return {id, cluster};
			}
		}
	}

	return undefined;
}

/** The list is empty once Slurm has forgotten the jobs, some minutes after their end. */
export async function listJobs(jobs: SlurmJobs): Promise<QueueEntry[]> {
	const selection = [...clusterOption(jobs.cluster), '--all', '--states=all', `--jobs=${idsOf(jobs).join(',')}`];
	try {
		const printed = await call('squeue', [...selection, '--noheader', '--array', '--format=%F|%K|%T|%r']);
		const rows = printed.split('\n').map(line => line.split('|')).filter(fields => fields.length >= 4);
		return rows.map(([job = '', task = '', state = '', reason = '']) => ({job, task, state, reason}));
	} catch (error) {
		if (messageOf(error).includes('Invalid job id')) {
			return [];
		}

		throw error;
	}
}

/** Cancels the jobs in the order given. */
export async function cancel(ids: string[], cluster: string | undefined): Promise<void> {
	await call('scancel', [...clusterOption(cluster), '--quiet', ...ids]);
}

export function clusterOption(cluster: string | undefined): string[] {
	return cluster === undefined ? [] : [`--clusters=${cluster}`];
}

async function call(program: string, argv: string[], input = ''): Promise<string> {
	const isPassedOn = (name: string): boolean => name !== childVariable && !withheldVariable.test(name);
	const variables = Object.entries(environment()).filter(([name]) => isPassedOn(name));
	// It runs in a session of its own, so that Ctrl-C cannot end sbatch between making a job and printing its id.
	const child = spawn(program, argv, {env: Object.fromEntries(variables), detached: true});
	child.stdin.on('error', () => undefined).end(input);

	const outcome = Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
	const [printed, complaint] = await outcome.catch((error: unknown) => {
		throw new UserError('slurm-failed', `Cannot run ${program}: ${messageOf(error)}.`, {program});
	});
	if (child.exitCode !== 0) {
		const cause = complaint.trim() === '' ? ' without saying why.' : `:\n${complaint.trim()}`;
		throw new UserError('slurm-failed', `${program} failed${cause}`, {program});
	}

	return printed;
}

/** A job, or one task of an array, as squeue shows it. */
export type QueueEntry = {job: string; task: string; state: string; reason: string};

const endedStates = new Set([
	'BOOT_FAIL',
	'CANCELLED',
	'COMPLETED',
	'DEADLINE',
	'FAILED',
	'NODE_FAIL',
	'OUT_OF_MEMORY',
	'PREEMPTED',
	'TIMEOUT',
]);

const heldStates = new Set(['SPECIAL_EXIT', 'RESV_DEL_HOLD']);
const heldReasons = /^(?:launch.failed.requeued.held|JobHoldMaxRequeue|DependencyNeverSatisfied)$/;

export const hasJobEnded = ({state}: Pick<QueueEntry, 'state'>): boolean => endedStates.has(state);

/** Another cluster of the federation has started the job, so this cluster cannot say how far it is. */
export const hasMoved = ({state}: QueueEntry): boolean => state === 'REVOKED';

/** Slurm holds the job after a failure. It neither runs nor ends, so a job that depends on it would wait for ever. */
export function isStuck({state, reason}: QueueEntry): boolean {
	return heldStates.has(state) || (state === 'PENDING' && heldReasons.test(reason));
}
