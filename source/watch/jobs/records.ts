// A job that may outlive its pane keeps a record of itself in the state directory, by which a later pane follows it.
import process from 'node:process';
import {setTimeout} from 'node:timers/promises';
import {discard, uniqueName, writeRecord} from '../../runs/ledger/directory.js';
import {type StoredJob, jobsDirectory, readStoredJob} from '../../runs/ledger/job-records.js';
import {renewalSeconds, thisProcess} from '../../runs/ledger/presence.js';
import {realPathAsync, statAsync} from '../../storage/async-files.js';
import {join} from '../../storage/location.js';
import type {Job, JobRequest} from './job.js';

/** What a process needs to keep the record of a job. `directory` is the one that the pane watched. */
export type Ticket = {file: string; directory: string; request: JobRequest};

type RecordedJob = Omit<Job, 'id'>;

export type JobRecord = Omit<StoredJob, 'job'> & {job: RecordedJob};

export const recordMilliseconds = 1000;

/** A file, and not a signal, since the job may run on another host, and a process id may have been used again. */
const cancelFileOf = (file: string): string => `${file}.cancel`;

/** The names sort in the order in which the jobs were started. */
export function newTicket(directory: string, {kind, subject, argv, reads, isAutomatic, duty}: JobRequest): Ticket {
	const file = join(jobsDirectory(), `${Date.now()}-${String(process.hrtime.bigint())}-${uniqueName()}.json`);
	return {file, directory, request: {kind, subject, argv, reads, isAutomatic, duty}};
}

/** The record was written by this very program, so the type holds. */
export const readJobRecord = async (file: string) => await readStoredJob(file) as JobRecord | undefined;

export const askToCancel = async (file: string): Promise<void> => writeRecord(cancelFileOf(file), {});

export async function discardJobRecord(file: string): Promise<void> {
	await Promise.all([discard(file), discard(cancelFileOf(file))]);
}

type Recording = {
	job: () => RecordedJob;
	hasPane: () => boolean;
	onCancel: () => void;
	/** Resolves once `job` gives the final state. */
	ended: Promise<unknown>;
};

/** Keeps a job's record up to date, until it has ended. The work goes ahead even if the record cannot be written. */
export async function keepRecord({file, directory}: Ticket, {job, hasPane, onCancel, ended}: Recording): Promise<void> {
	const owner = {...thisProcess(), user: process.getuid?.()};
	const real = await realPathAsync(directory).catch(() => directory);
	const over = new AbortController();
	void ended.then(() => {
		over.abort();
	});

	let written = {text: '', at: 0};
	for (let isLast = false; !isLast;) {
		isLast = over.signal.aborted;
		const record = {...owner, directory: real, hasPane: hasPane(), job: job()};
		const text = JSON.stringify(record);
		/* eslint-disable no-await-in-loop -- This is a poll. */
		if (text !== written.text || Date.now() - written.at > renewalSeconds * 1000) {
			written = {text, at: Date.now()};
			await writeRecord(file, record, {isPrecious: isLast}).catch(() => undefined);
		}

		if (await statAsync(cancelFileOf(file)).catch(() => undefined)) {
			onCancel();
		}

		await setTimeout(recordMilliseconds, undefined, {signal: over.signal}).catch(() => undefined);
		/* eslint-enable no-await-in-loop */
	}
}
