// Kept work may lie on a disk for a week, and most outputs have no checksums of their own.
import {FileError} from '../core/errors.js';
import type {Control} from './control.js';
import {runTasks} from './pool.js';
import {newCounters, reporterOf} from './run.js';
import type {Step, WrittenRange} from './steps.js';

/** Whether every range can be read, and holds the bytes that were written to it. */
export async function readsBackAsWritten(ranges: WrittenRange[], control: Control): Promise<boolean> {
	const counters = newCounters();
	const total = ranges.reduce((sum, {length}) => sum + length, 0);
	const timer = setInterval(reporterOf(counters, control, {phase: 'check kept work', total}), 100);
	const inOrder = ranges.toSorted((a, b) => a.path === b.path ? a.at - b.at : (a.path < b.path ? -1 : 1));
	const tasks = inOrder.map(range => [{kind: 'read-back', range} satisfies Step].values());
	let hasProblems = false;
	try {
		await runTasks(tasks.values(), {
			signal: control.signal ?? new AbortController().signal,
			setup: {counters, maxRate: control.maxRate, openFiles: 2, workers: control.jobs},
			onBatch: () => findings => {
				hasProblems ||= findings.length > 0;
			},
		});
		return !hasProblems;
	} catch (error) {
		if (error instanceof FileError) {
			return false;
		}

		throw error;
	} finally {
		clearInterval(timer);
	}
}
