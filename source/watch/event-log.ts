import {formatCommandLine} from '../api/define/command-line.js';
import {type SaveResult, saveResult} from '../api/list.js';
import type {Alert} from '../runs/alerts.js';
import type {Row} from '../runs/rows.js';
import {type Job, hasEnded} from './jobs/job.js';
import type {RunSnapshot} from './snapshot.js';
import type {Watcher} from './watcher.js';

type JobChange = Pick<Job, 'id' | 'kind' | 'state'> & {
	name: string;
	/** The command line that the job runs. */
	command: string;
	message: string | null;
	/** What that command prints with `--json`. */
	result: unknown;
	/** For a hook: the end of what it has printed, and the file with all of it. */
	output: string | null;
	log: string | null;
};

type RaisedAlert = Pick<Alert, 'kind' | 'message'> & {
	/** The save that it is about. */
	name: string | null;
	path: string | null;
	run: string | null;
	/** The path of the last good save before the trouble. */
	last_good: string | null;
};

type Change
	= | {event: 'watching'; dir: string; problem: string | null}
		| {event: 'checkpoint'} & SaveResult
		| {event: 'removed'; name: string; path: string}
		| {event: 'alert'} & RaisedAlert
		| {event: 'job'} & JobChange;

export type WatchEvent = Change & {time: string};

/** Turns what a watcher finds into the events of `watch --json`: one for each change. */
export function logEvents(watcher: Watcher, print: (event: WatchEvent) => void): void {
	const emit = <Name extends Change['event']>(event: Name, values: Omit<Change & {event: Name}, 'event'>): void => {
		print({event, time: new Date().toISOString(), ...values} as unknown as WatchEvent);
	};

	const lastRuns = new Map<string, RunSnapshot>();
	const reportedRows = new Map<string, string>();
	const reportedJobs = new Map<number, Job['state']>();

	const reportRow = (row: Row): void => {
		const isKnown = row.status !== 'unchecked' || row.save.metadata !== undefined;
		const state = `${row.status} ${row.anomaly}`;
		if (isKnown && reportedRows.get(row.save.path) !== state) {
			reportedRows.set(row.save.path, state);
			emit('checkpoint', saveResult(row));
		}
	};

	watcher.on('change', ({runs}) => {
		for (const run of runs) {
			const last = lastRuns.get(run.path);
			lastRuns.set(run.path, run);
			if (run.root !== last?.root || run.problem !== last.problem) {
				emit('watching', {dir: run.root, problem: run.problem ?? null});
			}

			for (const row of run.rows === last?.rows ? [] : run.rows.toReversed()) {
				reportRow(row);
			}
		}
	});

	watcher.on('removed', ({name, path}) => {
		reportedRows.delete(path);
		emit('removed', {name, path});
	});

	watcher.on('alert', ({kind, message, row, run, lastGood}) => {
		const {name = null, path = null} = row?.save ?? {};
		emit('alert', {kind, message, name, path, run: run ?? null, last_good: lastGood?.save.path ?? null});
	});

	watcher.on('job', job => {
		// The checkpoint's own events already report a verification, unless it is held up.
		const isRoutine = job.kind === 'verify' && job.state !== 'waiting' && job.state !== 'paused';
		if (reportedJobs.get(job.id) !== job.state && !isRoutine) {
			emit('job', jobJson(job));
		}

		if (hasEnded(job)) {
			reportedJobs.delete(job.id);
		} else {
			reportedJobs.set(job.id, job.state);
		}
	});
}

function jobJson(job: Job): JobChange {
	const {id, kind, subject, state, argv, shellCommand, reason, error, results, output, logFile} = job;
	return {
		id,
		kind,
		name: subject,
		state,
		command: shellCommand ?? formatCommandLine(argv),
		message: reason ?? error ?? null,
		result: results[0] ?? null,
		output: output ?? null,
		log: logFile ?? null,
	};
}
