import path from 'node:path';
import {join, quote} from 'shlex';
import {mostUnflushedBytes} from '../../engine/steps.js';
import {makeDirectory, remove} from '../../storage/files.js';
import {ownCommandLine} from '../../storage/host/child-process.js';
import {type PlanDirectory, logName} from '../parts/directory.js';
import {readPlanRecord, writePlanRecord} from '../parts/records.js';
import type {SavedPlan} from '../parts/saved-plan.js';
import {type SlurmJobs, type SubmittedJob, cancel, clusterOption, hasJobEnded, listJobs, submit} from './client.js';
import {asksForMemory} from './sbatch-options.js';

/** What each part asks of Slurm. */
export type Resources = {
	/** Worker threads, and so cores. */
	jobs: number;
	maxRate?: number;
	/** The estimated peak of one process, in bytes. */
	memory: number;
	sbatchArgs?: string[];
};

type Request = {saved: SavedPlan; directory: PlanDirectory; resources: Resources};

const mebibyte = 2 ** 20;

/** Submits an array with a task for each of `parts`, and a job that finishes the plan however those tasks end. */
export async function submitPlan(request: Request, parts: number[]): Promise<SlurmJobs> {
	const {directory} = request;
	// No job of this plan is running, so these were left by jobs that were killed.
	for (const stale of [directory.work, directory.log('finish'), ...parts.map(part => directory.log(part))]) {
		remove(stale);
	}

	makeDirectory(directory.work);
	const array = parts.length > 0 ? await submitParts(request, parts) : undefined;
	let finish: SubmittedJob | undefined;
	try {
		finish = await submitFinish(request, array);
		const jobs = {array: array?.id, finish: finish.id, cluster: finish.cluster};
		await writePlanRecord(directory.record('jobs'), jobs);
		return jobs;
	} catch (error) {
		// Without the record, no later command could find these jobs.
		const orphans = [finish, array].filter(job => job !== undefined);
		if (orphans.length > 0) {
			await cancel(orphans.map(({id}) => id), orphans[0]!.cluster);
		}

		throw error;
	}
}

async function submitParts(request: Request, parts: number[]): Promise<SubmittedJob> {
	const {saved, directory, resources: {jobs, maxRate}} = request;
	const rateLimit = maxRate === undefined ? [] : ['--max-rate', String(maxRate)];
	const command = join(['run-part', directory.path, '--jobs', String(jobs), ...rateLimit]);
	const task = '"$SLURM_ARRAY_TASK_ID"';
	const options = optionsOf(request, {name: saved.phase, cores: jobs, log: logName('%a')});
	return submit({
		options: [...options, `--array=${parts.join(',')}`],
		script: scriptOf(`${command} ${task}`, directory, logName(task)),
		directory: directory.path,
		knownIds: [],
	});
}

async function submitFinish(request: Request, array: SubmittedJob | undefined): Promise<SubmittedJob> {
	const {directory} = request;
	const log = logName('finish');
	// Given a choice of clusters, sbatch might pick another one than the array's, where that id means some other job.
	const afterArray = array ? [`--dependency=afterany:${array.id}`, ...clusterOption(array.cluster)] : [];
	return submit({
		options: [...optionsOf(request, {name: 'finish', cores: 1, log}), ...afterArray],
		script: scriptOf(join(['finish', directory.path, '--keep']), directory, log),
		directory: directory.path,
		knownIds: array ? [array.id] : [],
	});
}

function optionsOf(request: Request, {name, cores, log}: {name: string; cores: number; log: string}): string[] {
	const {directory, resources: {sbatchArgs = []}} = request;
	const memory = asksForMemory(sbatchArgs) ? [] : [`--mem=${mebibytesFor(request)}M`];
	// Slurm reads this path as a pattern, which has no way to write a backslash. The script opens the log itself too,
	// so only Slurm's own remarks are lost in that case.
	const output = directory.path.includes('\\') ? '/dev/null' : path.join(directory.path.replaceAll('%', '%%'), log);
	return [
		`--job-name=ckptop-${name}`,
		'--nodes=1',
		'--ntasks=1',
		`--cpus-per-task=${cores}`,
		'--open-mode=append',
		...memory,
		...sbatchArgs,
		`--output=${output}`,
	];
}

/** Twice the estimate, since Slurm kills a job at its limit, plus the written data that is not yet on the disk. */
function mebibytesFor({saved: {split, purpose}, resources: {memory}}: Request): number {
	const largestPart = Math.max(...split.parts.map(({bytes}) => bytes));
	const unflushed = purpose.kind === 'write' ? Math.min(mostUnflushedBytes, largestPart) : 0;
	return Math.ceil(((memory * 2) + unflushed) / (64 * mebibyte)) * 64;
}

function scriptOf(command: string, directory: PlanDirectory, log: string): string {
	return `#!/bin/sh\nexec ${join(ownCommandLine())} ${command} >> ${quote(directory.path)}/${log} 2>&1\n`;
}

/** The jobs of an earlier submission, unless they have all ended or are about to. */
export async function liveJobs(directory: PlanDirectory): Promise<SlurmJobs | undefined> {
	if (!directory.has('jobs') || directory.has('result')) {
		return undefined;
	}

	const jobs = readPlanRecord(directory.record('jobs')) as SlurmJobs;
	const entries = await listJobs(jobs);
	return entries.some(entry => !hasJobEnded(entry) && entry.state !== 'COMPLETING') ? jobs : undefined;
}
