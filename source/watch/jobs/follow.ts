// A job that an earlier pane left running, as a child of the queue.
import {setTimeout} from 'node:timers/promises';
import type {Outcome} from './child.js';
import {type JobRequest, hasEnded} from './job.js';
import {type JobRecord, askToCancel, readJobRecord, recordMilliseconds} from './records.js';

const lost = {results: [], warnings: [], error: 'Its record cannot be reached, so its result is not known.'};

export function followedJob(file: string, first: JobRecord): JobRequest {
	const {kind, subject, argv, reads, isAutomatic} = first.job;
	const left = new AbortController();
	let record: JobRecord | undefined = first;

	const start: JobRequest['start'] = update => {
		const follow = async (): Promise<Outcome> => {
			// The queue takes no update before it has this child.
			await Promise.resolve();
			/* eslint-disable no-await-in-loop -- This is a poll. */
			while (record && !hasEnded(record.job) && !left.signal.aborted) {
				const {state, reason, phase, throughput} = record.job;
				update({state, reason, phase, throughput});
				await setTimeout(recordMilliseconds, undefined, {signal: left.signal}).catch(() => undefined);
				record = await readJobRecord(file);
			}
			/* eslint-enable no-await-in-loop */

			if (!record || !hasEnded(record.job)) {
				return lost;
			}

			const {state, results, warnings, error, errorCode} = record.job;
			return {results, warnings, errorCode, error: state === 'cancelled' ? 'It was cancelled.' : error};
		};

		return {
			outcome: follow(),
			cancel() {
				askToCancel(file).catch(() => {
					left.abort();
				});
			},
			leave() {
				left.abort();
				return record?.pid;
			},
		};
	};

	return {kind, subject, argv, reads, isAutomatic, isFollowed: true, start};
}
