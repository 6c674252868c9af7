// Answers stats and listings from few requests. A directory of up to a page of objects is fetched whole, by one
// recursive listing that then answers for everything below it. A larger one is listed one level at a time.
import {FileError, codeOf} from '../../../core/errors.js';
import {compareNaturally} from '../../../core/text.js';
import {basename, dirname, originOf} from '../../location.js';
import type {DirectoryEntry} from '../../storage.js';
import type {BucketObject} from '../messages.js';
import {type ListingPage, headObject, listAll, listPage} from './objects.js';

type Found = BucketObject | 'directory' | undefined;

type Listing = {
	/** It covers all that is below its directory, not only the children. */
	isRecursive: boolean;
	/** For each directory, its children by name. */
	directories: Map<string, Map<string, BucketObject | 'directory'>>;
	/** The object that has the directory's own name, where there is no such directory. */
	object?: BucketObject;
	size: number;
	fetchedAt: number;
	/** Set by a refresh. */
	isStale?: boolean;
};

type Placed = [directory: string, listing: Listing];

const lifetimeMilliseconds = 10_000;
const mostCachedObjects = 50_000;
const ranksAhead = 16;

/** By their directories, the oldest first. An expired one stays, as a record of what was last seen. */
const listings = new Map<string, Listing>();
const loading = new Map<string, Promise<Listing>>();
let cachedObjects = 0;

/** `url` and the directories above it, the top of the bucket first. */
function lineageOf(url: string): string[] {
	return url === originOf(url) ? [url] : [...lineageOf(url.slice(0, url.lastIndexOf('/'))), url];
}

/** Whether a listing at or above `url` says what is there, or with `forChildren` what is in it. */
function covers([directory, listing]: Placed, url: string, forChildren: boolean): boolean {
	return listing.isRecursive || directory === url || (!forChildren && directory === dirname(url));
}

function newestListing(url: string, forChildren = false): Placed | undefined {
	const cached = lineageOf(url).filter(directory => listings.has(directory))
		.map((directory): Placed => [directory, listings.get(directory)!]);
	const covering = cached.filter(placed => covers(placed, url, forChildren));
	return covering.toSorted(([, a], [, b]) => b.fetchedAt - a.fetchedAt)[0];
}

/** A fresh listing that covers `url`. An expired one is fetched again, since it answers for more. */
async function listingFor(url: string, forChildren: boolean): Promise<Placed> {
	const [directory, cached] = newestListing(url, forChildren) ?? [url];
	if (cached && !cached.isStale && performance.now() - cached.fetchedAt < lifetimeMilliseconds) {
		return [directory, cached];
	}

	const listing = await load(directory);
	// It may have grown too large to be listed whole.
	return covers([directory, listing], url, forChildren) ? [directory, listing] : [url, await load(url)];
}

async function load(directory: string): Promise<Listing> {
	if (!loading.has(directory)) {
		const request = fetchListing(directory).then(listing => {
			// A refresh during the request makes its answer too old to keep.
			if (loading.get(directory) === request) {
				keep(directory, listing);
			}

			return listing;
		}).finally(() => {
			if (loading.get(directory) === request) {
				loading.delete(directory);
			}
		});
		loading.set(directory, request);
	}

	return loading.get(directory)!;
}

async function fetchListing(directory: string): Promise<Listing> {
	const isBucket = directory === originOf(directory);
	let whole: ListingPage | undefined;
	try {
		whole = listings.get(directory)?.isRecursive === false ? undefined : await listPage(directory, true);
	} catch (error) {
		// Some credentials may read an object but list nothing.
		const mayBeObject = codeOf(error) === 'EACCES' && !isBucket;
		const object = mayBeObject ? await headObject(directory).catch(() => undefined) : undefined;
		if (!object) {
			throw error;
		}

		return {...listingOf(directory, {objects: [], prefixes: []}, true), object};
	}

	const listing = whole && whole.next === undefined
		? listingOf(directory, whole, true)
		: listingOf(directory, await listAll(directory, false), false);
	if (isBucket && listing.directories.size === 0) {
		listing.directories.set(directory, new Map());
	}

	return listing.directories.size === 0 ? {...listing, object: await headObject(directory)} : listing;
}

function listingOf(top: string, {objects, prefixes}: ListingPage, isRecursive: boolean): Listing {
	const directories: Listing['directories'] = new Map();
	const add = (url: string, object?: BucketObject): void => {
		const names = url.slice(top.length + 1).split('/');
		let directory = top;
		for (const [depth, name] of names.entries()) {
			const children = directories.get(directory) ?? new Map<string, BucketObject | 'directory'>();
			directories.set(directory, children);
			// An empty last name is a console's marker for a folder. Otherwise no path can lead to such a key.
			if (['', '.', '..'].includes(name)) {
				return;
			}

			// Where an object and a directory have one name, the directory is meant.
			children.set(name, depth < names.length - 1 ? 'directory' : children.get(name) ?? object!);
			directory = `${directory}/${name}`;
		}
	};

	for (const prefix of prefixes) {
		add(prefix);
	}

	for (const object of objects) {
		add(object.url, object);
	}

	const size = 1 + objects.length + prefixes.length;
	return {isRecursive, directories, size, fetchedAt: performance.now()};
}

function keep(directory: string, listing: Listing): void {
	// What it covers is older, and must not be taken for the last that was seen.
	const isOutdated = (other: string): boolean =>
		other === directory || (listing.isRecursive && other.startsWith(`${directory}/`));
	for (const other of listings.keys()) {
		if (isOutdated(other) || cachedObjects + listing.size > mostCachedObjects) {
			cachedObjects -= listings.get(other)!.size;
			listings.delete(other);
		}
	}

	listings.set(directory, listing);
	cachedObjects += listing.size;
}

function lookUp(url: string, directory: string, listing: Listing): Found {
	if (url === directory) {
		return listing.directories.size > 0 ? 'directory' : listing.object;
	}

	return listing.directories.get(dirname(url))?.get(basename(url));
}

export async function stat(url: string): Promise<Found> {
	return lookUp(url, ...await listingFor(url, false));
}

export async function listChildren(url: string): Promise<DirectoryEntry[]> {
	const [directory, listing] = await listingFor(url, true);
	const children = listing.directories.get(url);
	if (!children) {
		const isFile = lookUp(url, directory, listing) !== undefined;
		const code = isFile ? 'ENOTDIR' : 'ENOENT';
		const reason = isFile ? 'it is a file' : 'it does not exist';
		throw new FileError(code, `Cannot list ${url}: ${reason} (${code}).`, {path: url});
	}

	return [...children].map(([name, found]) => ({name, kind: found === 'directory' ? 'directory' : 'file'}));
}

/** The object as the caller last saw it, however long ago. That is the version that its reads must demand. */
export async function lastSeen(url: string): Promise<BucketObject | undefined> {
	const known = newestListing(url);
	const found = (known && lookUp(url, ...known)) ?? await stat(url);
	return found === 'directory' ? undefined : found;
}

/** The next few files beside `url` whose names differ from its own only in their numbers. It makes no request. */
export function nextRanks(url: string): BucketObject[] {
	const patternOf = (name: string): string => name.replaceAll(/\d+/g, '#');
	const own = basename(url);
	const siblings = /rank|-of-/.test(own) ? newestListing(url)?.[1].directories.get(dirname(url)) ?? [] : [];
	return [...siblings]
		.filter(([name]) => patternOf(name) === patternOf(own) && compareNaturally(name, own) > 0)
		.toSorted(([a], [b]) => compareNaturally(a, b))
		.slice(0, ranksAhead)
		.flatMap(([, found]) => found === 'directory' || found.size === 0 ? [] : found);
}

/** The next stat or listing at, above or below these URLs asks the server again. */
export function expireListings(urls: string[]): void {
	const named = new Set(urls);
	const above = new Set(urls.flatMap(url => lineageOf(url)));
	const isAffected = (directory: string): boolean =>
		above.has(directory) || lineageOf(directory).some(url => named.has(url));
	for (const [directory, listing] of listings) {
		if (isAffected(directory)) {
			listing.isStale = true;
		}
	}

	for (const directory of loading.keys()) {
		if (isAffected(directory)) {
			loading.delete(directory);
		}
	}
}
