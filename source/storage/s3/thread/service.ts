// Everything that other threads can ask of the bucket thread.
import pMap from 'p-map';
import {FileError, codeOf} from '../../../core/errors.js';
import {changedError} from '../../errors.js';
import type {BucketObject, FilledPart, PendingUpload} from '../messages.js';
import {lastSeen, listChildren, nextRanks, expireListings, stat} from './listings.js';
import {abortUploads} from './multipart.js';
import {concurrency, deleteObject, getRange, listAll, listPage, putObject} from './objects.js';
import {type Beginning, BucketTransaction, recover} from './transaction.js';
import type {Uploads} from './uploads.js';

/** By their staging directories. */
const transactions = new Map<string, BucketTransaction>();

/** A watcher reads the same trackers at every scan, so small objects are kept by their URL and ETag. */
const smallObjects = new Map<string, Uint8Array>();
const mostSmallObjects = 64;
const smallObjectBytes = 64 * 1024;

function uploadsWith(staged: string): Uploads | undefined {
	return [...transactions.values()].find(({uploads}) => uploads.files.has(staged))?.uploads;
}

function requireUploads(staged: string): Uploads {
	const uploads = uploadsWith(staged);
	if (!uploads) {
		throw new FileError('ECANCELED', `Writing ${staged} was cancelled.`);
	}

	return uploads;
}

async function readRange(object: BucketObject, offset: number, into: Uint8Array): Promise<void> {
	try {
		await getRange(object, offset, into);
	} catch (error) {
		expireListings(codeOf(error) === 'ECHANGED' ? [object.url] : []);
		throw error;
	}
}

async function readListedObject(url: string): Promise<Uint8Array> {
	const object = await stat(url);
	if (object === undefined || object === 'directory') {
		const code = object ? 'EISDIR' : 'ENOENT';
		const reason = object ? 'it is a directory' : 'it does not exist';
		throw new FileError(code, `Cannot read ${url}: ${reason} (${code}).`, {path: url});
	}

	const key = `${url} ${object.etag}`;
	const content = smallObjects.get(key) ?? new Uint8Array(object.size);
	if (!smallObjects.has(key) && object.size > 0) {
		await readRange(object, 0, content);
	}

	if (object.size <= smallObjectBytes) {
		smallObjects.set(key, content);
	}

	if (smallObjects.size > mostSmallObjects) {
		smallObjects.delete(smallObjects.keys().next().value!);
	}

	return content;
}

/** Whatever the outcome of a change, the cached listings no longer hold. */
async function changing(url: string, change: Promise<unknown>): Promise<void> {
	try {
		await change;
	} finally {
		expireListings([url]);
	}
}

async function removeTree(url: string): Promise<void> {
	const {objects} = await listAll(url, true);
	const urls = objects.length > 0 ? objects.map(object => object.url) : [url];
	await pMap(urls, deleteObject, {concurrency});
}

async function removeEmptyDirectory(url: string): Promise<void> {
	const {objects} = await listPage(url, true);
	// Consoles mark a folder with an empty object whose key ends in a slash.
	if (objects.some(object => object.url !== `${url}/`)) {
		throw new FileError('ENOTEMPTY', `Cannot remove ${url}: it is not empty (ENOTEMPTY).`, {path: url});
	}

	await pMap(objects, async marker => deleteObject(marker.url));
}

async function discard(staging: string): Promise<void> {
	const transaction = transactions.get(staging);
	transactions.delete(staging);
	await transaction?.discard();
}

export const service = {
	async stat(url: string): Promise<BucketObject | 'directory' | undefined> {
		const staged = uploadsWith(url)?.files.get(url);
		return staged ? {url, size: staged.received, etag: '', modifiedAt: 0} : stat(url);
	},
	list: listChildren,
	lastSeen,
	nextRanks,
	refresh: expireListings,
	readRange,
	async readObject(url: string): Promise<Uint8Array> {
		// The listing may be some seconds old. After a change, it has been refreshed.
		return readListedObject(url).catch(async (error: unknown) => {
			if (codeOf(error) !== 'ECHANGED') {
				throw error;
			}

			return readListedObject(url);
		});
	},
	async writeObject(url: string, content: Uint8Array, mustBeNew: boolean): Promise<void> {
		await changing(url, putObject(url, content, mustBeNew ? {'if-none-match': '*'} : {}));
	},
	removeObject: async (url: string) => changing(url, deleteObject(url)),
	removeTree: async (url: string) => changing(url, removeTree(url)),
	removeEmptyDirectory: async (url: string) => changing(url, removeEmptyDirectory(url)),

	recover,
	async begin(staging: string, beginning: Beginning): Promise<void> {
		const transaction = new BucketTransaction(beginning);
		transactions.set(staging, transaction);
		try {
			await transaction.begin();
		} catch (error) {
			await discard(staging).catch(() => undefined);
			throw error;
		}
	},
	describeUpload(staged: string): {size: number; partSize: number} | undefined {
		const file = uploadsWith(staged)?.files.get(staged);
		return file && {size: file.size, partSize: file.partSize};
	},
	takePartBuffer: async (staged: string) => requireUploads(staged).takeBuffer(),
	sendPart(staged: string, part: FilledPart): void {
		requireUploads(staged).sendPart(staged, part);
	},
	settleUpload: async (staged: string) => uploadsWith(staged)?.settle(staged),
	async copyInto(from: string, staged: string): Promise<void> {
		const source = await lastSeen(from);
		if (!source) {
			throw changedError(from);
		}

		await requireUploads(staged).copy(source, staged);
	},
	handOver: async (staging: string) => transactions.get(staging)!.handOver(),
	async commit(staging: string, targets: string[], adopted: PendingUpload[]): Promise<void> {
		await transactions.get(staging)!.commit(targets, adopted);
	},
	tally: (staging: string) => transactions.get(staging)!.uploads.tally(),
	async keep(staging: string): Promise<void> {
		const transaction = transactions.get(staging);
		transactions.delete(staging);
		await transaction?.keep();
	},
	discard,
	abortUploads,
};

export type Service = typeof service;
