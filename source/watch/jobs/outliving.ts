// The processes that outlive a pane: a job that reports on itself, and the runner of those that were still queued.
import process from 'node:process';
import {json} from 'node:stream/consumers';
import {setTimeout} from 'node:timers/promises';
import {isAlive} from '../../storage/host/processes.js';
import type {Handover} from './child.js';
import {hasRoomFor} from './headroom.js';
import type {Job} from './job.js';
import type {ChildMessage} from './messages.js';
import {JobQueue} from './queue.js';
import {type Ticket, keepRecord, recordMilliseconds} from './records.js';
import {createThroughputMeter} from './throughput.js';

export type OwnRecord = {
	hear: (message: ChildMessage) => void;
	/** Takes the command's exit status. */
	end: (status: number) => Promise<void>;
};

/** For a job's own process, which hears all that it tells its pane. */
export function recordOwnJob(ticket: Ticket, onCancel: () => void): OwnRecord {
	const measure = createThroughputMeter();
	let job: Omit<Job, 'id'> = {...ticket.request, state: 'running', results: [], warnings: []};
	let onEnd: (value?: never) => void;
	const ended = new Promise(resolve => {
		onEnd = resolve;
	});
	const recording = keepRecord(ticket, {job: () => job, hasPane: () => process.connected, onCancel, ended});

	return {
		hear(message) {
			job = {
				...job,
				...message.type === 'progress' && {phase: message.phase, throughput: measure(message)},
				...message.type === 'result' && {results: [...job.results, message.value]},
				...message.type === 'warning' && {warnings: [...job.warnings, message.message]},
				...message.type === 'error' && {error: message.message, errorCode: message.code},
			};
		},
		async end(status) {
			const error = job.error ?? (status === 0 ? undefined : `The job ended with status ${status}.`);
			job = {...job, error, state: error === undefined ? 'done' : 'failed'};
			onEnd();
			await recording;
		},
	};
}

/** Runs the jobs that were queued when their pane ended, in turn. It reads them from stdin. */
export async function runHandedOver(): Promise<void> {
	const {tickets, after} = await json(process.stdin) as Handover;
	const latest = new Map<number, Job>();
	const queue = new JobQueue({
		hasRoomFor,
		onChange(job) {
			latest.set(job.id, job);
		},
	});
	const advance = (): void => {
		queue.advance(after.some(pid => isAlive(pid)) ? {headroom: 'an earlier job is running'} : {});
	};

	advance();
	const recordings = tickets.map(async ticket => {
		const {id, ended} = queue.add(ticket.request);
		return keepRecord(ticket, {
			job: () => latest.get(id)!,
			hasPane: () => false,
			onCancel() {
				queue.cancel(id);
			},
			ended,
		});
	});

	while (queue.active.length > 0) {
		// eslint-disable-next-line no-await-in-loop -- This is a poll.
		await setTimeout(recordMilliseconds);
		advance();
	}

	await Promise.all(recordings);
}
