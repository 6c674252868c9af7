// A transaction in a bucket. Each output is a multipart upload to its final key, which shows only once it is completed.
// The staging directory is just a name for those uploads: no object is ever stored below it.
import {randomBytes} from 'node:crypto';
import {exists} from '../files.js';
import {basename, dirname, isUrl, join} from '../location.js';
import {type Placement, type Transaction, stagingPrefix} from '../transaction.js';
import {call, callAsync} from './bridge.js';
import type {PartTally, PendingUpload, PlannedUpload} from './messages.js';

/** A bucket must know of each file, and its size, before it is written. */
export type SizedPlacement = Placement & {size: number};

/** `isFile` if the destination is one object, and not a prefix. */
export type BucketDestination = {url: string; isFile: boolean};

export type StagedUploads = {
	/** The staging directory. */
	path: string;
	/** Waits for every part. The uploads then outlive this process, until they are committed or aborted. */
	finish: () => Promise<PendingUpload[]>;
	/** Aborts the uploads, unless they were finished. */
	discard: () => void;
};

function lockOf({url, isFile}: BucketDestination): string {
	return isFile ? join(dirname(url), `.${basename(url)}.ckptop-lock`) : join(url, '.ckptop-lock');
}

/** Whether a writer is filling this directory of a bucket, or was killed while it did. False for a local path. */
export const isLockedInBucket = (location: string): boolean =>
	isUrl(location) && exists(lockOf({url: location, isFile: false}));

function stage(destination: string, files: SizedPlacement[]): {path: string; planned: PlannedUpload[]} {
	const path = join(destination, stagingPrefix + randomBytes(6).toString('hex'));
	return {path, planned: files.map(file => ({...file, staged: join(path, file.staged)}))};
}

type BeginOptions = {
	/** Uploads that other processes have finished. The commit completes them with the transaction's own. */
	adopted?: PendingUpload[];
	/** Takes over the uploads of an interrupted writer, and sends only the parts that they lack. */
	reusesParts?: boolean;
};

export type BucketStaging = Transaction & {
	tally: () => PartTally;
	/** Ends the transaction in place of `discard`, and leaves its uploads for a later one, on any host. */
	keep: () => void;
};

export async function beginInBucket(
	destination: BucketDestination,
	files: SizedPlacement[],
	{adopted = [], reusesParts}: BeginOptions = {},
): Promise<BucketStaging> {
	const {path, planned} = stage(destination.url, files);
	await callAsync('begin', path, {lock: lockOf(destination), destination: destination.url, planned, reusesParts});
	return {
		path,
		tally: () => call('tally', path),
		keep() {
			call('keep', path);
		},
		commit: async placements => callAsync('commit', path, placements.map(({target}) => target), adopted),
		discard() {
			call('discard', path);
		},
	};
}

/** Begins uploads that a later transaction will adopt. It takes no lock, since nothing shows. */
export async function beginUploads(destination: string, files: SizedPlacement[]): Promise<StagedUploads> {
	const {path, planned} = stage(destination, files);
	await callAsync('begin', path, {destination, planned});
	return {
		path,
		finish: async () => callAsync('handOver', path),
		discard() {
			call('discard', path);
		},
	};
}

/** Frees the parts of uploads that will never be committed, since they are billed. */
export const abortPending = async (uploads: PendingUpload[]): Promise<void> => callAsync('abortUploads', uploads);

/** Has the server copy an object, as it was last seen, into a staged file of the same size. */
export const copyOnServer = async (from: string, staged: string): Promise<void> => callAsync('copyInto', from, staged);

/** Clears up after a writer that was killed, and refuses if one is still at work. Returns what to tell users. */
export const recoverBucket = (destination: BucketDestination): string[] =>
	call('recover', lockOf(destination), destination.url);

export const recoverBucketAsync = async (destination: BucketDestination): Promise<string[]> =>
	callAsync('recover', lockOf(destination), destination.url);
