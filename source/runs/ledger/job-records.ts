// Reads the records that jobs keep of themselves, if they may outlive their pane.
import process from 'node:process';
import * as v from 'valibot';
import {realPathAsync, statAsync} from '../../storage/async-files.js';
import {isWithin, join} from '../../storage/location.js';
import {readRecord, recordsIn, stateDirectory} from './directory.js';
import {ownerSchema, presenceOf, thisProcess} from './presence.js';

const recordSchema = v.object({
	...ownerSchema.entries,
	user: v.optional(v.number()),
	/** The one that the pane watched, as a real path. */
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
		phase: v.optional(v.string()),
		throughput: v.optional(v.looseObject({fraction: v.number(), secondsLeft: v.optional(v.number())})),
	}),
});

/** `pid` is set while its process runs on this host. */
export type StoredJob = Pick<v.InferOutput<typeof recordSchema>, 'directory' | 'hasPane' | 'job'> & {
	pid?: number;
	writtenAt: number;
};

export const hasEnded = ({state}: {state: string}): boolean =>
	state === 'done' || state === 'failed' || state === 'cancelled';

export const jobsDirectory = (): string => join(stateDirectory(), 'jobs');

/** In the order in which the jobs were started. */
export async function jobRecordFiles(): Promise<string[]> {
	const files = await recordsIn(jobsDirectory());
	return files.filter(file => file.endsWith('.json')).toSorted();
}

/** Only this user's, since a pane can run a job's command again. One whose process has died reads as failed. */
export async function readStoredJob(file: string): Promise<StoredJob | undefined> {
	const stats = await statAsync(file).catch(() => undefined);
	const first = await readRecord(file, recordSchema);
	const isPresent = first !== undefined && presenceOf(first, stats?.modifiedAt ?? 0) === 'present';
	// It may have written its result just before it ended.
	const record = isPresent ? first : await readRecord(file, recordSchema);
	if (!stats || !record || record.user !== process.getuid?.()) {
		return undefined;
	}

	const {job} = record;
	const killed = {state: 'failed', error: 'It was killed, or its host went down.', errorCode: 'job-crashed'};
	return {
		directory: record.directory,
		hasPane: record.hasPane && isPresent,
		job: isPresent || hasEnded(job) ? job : {...job, ...killed},
		pid: isPresent && record.host === thisProcess().host ? record.pid : undefined,
		writtenAt: stats.modifiedAt,
	};
}

/** Whether a job belongs to the run or the sweep in `directory`. */
export async function isJobOf(
	record: {directory: string; job: {reads: readonly string[]}},
	directory: string,
): Promise<boolean> {
	const real = await realPathAsync(directory);
	return isWithin(record.directory, real)
		|| record.job.reads.some(read => isWithin(read, real) || isWithin(read, directory));
}

/** The jobs on `directory` that go on without the pane that started them. */
export async function jobsLeftRunning(directory: string): Promise<Array<StoredJob['job']>> {
	const files = await jobRecordFiles();
	const found = await Promise.all(files.map(async file => {
		const record = await readStoredJob(file);
		const isLeft = record !== undefined && !record.hasPane && !hasEnded(record.job);
		return isLeft && await isJobOf(record, directory) ? [record.job] : [];
	}));
	return found.flat();
}
