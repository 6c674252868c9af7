import {formatDuration, formatSize, plural} from '../core/text.js';
import type {KeptWork} from '../output/kept-work.js';
import {type Alert, isTrouble} from '../runs/alerts.js';
import {type StoredJob, jobsLeftRunning} from '../runs/ledger/job-records.js';
import type {RunState} from '../runs/outlook.js';
import type {RunProgress} from '../runs/progress.js';
import {requireRoot} from '../runs/root.js';
import {isFinalModel, isLooseModel} from '../runs/save.js';
import {type Summary, summarise} from '../runs/summary.js';
import type {FoundRuns} from '../runs/sweep.js';
import {keptWorkFrom} from '../runs/unfinished.js';
import {formatAge, formatSpeed, glyphs, nameWithPlace} from '../runs/wording.js';
import {type Context, defineCommand} from './define/command.js';
import {type SaveResult, saveResult} from './list.js';
import {runDirectory, runOptions} from './shared/options.js';

/** What is not known is left out. */
export type ProgressResult = {
	/** The last step that was logged or saved. */
	step?: number;
	planned_steps?: number;
	steps_per_second?: number;
	seconds_left?: number;
	/** The work since the last good save. */
	steps_at_risk?: number;
	seconds_at_risk?: number;
	/** When the log last grew, or a save last changed. */
	last_sign_of_life?: string;
	next_save?: string;
	/** How long a save usually takes to write. */
	save_seconds?: number;
};

/** What an interrupted conversion has kept. The same command goes on from there. */
export type KeptWorkResult = {
	command: string;
	src: string[];
	dst: string;
	kept_bytes: number;
	/** The size of the whole output. */
	bytes: number;
	/** The hidden directory that holds it, which may be removed by hand. */
	path: string;
	expires: string;
};

/** A job that goes on after its pane was closed. */
export type LeftJobResult = {
	kind: string;
	subject: string;
	/** `running`, or `queued` or `waiting` if its turn has not come. */
	state: string;
	phase?: string;
	/** How much of the phase is done, from 0 to 1. */
	fraction?: number;
	seconds_left?: number;
};

export type RunStatus = {
	dir: string;
	state: RunState;
	/** The save to resume from. */
	resume: SaveResult | null;
	newest: SaveResult | null;
	/** `last_good` is the path of the last good save before the trouble. */
	alerts: Array<Pick<Alert, 'kind' | 'message'> & {last_good?: string}>;
	progress: ProgressResult;
	/** The files of the log that was taken. */
	logs: string[];
	disk_free: number | null;
	saves_that_fit: number | null;
	order_note: string | null;
	kept_work: KeptWorkResult[];
	jobs: LeftJobResult[];
	/** All this in one line, for people. */
	summary: string;
};

export const statusCommand = defineCommand({
	name: 'status',
	summary: 'Print one line for a status bar',
	arguments: ['dir'],
	options: {dir: runDirectory, stallAfter: runOptions.stallAfter, logs: runOptions.logs, keptDir: runOptions.keptDir},
	examples: ['ckptop status run', 'tmux set -g status-right \'#(ckptop status /data/run)\''],
	async run({dir, stallAfter, logs, keptDir}, context): Promise<RunStatus> {
		const root = await requireRoot(dir);
		const summary = await summarise(root, {stallAfter, logs, keptDir});
		context.warn(summary.log.problem);
		const {newest, resume, alerts} = summary;
		const below = newest && !isLooseModel(newest.save) ? {paths: []} : await searchBelow(dir, context);
		const [kept, left] = await Promise.all([keptWorkFrom(root), jobsLeftRunning(root)]);
		const jobs = left.map(job => leftJobResult(job));
		return {
			dir: root,
			state: summary.state,
			resume: resume ? saveResult(resume) : null,
			newest: newest ? saveResult(newest) : null,
			alerts: alerts.map(({kind, message, lastGood}) => ({
				kind,
				message,
				...lastGood && {last_good: lastGood.save.path},
			})),
			progress: progressResult(summary.progress),
			logs: summary.log.files,
			disk_free: summary.diskFree ?? null,
			saves_that_fit: summary.savesThatFit ?? null,
			order_note: summary.orderNote ?? null,
			kept_work: kept.map(work => keptWorkResult(work)),
			jobs,
			summary: [sweepLine(below) ?? line(summary), ...jobParts(jobs), ...keptWorkParts(kept)].join(' · '),
		};
	},
});

async function searchBelow(directory: string, context: Context): Promise<FoundRuns> {
	const {runsBelow} = await import('./shared/saves.js');
	return runsBelow(directory, context);
}

function sweepLine({paths, gap}: FoundRuns): string | undefined {
	if (paths.length > 0) {
		return `a sweep of ${plural(paths.length, 'run')}${gap === undefined ? '' : ' or more'}: see ckptop runs`;
	}

	return gap === undefined ? undefined : 'no checkpoints in the part that was searched';
}

function leftJobResult({kind, subject, state, phase, throughput}: StoredJob['job']): LeftJobResult {
	return {kind, subject, state, phase, fraction: throughput?.fraction, seconds_left: throughput?.secondsLeft};
}

function jobParts(jobs: LeftJobResult[]): string[] {
	const job = jobs.find(({state}) => state === 'running') ?? jobs[0];
	const percent = job?.fraction === undefined ? '' : ` ${Math.floor(job.fraction * 100)}%`;
	const more = jobs.length > 1 ? `, +${jobs.length - 1} more` : '';
	return job ? [`${job.kind} ${job.subject} ${job.state}${percent}${more}`] : [];
}

function keptWorkResult({command, sources, destination, bytes, total, path, expiresAt}: KeptWork): KeptWorkResult {
	const expires = new Date(expiresAt).toISOString();
	return {command, src: sources, dst: destination, kept_bytes: bytes, bytes: total, path, expires};
}

function keptWorkParts(kept: KeptWork[]): string[] {
	const subject = kept.length === 1 ? kept[0]!.command : plural(kept.length, 'conversion');
	const bytes = kept.reduce((sum, work) => sum + work.bytes, 0);
	return kept.length > 0 ? [`${subject} interrupted, ${formatSize(bytes)} kept`] : [];
}

function progressResult(progress: RunProgress): ProgressResult {
	const dateOf = (time: number | undefined) => time === undefined ? undefined : new Date(time).toISOString();
	return {
		step: progress.step,
		planned_steps: progress.plannedSteps,
		steps_per_second: progress.stepsPerSecond,
		seconds_left: progress.secondsLeft,
		steps_at_risk: progress.stepsAtRisk,
		seconds_at_risk: progress.secondsAtRisk,
		last_sign_of_life: dateOf(progress.lastSignOfLifeAt),
		next_save: dateOf(progress.nextSaveAt),
		save_seconds: progress.saveSeconds,
	};
}

function line(summary: Summary): string {
	const {state, newest, resume, alerts, hasTracker, savesThatFit = 0} = summary;
	const age = resume && formatAge(Date.now() - resume.save.changedAt);
	const parts = [resume ? `${glyphs.ok} ${resume.save.name} ${age}` : (newest ? 'none verified' : 'no checkpoints')];
	if (newest && newest !== resume && !(isFinalModel(newest.save) && newest.status === 'ok')) {
		const condition = newest.partialCopy === undefined ? newest.status : 'half copied';
		parts.push(`${glyphs[newest.status]} ${newest.save.name} ${condition}`);
	}

	// What is wrong with the status of the newest save has been said already.
	const unsaid = alerts.filter(({kind, row}) => !row || row !== newest || kind === 'anomaly');
	const warningsOf = (some: Alert[]): Set<string> => new Set(some.flatMap(alert => {
		const words = shortFormOf(alert, hasTracker);
		const lastGood = alert.lastGood ? `, last good ${nameWithPlace(alert.lastGood.save)}` : '';
		return words === undefined ? [] : `${glyphs.stalled} ${words}${lastGood}`;
	}));
	// A status bar cuts off the end, and a save that verifies must not hide that the training has gone wrong.
	const isAlarm = (alert: Alert): boolean => isTrouble(alert) || alert.kind === 'silent';
	parts.unshift(...warningsOf(unsaid.filter(alert => isAlarm(alert))));
	parts.push(...warningsOf(unsaid.filter(alert => !isAlarm(alert))));
	if (state === 'finished') {
		return [...parts, 'finished'].join(' · ');
	}

	const room = savesThatFit > 0 && savesThatFit < 100 ? [`room for ${plural(savesThatFit, 'save')}`] : [];
	return [...parts, ...progressParts(summary), ...room].join(' · ');
}

/** Without a log that grows, the name of the newest save has said all that is known. */
function progressParts({state, log, progress}: Summary): string[] {
	const {step, plannedSteps, stepsPerSecond, secondsLeft, stepsAtRisk, nextSaveAt = 0} = progress;
	const secondsToSave = (nextSaveAt - Date.now()) / 1000;
	const parts = [
		step !== undefined && `step ${step}${plannedSteps === undefined ? '' : `/${plannedSteps}`}`,
		state === 'training' && stepsPerSecond && formatSpeed(stepsPerSecond),
		secondsLeft && `${formatDuration(secondsLeft)} left`,
		stepsAtRisk && `${plural(stepsAtRisk, 'step')} at risk`,
		secondsToSave > 0 && `next save in ${formatDuration(secondsToSave)}`,
	];
	return log.pulse ? parts.filter(part => typeof part === 'string') : [];
}

function shortFormOf({kind, row, step}: Alert, hasTracker: boolean): string | undefined {
	const badPick = hasTracker ? 'tracker names a bad save' : 'a restart would pick a bad save';
	const forms: Partial<Record<Alert['kind'], string>> = {
		disk: 'next save will not fit',
		overdue: 'save overdue',
		silent: 'log silent',
		spike: `spike at step ${step}`,
		diverged: `diverged at step ${step}`,
		anomaly: `${row?.save.name} is odd`,
		resume: row?.isAbandoned ? 'an earlier attempt has higher steps' : badPick,
	};
	return forms[kind];
}
