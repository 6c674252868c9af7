import path from 'node:path';
import process from 'node:process';
import {fileURLToPath} from 'node:url';
import {join, quote} from 'shlex';
import {makeDirectory, remove} from '../../storage/files.js';
import {mostUnflushedBytes} from '../../engine/steps.js';
import {type PlanDirectory, logName} from '../parts/directory.js';
import {readRecord, writeRecord} from '../parts/records.js';
import type {SavedPlan} from '../parts/saved-plan.js';
import {
	type SlurmJobs, cancel, hasEnded, listJobs, submit,
} from './client.js';

export type Resources = {
	/** Of each part. */
	jobs: number;
	maxRate?: number;
	/** Bytes that a part's process needs. */
	memory: number;
	sbatchArgs?: string[];
};

const mebibyte = 2 ** 20;

/** Submits an array with a task for each of `parts`, and a job that finishes the plan however they end. */
export async function submitPlan(saved: SavedPlan, directory: PlanDirectory, parts: number[], resources: Resources): Promise<SlurmJobs> {
	// No job is running, so this is what killed ones left.
	for (const stale of [directory.work, directory.log('finish'), ...parts.map(part => directory.log(part))]) {
		remove(stale);
	}

	makeDirectory(directory.work);
	const {jobs, maxRate, sbatchArgs = []} = resources;
	const optionsOf = (name: string, cores: number, log: string): string[] => [
		`--job-name=ckptop-${name}`,
		'--nodes=1',
		'--ntasks=1',
		`--cpus-per-task=${cores}`,
		// Slurm refuses two ways of asking for memory at once.
		...sbatchArgs.some(word => /^--mem(?:-per-\w+)?(?:=|$)/.test(word)) ? [] : [`--mem=${mebibytesFor(saved, resources)}M`],
		'--open-mode=append',
		...sbatchArgs,
		`--chdir=${directory.path}`,
		// Slurm reads the whole path as a pattern, in which a backslash cannot be written. The scripts open their logs too, so only Slurm's own remarks are lost then.
		`--output=${directory.path.includes('\\') ? '/dev/null' : path.join(directory.path.replaceAll('%', '%%'), log)}`,
	];

	const run = ['run-part', directory.path, '--jobs', String(jobs), ...maxRate === undefined ? [] : ['--max-rate', String(maxRate)]];
	const task = '"$SLURM_ARRAY_TASK_ID"';
	const array = parts.length > 0
		? await submit([...optionsOf(saved.phase, jobs, logName('%a')), `--array=${parts.join(',')}`], scriptOf(`${join(run)} ${task}`, directory, logName(task)))
		: undefined;
	const submitted = array ? [array.id] : [];
	try {
		const after = array ? [`--dependency=afterany:${array.id}`] : [];
		const finish = await submit([...optionsOf('finish', 1, logName('finish')), ...after], scriptOf(join(['finish', directory.path, '--keep']), directory, logName('finish')));
		submitted.unshift(finish.id);
		const record: SlurmJobs = {array: array?.id, finish: finish.id, cluster: finish.cluster};
		await writeRecord(directory.record('jobs'), record);
		return record;
	} catch (error) {
		// Nobody would know of these jobs.
		await (array ? cancel(submitted, array) : undefined);
		throw error;
	}
}

/** The jobs of an earlier submission, unless they have ended or are just ending. */
export async function liveJobs(directory: PlanDirectory): Promise<SlurmJobs | undefined> {
	if (!directory.has('jobs') || directory.has('result')) {
		return undefined;
	}

	const jobs = readRecord(directory.record('jobs')) as SlurmJobs;
	const entries = await listJobs(jobs);
	return entries.some(entry => !hasEnded(entry) && entry.state !== 'COMPLETING') ? jobs : undefined;
}

/** Twice the estimate, since Slurm kills at the limit. It also counts what is written but not yet on the disk. */
function mebibytesFor({split, purpose}: SavedPlan, {memory}: Pick<Resources, 'memory'>): number {
	const unflushed = purpose.kind === 'write' ? Math.min(mostUnflushedBytes, Math.max(...split.parts.map(({bytes}) => bytes))) : 0;
	return Math.ceil(((memory * 2) + unflushed) / (64 * mebibyte)) * 64;
}

// By absolute paths, so that the jobs run this very Node.js and ckptop whatever their PATH is.
function scriptOf(words: string, directory: PlanDirectory, log: string): string {
	const ckptop = join([process.execPath, fileURLToPath(import.meta.resolve('#cli'))]);
	return `#!/bin/sh\nexec ${ckptop} ${words} >> ${quote(directory.path)}/${log} 2>&1\n`;
}
