// Slurm's own commands. Its configuration, accounts and queues are the user's business.
import {spawn} from 'node:child_process';
import {once} from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {text} from 'node:stream/consumers';
import {UserError, messageOf} from '../../checkpoint/errors.js';
import {childVariable} from '../../host/child-process.js';

/** The jobs of one submission. There is no array if every part was already done. */
export type SlurmJobs = {array?: string; finish: string; cluster?: string};

/** A job, or one task of an array, as squeue shows it. */
export type QueueEntry = {job: string; task: string; state: string; reason: string};

const endedStates = new Set(['BOOT_FAIL', 'CANCELLED', 'COMPLETED', 'DEADLINE', 'FAILED', 'NODE_FAIL', 'OUT_OF_MEMORY', 'PREEMPTED', 'REVOKED', 'TIMEOUT']);

export const hasEnded = ({state}: QueueEntry): boolean => endedStates.has(state);

export const idsOf = ({array, finish}: SlurmJobs): string[] => array === undefined ? [finish] : [array, finish];

export function hasSlurm(): boolean {
	return (process.env['PATH'] ?? '').split(path.delimiter).some(directory => {
		try {
			fs.accessSync(path.join(directory, 'sbatch'), fs.constants.X_OK);
			return true;
		} catch {
			return false;
		}
	});
}

export function requireSlurm(): void {
	if (!hasSlurm()) {
		throw new UserError('uncoded', '--slurm needs Slurm, but there is no sbatch on PATH. Run this where you submit jobs, leave --slurm out to run it here, or use --save-plan with another scheduler.');
	}
}

export async function submit(options: string[], script: string): Promise<{id: string; cluster?: string}> {
	const printed = await call('sbatch', [...options, '--parsable'], script);
	// A site's wrapper may print a greeting first.
	const match = /^(\d+)(?:;(.+))?$/m.exec(printed);
	if (!match) {
		throw new UserError('uncoded', `sbatch gave no job id${printed.trim() === '' ? '.' : `, but said: ${printed.trim()}`}`);
	}

	return {id: match[1]!, cluster: match[2]};
}

/** Slurm forgets a job some minutes after its end. */
export async function listJobs(jobs: SlurmJobs): Promise<QueueEntry[]> {
	try {
		const printed = await call('squeue', [...clusterOf(jobs), '--noheader', '--array', '--states=all', `--jobs=${idsOf(jobs).join(',')}`, '--format=%F|%K|%T|%r']);
		return printed.split('\n').map(line => line.split('|')).filter(fields => fields.length >= 4).map(([job, task, state, reason]) => ({
			job: job!, task: task!, state: state!, reason: reason!,
		}));
	} catch (error) {
		if (messageOf(error).includes('Invalid job id')) {
			return [];
		}

		throw error;
	}
}

/** Cancels them in the order given. */
export async function cancel(ids: string[], jobs: Pick<SlurmJobs, 'cluster'>): Promise<void> {
	await call('scancel', [...clusterOf(jobs), '--quiet', ...ids]);
}

const clusterOf = ({cluster}: Pick<SlurmJobs, 'cluster'>): string[] => cluster === undefined ? [] : [`--clusters=${cluster}`];

async function call(program: string, words: string[], input = ''): Promise<string> {
	// These variables are filters, which would hide our own jobs from us.
	const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => name !== childVariable && !/^S(?:QUEUE|CANCEL)_/.test(name)));
	// In a session of its own, Ctrl-C cannot end sbatch between making a job and telling us its id.
	const child = spawn(program, words, {env, detached: true});
	child.stdin.on('error', () => undefined).end(input);
	const [printed, complaint, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close') as Promise<unknown[]>]).catch((error: unknown) => {
		throw new UserError('uncoded', `Cannot run ${program}: ${messageOf(error)}.`);
	});
	if (status !== 0) {
		throw new UserError('uncoded', `${program} failed${complaint.trim() === '' ? ' without saying why.' : `:\n${complaint.trim()}`}`);
	}

	return printed;
}
