import {formatCommandLine} from '../jobs/command-line.js';
import type {Job} from '../jobs/queue.js';
import {rowJson} from '../runs/rows.js';
import type {Save} from '../runs/save.js';
import type {Watcher} from './watcher.js';
import {isDescribed} from './scanner.js';

/** Turns what a watcher finds into events: one for each change, and none while nothing changes. */
export function logEvents(watcher: Watcher, print: (event: Record<string, unknown>) => void): void {
	const emit = (event: string, values: Record<string, unknown>): void => {
		print({event, time: new Date().toISOString(), ...values});
	};

	const told = new WeakMap<Save | Job, string>();
	const isNews = (subject: Save | Job, state: string): boolean => told.get(subject) !== state && Boolean(told.set(subject, state));
	let watching: string | undefined;

	watcher.on('change', ({root, problem, rows}) => {
		if (watching !== `${root} ${problem}`) {
			watching = `${root} ${problem}`;
			emit('watching', {dir: root, problem: problem ?? null});
		}

		for (const row of rows) {
			if ((row.save.isFresh || isDescribed(row.save) || row.save.metadata !== undefined) && isNews(row.save, `${row.status} ${row.anomaly}`)) {
				emit('checkpoint', rowJson(row));
			}
		}
	}).on('removed', ({name, path}) => {
		emit('removed', {name, path});
	}).on('alert', ({kind, message, row}) => {
		emit('alert', {
			kind, message, name: row?.save.name ?? null, path: row?.save.path ?? null,
		});
	}).on('job', job => {
		// The checkpoint's own events tell of a verification, unless it is held up.
		const isRoutine = job.kind === 'verify' && job.state !== 'waiting' && job.state !== 'paused';
		if (isNews(job, job.state) && !isRoutine) {
			emit('job', {
				id: job.id, kind: job.kind, name: job.subject, state: job.state, command: formatCommandLine(job.argv), message: job.reason ?? job.error ?? null, result: job.results[0] ?? null,
			});
		}
	});
}
