// A job that may outlive its pane keeps a record of itself in the state directory, by which a later pane follows it.
import process from 'node:process';
import {setTimeout} from 'node:timers/promises';
import * as v from 'valibot';
import {discard, readRecord, recordsIn, stateDirectory, uniqueName, writeRecord} from '../../runs/ledger/directory.js';
import {ownerSchema, presenceOf, renewalSeconds, thisProcess} from '../../runs/ledger/presence.js';
import {realPathAsync, statAsync} from '../../storage/async-files.js';
import {join} from '../../storage/location.js';
import {type Job, type JobRequest, hasEnded} from './job.js';

/** What a process needs to keep the record of a job. `directory` is the one that the pane watched. */
export type Ticket = {file: string; directory: string; request: JobRequest};

const recordSchema = v.object({
	...ownerSchema.entries,
	user: v.optional(v.number()),
	/** A real path. */
	directory: v.string(),
	/** The pane that started it is still there. */
	hasPane: v.boolean(),
	job: v.looseObject({
		kind: v.string(),
		subject: v.string(),
		state: v.string(),
		argv: v.array(v.string()),
		reads: v.array(v.string()),
		results: v.array(v.unknown()),
		warnings: v.array(v.string()),
	}),
});

type RecordedJob = Omit<Job, 'id'>;

/** `pid` is set while its process runs on this host. */
export type JobRecord = {directory: string; hasPane: boolean; job: RecordedJob; pid?: number; writtenAt: number};

export const recordMilliseconds = 1000;

const jobsDirectory = (): string => join(stateDirectory(), 'jobs');

/** A file, and not a signal, since the job may run on another host, and a process id may have been used again. */
const cancelFileOf = (file: string): string => `${file}.cancel`;

/** The names sort in the order in which the jobs were started. */
export function newTicket(directory: string, {kind, subject, argv, reads, isAutomatic}: JobRequest): Ticket {
	const file = join(jobsDirectory(), `${Date.now()}-${String(process.hrtime.bigint())}-${uniqueName()}.json`);
	return {file, directory, request: {kind, subject, argv, reads, isAutomatic}};
}

export async function jobRecordFiles(): Promise<string[]> {
	const files = await recordsIn(jobsDirectory());
	return files.filter(file => file.endsWith('.json'));
}

/** Only this user's, since a pane can run a job's command again. One whose process has died reads as failed. */
export async function readJobRecord(file: string): Promise<JobRecord | undefined> {
	const stats = await statAsync(file).catch(() => undefined);
	const first = await readRecord(file, recordSchema);
	const isPresent = first !== undefined && presenceOf(first, stats?.modifiedAt ?? 0) === 'present';
	// It may have written its result just before it ended.
	const record = isPresent ? first : await readRecord(file, recordSchema);
	if (!stats || !record || record.user !== process.getuid?.()) {
		return undefined;
	}

	const job = record.job as RecordedJob;
	const killed = {state: 'failed' as const, error: 'It was killed, or its host went down.', errorCode: 'job-crashed'};
	return {
		directory: record.directory,
		hasPane: record.hasPane && isPresent,
		job: isPresent || hasEnded(job) ? job : {...job, ...killed},
		pid: isPresent && record.host === thisProcess().host ? record.pid : undefined,
		writtenAt: stats.modifiedAt,
	};
}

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
