import type {ReactNode} from 'react';
import {formatSize, plural} from '../../core/text.js';
import {verdictSchema} from '../../runs/ledger/records.js';
import * as path from '../../storage/location.js';
import {resultsOf} from '../../watch/jobs/child.js';
import type {Job} from '../../watch/jobs/job.js';
import {formatThroughput} from '../../watch/jobs/throughput.js';
import {type JobResult, jobResultSchema} from '../results.js';
import {type TextStyle, styles} from '../theme.js';
import {Paragraph} from './text.js';

export const resultOf = (job: Job): JobResult => resultsOf(job, jobResultSchema)[0] ?? {components: {}, notes: []};

type Look = {glyph: string; style: TextStyle};

const looks: Record<Job['state'], Look> = {
	queued: {glyph: '◦', style: styles.plain},
	waiting: {glyph: '▲', style: styles.caution},
	running: {glyph: '◐', style: styles.accent},
	paused: {glyph: '◌', style: styles.caution},
	cancelling: {glyph: '○', style: styles.dim},
	cancelled: {glyph: '○', style: styles.dim},
	done: {glyph: '✔', style: styles.good},
	failed: {glyph: '✖', style: styles.bad},
};

/** A verification that found damage has done its work, but looks like a failure. */
export function lookOf(job: Job): Look {
	const foundDamage = job.state === 'done' && (verdictOf(job)?.status ?? 'ok') !== 'ok';
	return foundDamage ? looks.failed : looks[job.state];
}

/** How far a job has got, or how it ended. */
export function describeJob(job: Job): string {
	if (job.state === 'running') {
		return describeProgress(job);
	}

	if (job.state === 'done') {
		return describeResult(job);
	}

	const cause = job.state === 'failed' ? job.error : job.reason;
	return cause === undefined ? job.state : `${job.state}: ${cause}`;
}

function describeProgress({kind, phase, throughput}: Job): string {
	const otherPhase = phase === kind ? undefined : phase;
	// A job that waits in Slurm's queue has a phase, but nothing to count yet.
	const isCounting = throughput !== undefined && (otherPhase === undefined || throughput.fraction > 0);
	return [otherPhase, isCounting && formatThroughput(throughput)].filter(Boolean).join(' ') || 'starting';
}

function describeResult(job: Job): string {
	const verdict = verdictOf(job);
	if (verdict) {
		const {status, evidence, problems} = verdict;
		return status === 'ok' ? `ok, ${evidence}` : `${status}: ${problems[0]?.message}`;
	}

	const {dst, bytes = 0, equal, components} = resultOf(job);
	if (job.kind === 'diff') {
		return equal ? 'equal' : 'different';
	}

	if (job.kind === 'delete') {
		return `done, ${formatSize(bytes)} freed`;
	}

	if (dst === undefined || job.kind === 'unpin') {
		return 'done';
	}

	const warnings = job.warnings.length > 0 ? ` with ${plural(job.warnings.length, 'warning')} (J)` : '';
	const receipt = Object.entries(components).map(([component, result]) => `, ${component} ${result}`).join('');
	return `done${warnings}, in ${lastTwoNames(dst)}${receipt}`;
}

/** `run-exports/step_100` for `/data/run-exports/step_100`. */
export const lastTwoNames = (location: string): string => location.split(path.sep).filter(Boolean).slice(-2).join('/');

// A save of several parts is as bad as any one of them.
function verdictOf(job: Job) {
	const verdicts = job.kind === 'verify' ? resultsOf(job, verdictSchema) : [];
	return verdicts.find(({status}) => status !== 'ok') ?? verdicts[0];
}

/** Stands in for a job's result: how far the job has got, or why it failed. */
export function JobProgress({job}: {job: Job | undefined}): ReactNode {
	return job && <Paragraph bullet={lookOf(job).glyph} style={lookOf(job).style}>{describeJob(job)}</Paragraph>;
}
