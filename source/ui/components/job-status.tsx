import type {ReactNode} from 'react';
import {formatCommandLine} from '../../api/define/command-line.js';
import type {ResultOf} from '../../api/define/command.js';
import {diffCommand} from '../../api/diff.js';
import type {exportCommand} from '../../api/export.js';
import {pinCommand} from '../../api/pin.js';
import {type PruneResult, pruneCommand} from '../../api/prune.js';
import type {reshardCommand} from '../../api/reshard.js';
import type {WriteResult} from '../../api/shared/write.js';
import type {verifyCommand} from '../../api/verify.js';
import {formatSize, plural} from '../../core/text.js';
import type {KeptWork} from '../../output/kept-work.js';
import * as path from '../../storage/location.js';
import {describeEvidence} from '../../runs/wording.js';
import {resultOf} from '../../watch/jobs/child.js';
import {type Job, type JobRequest, hasEnded} from '../../watch/jobs/job.js';
import {formatThroughput} from '../../watch/jobs/throughput.js';
import type {Services} from '../context.js';
import {useRunLabels} from '../hooks/snapshot.js';
import type {Binding} from '../input/keymap.js';
import {type TextStyle, styles} from '../theme.js';
import {Paragraph} from './text.js';

// The user's own jobs come before automatic ones, and one that has started before one that is held back.
const importanceOf = ({isAutomatic, state}: Job): number =>
	(isAutomatic ? 0 : 3) + (state === 'queued' ? 0 : (state === 'waiting' ? 1 : 2));

/** The jobs that have not ended, the most important first. */
export const activeJobsOf = (jobs: readonly Job[]): Job[] =>
	jobs.filter(job => !hasEnded(job)).toSorted((a, b) => importanceOf(b) - importanceOf(a));

/** What export, average or reshard gives, also in a dry run. Each adds keys of its own. */
export type WriterResult = WriteResult & Partial<ResultOf<typeof exportCommand> & ResultOf<typeof reshardCommand>>;

export const writerResultOf = ({kind, results}: Job): WriterResult | undefined =>
	['export', 'average', 'merge', 'reshard'].includes(kind) ? results[0] as WriterResult | undefined : undefined;

export const destinationOf = (job: Job): string | undefined =>
	(job.kind === 'pin' ? resultOf(job, pinCommand) : writerResultOf(job))?.dst;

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

/** A verification that found damage, or a deletion that was refused, has a result but looks like a failure. */
export function lookOf(job: Job): Look {
	const isBadNews = (verdictOf(job)?.status ?? 'ok') !== 'ok' || sparedBy(job).length > 0;
	return job.state === 'done' && isBadNews ? looks.failed : looks[job.state];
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
		const {status, problems} = verdict;
		return status === 'ok' ? `ok, ${describeEvidence(verdict)}` : `${status}: ${problems[0]?.message}`;
	}

	if (job.kind === 'diff') {
		return resultOf(job, diffCommand)?.equal ? 'equal' : 'different';
	}

	if (job.kind === 'delete') {
		const freed = `${formatSize(resultOf(job, pruneCommand)?.bytes ?? 0)} freed`;
		return sparedBy(job).length > 0 ? `${sparedBy(job).join(' ')} ${freed}.` : `done, ${freed}`;
	}

	const dst = destinationOf(job);
	const {components = {}} = writerResultOf(job) ?? {};
	const warnings = job.warnings.length > 0 ? ` with ${plural(job.warnings.length, 'warning')} (J)` : '';
	const receipt = Object.entries(components).map(([component, result]) => `, ${component} ${result}`);
	return `done${warnings}${dst === undefined ? '' : `, in ${lastTwoNames(dst)}`}${receipt.join('')}`;
}

/** `export to run-exports/step_100` */
export const nameOfKeptWork = ({command, destination}: KeptWork): string =>
	`${command} to ${lastTwoNames(destination)}`;

export const describeKeptWork = ({bytes, total}: KeptWork): string =>
	`interrupted, ${formatSize(bytes)} of ${formatSize(total)} kept`;

/** Prune's reason for each of the named checkpoints that it keeps. */
export function whyKept({kept}: PruneResult, names: readonly string[]): string[] {
	return kept.filter(({name}) => names.includes(name)).map(({name, reason}) => `${name} is kept: ${reason}.`);
}

// Prune reads the run again before it deletes, so it may keep what its plan would have deleted.
function sparedBy(job: Job): string[] {
	const result = job.kind === 'delete' ? resultOf(job, pruneCommand) : undefined;
	return result ? whyKept(result, job.argv) : [];
}

/** `run-exports/step_100` for `/data/run-exports/step_100`. */
export const lastTwoNames = (location: string): string => location.split(path.sep).filter(Boolean).slice(-2).join('/');

// A save of several parts is as bad as any one of them.
function verdictOf(job: Job) {
	const verdicts = job.kind === 'verify' ? job.results as Array<ResultOf<typeof verifyCommand>> : [];
	return verdicts.find(({status}) => status !== 'ok') ?? verdicts[0];
}

/** Stands in for a job's result: how far the job has got, or why it failed. */
export function JobProgress({job}: {job: Job | undefined}): ReactNode {
	return job && <Paragraph bullet={lookOf(job).glyph} style={lookOf(job).style}>{describeJob(job)}</Paragraph>;
}

/** Returns a function that says what a job works on. In a sweep, whose runs name their saves alike, it adds the run. */
export function useJobSubject(): (job: Job) => string {
	const labels = useRunLabels();
	return ({subject, reads}) => {
		const [, label] = [...labels].find(([root]) => reads.some(read => path.isWithin(read, root))) ?? [];
		const isInOneRun = reads.every(read => path.dirname(read) === path.dirname(reads[0]!));
		return label === undefined || !isInOneRun || subject.startsWith(`${label}/`) ? subject : `${label}/${subject}`;
	};
}

type Runnable = Pick<JobRequest, 'argv' | 'shellCommand'>;

const commandLineOf = ({argv, shellCommand}: Runnable): string => shellCommand ?? formatCommandLine(argv);

export function CommandLine(job: Runnable): ReactNode {
	return <Paragraph bullet='$' style={styles.dim}>{commandLineOf(job)}</Paragraph>;
}

export function copyKey({store, copy}: Services, jobs: JobRequest[]): Binding {
	return {
		keys: ['ctrl+y', 'c'],
		help: 'copy the command line; tmux needs set-clipboard on',
		hint: 'copy',
		run() {
			copy(jobs.map(job => commandLineOf(job)).join('\n'));
			store.showMessage(`Sent ${plural(jobs.length, 'command line')} to the terminal's clipboard.`);
		},
	};
}
