// Output that goes to a bucket: what may be there already, in which order objects appear, and jobs that run in parts.
import {once} from 'node:events';
import pMap from 'p-map';
import {UserError} from '../core/errors.js';
import type {StoredFile} from '../core/file-table.js';
import {mention} from '../core/mentions.js';
import {listSome} from '../core/text.js';
import type {Control} from '../engine/control.js';
import {type Output, copiedOutput, outputBytes, writingPlan} from '../engine/plan.js';
import {writePlan} from '../engine/run.js';
import type {DestinationShape} from '../models/conversions/conversion.js';
import {capabilitiesOf, isSameBackEnd} from '../storage/back-ends.js';
import {exists, isDirectory, listDirectory, refresh, requireUnchanged} from '../storage/files.js';
import {join} from '../storage/location.js';
import type {PendingUpload} from '../storage/s3/messages.js';
import {
	type BucketDestination, type SizedPlacement, beginInBucket, beginUploads, copyOnServer, recoverBucket,
} from '../storage/s3/transaction.js';
import {type Placement, type Transaction, outputDirectory} from '../storage/transaction.js';
import {tryCleanUp, withTransaction} from './clean-up.js';
import {filePlacements, requireWritableNames} from './placement.js';

export type BucketTarget = {
	destination: string;
	shape: DestinationShape;
	signal?: AbortSignal;
	/** Begins the transaction in its own way. */
	begin?: (destination: BucketDestination, files: SizedPlacement[]) => Promise<Transaction>;
	/** The uploads of an interrupted writer are to be used again, so they are not cleared up. */
	sparesUploads?: boolean;
};

type SizedFile = {name: string; size: number};

/** Writes the outputs into `directory`, as it would on a disk, but each file from its start to its end. */
export type Write = (directory: string) => Promise<unknown>;

// A bucket cannot make several objects appear at once. So one file that every reader needs appears after all the
// others: the first that matches here, outside the optimizer's directories.
const markers = [
	/(?:^|\/)(?:manifest\.json|sharding_meta\.json|\.metadata)$/,
	/(?:^|\/)(?:model\.safetensors|pytorch_model\.bin)\.index\.json$/,
	/mp_rank_00_model_states\.pt$|model_world_size_\d+_rank_0\.pt$/,
	/model\.(?:safetensors|bin)$/,
	/rank_?0+\D/,
	/\.(?:safetensors|bin|pt|pth|ckpt)$/,
];

// The network sets the pace, and each further worker would only take memory.
const mostWorkers = 2;
const copiesAtOnce = 8;

export const limitWorkersFor = (destination: string, control: Control): Control =>
	capabilitiesOf(destination).isRemote ? {...control, jobs: Math.min(control.jobs, mostWorkers)} : control;

/** Clears up after a writer that was killed, and returns what to tell users. */
export const recoverUploads = ({destination, shape, sparesUploads}: BucketTarget): string[] =>
	sparesUploads ? [] : recoverBucket({url: destination, isFile: shape === 'file'});

export function refuseOverwrite(destination: string): never {
	const message = `${mention('overwrite')} does not work in a bucket, where a replaced object cannot be put back. `
		+ `Remove ${destination} yourself, or choose another destination.`;
	throw new UserError('needs-local-disk', message, {path: destination});
}

/** `ours` are objects that an earlier try at the same commit may have made, which are no obstacle. */
export function assertDestinationEmpty(target: BucketTarget, names: string[], ours = new Set<string>()): void {
	const {destination, shape} = target;
	requireWritableNames(names);
	refresh(destination);
	const filesIn = (url: string): string[] =>
		isDirectory(url) ? listDirectory(url).flatMap(name => filesIn(join(url, name))) : [url];
	const inTheWay = (): string[] => {
		if (shape === 'file' || !isDirectory(destination)) {
			return exists(destination) ? [destination] : [];
		}

		const present = shape === 'files' ? names : listDirectory(destination);
		const urls = present.map(name => join(destination, name)).filter(url => exists(url));
		return ours.size > 0 ? urls.flatMap(url => filesIn(url)) : urls;
	};

	const taken = inTheWay().filter(url => !ours.has(url));
	if (taken.length > 0) {
		const subject = shape === 'files' ? listSome(taken, 1) : destination;
		const message = `${subject} already exists, and nothing in a bucket is replaced. Choose another destination.`;
		throw new UserError('destination-exists', message, {path: destination});
	}
}

function markerLast(placements: Placement[]): Placement[] {
	const candidates = placements.filter(({staged}) => !/(?:^|\/)optim/.test(staged));
	const marker = markers.map(pattern => candidates.find(({staged}) => pattern.test(staged))).find(Boolean);
	return marker ? [...placements.filter(placement => placement !== marker), marker] : placements;
}

function sizesOf(outputs: Output[]): SizedFile[] {
	return outputs.map(output => ({name: output.name, size: outputBytes(output)}));
}

function sizedPlacements({destination, shape}: BucketTarget, files: SizedFile[]): SizedPlacement[] {
	const placements = filePlacements(destination, {shape, names: files.map(({name}) => name)});
	return placements.map((placement, index) => ({...placement, size: files[index]!.size}));
}

/** A stalled upload cannot be aborted, so stop awaiting it. Discarding the uploads then ends it. */
async function unlessAborted(writing: Promise<unknown>, signal: AbortSignal | undefined): Promise<void> {
	await Promise.race(signal && !signal.aborted ? [writing, once(signal, 'abort')] : [writing]);
	signal?.throwIfAborted();
}

/** Locks the destination, has `write` fill the files, and makes them appear. Returns what to tell users. */
async function transact(
	target: BucketTarget,
	files: SizedFile[],
	write: Write,
	adopted: PendingUpload[] = [],
): Promise<string[]> {
	const {destination, shape} = target;
	const own = sizedPlacements(target, files);
	const names = files.map(({name}) => name);
	const adoptedTargets = new Set(adopted.map(upload => upload.target));
	const others = [...adoptedTargets].map(url => ({staged: url.slice(destination.length), target: url}));
	const place = {url: destination, isFile: shape === 'file'};
	const transaction = await (target.begin?.(place, own) ?? beginInBucket(place, own, {adopted}));
	return withTransaction(transaction, async () => {
		// Another writer may have finished just before we got the lock, and anyone may write there during the job.
		assertDestinationEmpty(target, names, adoptedTargets);
		await unlessAborted(write(join(transaction.path, outputDirectory)), target.signal);
		assertDestinationEmpty(target, names, adoptedTargets);
		// In a job of several parts, the transaction's own files are the manifests, which are the markers.
		await transaction.commit([...markerLast(others), ...markerLast(own)]);
	});
}

/** `adopted` come from `uploadPending`, and stay valid if this fails. Returns what to tell users. */
export async function commitToBucket(
	target: BucketTarget,
	outputs: Output[],
	write: Write,
	adopted: PendingUpload[] = [],
): Promise<string[]> {
	return [...recoverUploads(target), ...await transact(target, sizesOf(outputs), write, adopted)];
}

/** Uploads the outputs of one part of a job. Nothing shows until `commitToBucket` adopts them. */
export async function uploadPending(target: BucketTarget, outputs: Output[], write: Write): Promise<PendingUpload[]> {
	const uploads = await beginUploads(target.destination, sizedPlacements(target, sizesOf(outputs)));
	try {
		await unlessAborted(write(join(uploads.path, outputDirectory)), target.signal);
		return await uploads.finish();
	} finally {
		tryCleanUp(uploads.discard);
	}
}

export type CopiedFile = {name: string; from: StoredFile} | {name: string; data: Uint8Array};

type CopyRequest = BucketTarget & {files: CopiedFile[]};

/** What is in a bucket already is copied by the server, with no download. Returns what to tell users. */
export async function copyIntoBucket(request: CopyRequest, control: Control): Promise<string[]> {
	const {files, destination} = request;
	const isOnServer = ({path}: StoredFile): boolean => isSameBackEnd(path, destination);
	const remote = files.filter(file => 'from' in file).filter(({from}) => isOnServer(from));
	const uploaded = files.filter(file => !('from' in file && isOnServer(file.from))).map((file): Output =>
		'from' in file
			? copiedOutput(file.name, file.from)
			: {name: file.name, segments: [{kind: 'bytes', data: file.data}]});
	const sizes = [...remote.map(({name, from}) => ({name, size: from.size})), ...sizesOf(uploaded)];
	const total = remote.reduce((sum, {from}) => sum + from.size, 0);

	const write: Write = async directory => {
		let done = 0;
		await pMap(remote, async ({name, from}) => {
			await copyOnServer(from.path, join(directory, name));
			done += from.size;
			control.onProgress?.({phase: 'pin', done, total});
		}, {concurrency: copiesAtOnce, signal: control.signal});
		await writePlan(writingPlan(uploaded, false), limitWorkersFor(destination, control), {phase: 'pin', directory});
		requireUnchanged(remote.map(({from}) => from));
	};

	return [...recoverUploads(request), ...await transact({...request, signal: control.signal}, sizes, write)];
}
