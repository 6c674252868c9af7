import {type Row, rowJson} from '../runs/rows.js';
import {formatCommandLine} from './jobs/command-line.js';
import {type Job, hasEnded} from './jobs/job.js';
import type {RunSnapshot} from './snapshot.js';
import type {Watcher} from './watcher.js';

/** Turns what a watcher finds into the events of `watch --json`: one for each change. */
export function logEvents(watcher: Watcher, print: (event: Record<string, unknown>) => void): void {
	const emit = (event: string, values: Record<string, unknown>): void => {
		print({event, time: new Date().toISOString(), ...values});
	};

	const lastRuns = new Map<string, RunSnapshot>();
	const reportedRows = new Map<string, string>();
	const reportedJobs = new Map<number, Job['state']>();

	const reportRow = (row: Row): void => {
		const isKnown = row.status !== 'unchecked' || row.save.metadata !== undefined;
		const state = `${row.status} ${row.anomaly}`;
		if (isKnown && reportedRows.get(row.save.path) !== state) {
			reportedRows.set(row.save.path, state);
			emit('checkpoint', rowJson(row));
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

	watcher.on('alert', ({kind, message, row, run}) => {
		emit('alert', {kind, message, name: row?.save.name ?? null, path: row?.save.path ?? null, run: run ?? null});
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

function jobJson({id, kind, subject, state, argv, reason, error, results}: Job): Record<string, unknown> {
	return {
		id,
		kind,
		name: subject,
		state,
		command: formatCommandLine(argv),
		message: reason ?? error ?? null,
		result: results[0] ?? null,
	};
}
