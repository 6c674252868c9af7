import path from 'node:path';
import {formatSize, plural, printable} from '../../text/format.js';
import type {Verdict} from '../../operations/verify.js';
import {formatThroughput} from '../../jobs/throughput.js';
import {resultsOf} from '../../jobs/child.js';
import type {Job} from '../../jobs/queue.js';
import {joinVerdicts} from '../../runs/save.js';
import {bar} from '../draw/charts.js';
import {
	type Style, accent, bad, caution, dim, good, plain,
} from '../draw/style.js';
import {fitting, oneLine} from '../draw/text.js';

/** The keys of the commands' JSON results that the app shows. */
type JobResult = {dst?: string; tensors?: unknown; bytes?: number; seconds?: number; components?: Record<string, string>; notes?: string[]; equal?: boolean};

export const resultOf = (job: Job): JobResult => resultsOf<JobResult>(job)[0] ?? {};

const looks: Record<Job['state'], {glyph: string; style: Style}> = {
	queued: {glyph: '◦', style: plain},
	waiting: {glyph: '▲', style: caution},
	running: {glyph: '◐', style: accent},
	paused: {glyph: '◌', style: caution},
	cancelling: {glyph: '○', style: dim},
	cancelled: {glyph: '○', style: dim},
	done: {glyph: '✔', style: good},
	failed: {glyph: '✖', style: bad},
};

export function jobLook(job: Job): {glyph: string; style: Style} {
	return job.state === 'done' && (verdictOf(job)?.status ?? 'ok') !== 'ok' ? looks.failed : looks[job.state];
}

/** Where a job has got to, or how it ended, on one line. */
export function describeJob(job: Job): string {
	if (job.state === 'running') {
		const phase = job.phase === job.kind ? undefined : job.phase;
		// A job that waits in Slurm's queue has a phase, but nothing to count yet.
		const pace = job.throughput && (phase === undefined || job.throughput.fraction > 0) ? formatThroughput(job.throughput) : undefined;
		return [phase, pace].filter(Boolean).join(' ') || 'starting';
	}

	return job.state === 'done' || job.state === 'failed' ? describeEnd(job) : [job.state, job.reason].filter(Boolean).join(': ');
}

export function describeEnd(job: Job): string {
	if (job.state !== 'done') {
		return [job.state, job.error ?? job.reason].filter(Boolean).join(': ');
	}

	const {dst = '', bytes = 0, equal, components} = resultOf(job);
	const verdict = verdictOf(job);
	const summaries: Partial<Record<Job['kind'], string>> = {
		verify: verdict?.status === 'ok' ? `ok, ${verdict.evidence}` : `${verdict?.status}: ${verdict?.problems[0]?.message}`,
		diff: equal ? 'equal' : 'different',
		delete: `done, ${formatSize(bytes)} freed`,
		unpin: 'done',
	};
	const warnings = job.warnings.length > 0 ? ` with ${plural(job.warnings.length, 'warning')} (J)` : '';
	const receipt = Object.entries(components ?? {}).map(([component, fate]) => `, ${component} ${fate}`).join('');
	return summaries[job.kind] ?? `done${warnings}, in ${dst.split(path.sep).slice(-2).join(path.sep)}${receipt}`;
}

/** The job that matters most: one that the user asked for, and that is under way. */
export function drawJobLine(active: Job[], width: number): string {
	const weight = ({isAutomatic, state}: Job): number => (isAutomatic ? 0 : 2) + (state === 'queued' ? 0 : 1);
	const [job] = active.toSorted((a, b) => weight(b) - weight(a));
	if (!job) {
		return '';
	}

	const name = `${job.kind} ${printable(job.subject)}`;
	const more = active.length > 1 ? dim(`  +${active.length - 1} more`) : '';
	const state = oneLine(describeJob(job));
	if (job.state !== 'running' || !job.throughput) {
		const text = jobLook(job).style(state);
		return fitting(width, [`${name}  ${text}${more}`, `${name}  ${text}`, `${job.kind} ${text}`]);
	}

	const {fraction} = job.throughput;
	const percent = `${Math.floor(fraction * 100)}%`;
	return fitting(width, [
		`${name}  ${bar(fraction, 30)}  ${state}${more}`,
		`${name}  ${bar(fraction, 12)}  ${state}${more}`,
		`${name}  ${bar(fraction, 12)}  ${state}`,
		`${name}  ${bar(fraction, 10)}  ${percent}`,
		`${job.kind}  ${bar(fraction, 10)}  ${percent}`,
	]);
}

function verdictOf(job: Job): Verdict | undefined {
	return job.kind === 'verify' ? joinVerdicts(resultsOf<Verdict>(job)) : undefined;
}
