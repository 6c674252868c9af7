// What the filesystem says of a save, with no file opened. A listing takes one for each of thousands of saves.
import {hash} from 'node:crypto';
import pMap from 'p-map';
import {largest} from '../core/box.js';
import {entriesInAsync, readFileAsync, statAsync, unlessGone} from '../storage/async-files.js';
import {isStray, namesIn, readFile} from '../storage/files.js';
import {basename, dirname, join, relative} from '../storage/location.js';
import type {Stats} from '../storage/storage.js';
import {childAt, childrenOf} from './inventory/tree.js';
import {groupSaveFiles} from './names.js';
import {trainers} from './table.js';

export type ListedFile = {
	/** Relative to the save. It is empty for the save itself, where that is a file. */
	name: string;
	stats: Stats;
};

export type FileSummary = {
	/** Changes with any file's name, size, mtime or inode. */
	stamp: string;
	/** Like the stamp, but the same for a copy that kept its mtimes. */
	copyStamp: string;
	bytes: number;
	/** The newest mtime, in milliseconds. */
	modifiedAt: number;
	/** The median mtime. Unlike `modifiedAt`, it stays put when one file is added or touched later. */
	writtenAt: number;
	/** When its first file was created, or where the filesystem does not say, the oldest mtime. */
	startedAt?: number;
	/** The newest ctime, which no copying tool can set. Undefined in a bucket. */
	changedAt?: number;
	/** How many ranks have begun a file. */
	ranks: number;
	/** The files' relative names, sorted. */
	names: string[];
	fileCount: number;
};

/** `shared` are the files outside the save that its trainer may read with it. */
type Listing = {files: ListedFile[]; top: Stats; shared?: Array<Stats | undefined>};

// Deeper than any trainer nests. A link in a save may lead to a whole dataset.
const deepest = 6;
// Thousands of requests at once would make the heap grow.
const statsAtOnce = 4;

/**
Undefined if there is nothing at `save`.

@param companions - For a save that is a file, the names that `groupSaveFiles` gives it. A caller that has listed the
run passes them, which saves listing it again for each save.
*/
export async function summariseFiles(save: string, companions?: string[]): Promise<FileSummary | undefined> {
	const top = await statAsync(save);
	if (!top) {
		return undefined;
	}

	const listing: Listing = {files: [], top};
	if (top.kind === 'directory') {
		await walk(save, '', listing, [top]);
		return summarise({...listing, shared: await Promise.all(sharedPaths(save).map(async path => statAsync(path)))});
	}

	const siblings = companions ? [] : await entriesInAsync(dirname(save)).catch(() => []);
	const others = save.endsWith('.json')
		? shardsOf(save, String(await unlessGone(readFileAsync(save))))
		: besideFile(save, companions ?? companionsAmong(save, siblings.map(({name}) => name)));
	const withStats = async ({name, path}: Related) => ({name, stats: await statAsync(path)});
	return summariseFile(top, await pMap(others, withStats, {concurrency: statsAtOnce}));
}

/** As `summariseFiles`. It is several times cheaper, but blocks while a filesystem hangs. */
export function summariseFilesSync(save: string, companions?: string[]): FileSummary | undefined {
	const {stats: top} = childAt(save, '', false);
	if (!top) {
		return undefined;
	}

	const listing: Listing = {files: [], top};
	if (top.kind === 'directory') {
		walkSync(save, '', listing, [top]);
		return summarise({...listing, shared: sharedPaths(save).map(path => childAt(path, '', false).stats)});
	}

	const others = save.endsWith('.json')
		? shardsOf(save, readFile(save).toString())
		: besideFile(save, companions ?? companionsAmong(save, namesIn(dirname(save))));
	return summariseFile(top, others.map(({name, path}) => childAt(path, name, false)));
}

function sharedPaths(save: string): string[] {
	const name = basename(save);
	return trainers.filter(({sharedFile, saveName}) => sharedFile && saveName.test(name))
		.flatMap(({sharedFile}) => sharedFile!.pathOf(save));
}

export function digestOf(parts: string[]): string {
	return hash('sha256', parts.join('\0\0')).slice(0, 32);
}

function summariseFile(top: Stats, others: Array<{name: string; stats: Stats | undefined}>): FileSummary {
	const present = others.filter((file): file is ListedFile => file.stats !== undefined);
	return summarise({files: [{name: '', stats: top}, ...present], top});
}

// Stored verdicts and pins are matched by the two stamps, so what goes into them must not change.
function summarise({files, top, shared = []}: Listing): FileSummary {
	files.sort((a, b) => a.name < b.name ? -1 : 1);
	const names = files.map(({name}) => name);
	const dated = files.length > 0 ? files.map(({stats}) => stats) : [top];
	const modifiedTimes = dated.map(stats => stats.modifiedAt).toSorted((a, b) => a - b);
	const changedTimes = dated.map(({disk}) => Number((disk?.changedNs ?? 0n) / 1_000_000n));

	return {
		stamp: digestOf([
			...files.map(({name, stats}) => `${name}\0${stats.version}`),
			...shared.flatMap(stats => stats?.version ?? []),
		]),
		copyStamp: digestOf(files.map(({name, stats}) => `${name}\0${stats.size}\0${wholeSeconds(stats)}`)),
		bytes: files.reduce((sum, {stats}) => sum + stats.size, 0),
		modifiedAt: modifiedTimes.at(-1)!,
		writtenAt: modifiedTimes[Math.floor((modifiedTimes.length - 1) / 2)]!,
		startedAt: dated.map(stats => createdAt(stats)).toSorted((a, b) => a - b)[0]!,
		changedAt: top.disk && largest(changedTimes),
		ranks: new Set(names.flatMap(name => rankOf(name) ?? [])).size,
		names,
		fileCount: files.length,
	};
}

/** A copy that kept its mtime was created after it. */
function createdAt({disk, modifiedAt}: Stats): number {
	const created = Number((disk?.createdNs ?? 0n) / 1_000_000n);
	return created > 0 ? Math.min(created, modifiedAt) : modifiedAt;
}

const wholeSeconds = ({modifiedAt}: Stats): number => Math.trunc(modifiedAt / 1000);

/** `above` holds the directories that the walk is inside, so that a link back to one of them ends it. */
function mayEnter(stats: Stats | undefined, above: Stats[]): stats is Stats {
	const isLoop = above.some(({identity}) => identity === stats?.identity);
	return stats?.kind === 'directory' && above.length < deepest && !isLoop;
}

async function walk(directory: string, prefix: string, listing: Listing, above: Stats[]): Promise<void> {
	const entries = await unlessGone(entriesInAsync(directory)) ?? [];
	await pMap(entries.filter(({name}) => !isStray(name)), async ({name}) => {
		const path = join(directory, name);
		const stats = await statAsync(path);
		if (stats?.kind === 'file') {
			listing.files.push({name: prefix + name, stats});
		} else if (mayEnter(stats, above)) {
			await walk(path, `${prefix}${name}/`, listing, [...above, stats]);
		}
	}, {concurrency: statsAtOnce});
}

function walkSync(directory: string, prefix: string, listing: Listing, above: Stats[]): void {
	for (const {name, path, stats} of childrenOf(directory)) {
		if (stats?.kind === 'file') {
			listing.files.push({name: prefix + name, stats});
		} else if (mayEnter(stats, above)) {
			walkSync(path, `${prefix}${name}/`, listing, [...above, stats]);
		}
	}
}

type Related = {name: string; path: string};

function companionsAmong(file: string, siblings: string[]): string[] {
	return groupSaveFiles(siblings).get(basename(file)) ?? [];
}

function besideFile(file: string, names: string[]): Related[] {
	return names.map(name => ({name, path: join(dirname(file), name)}));
}

/** A forge manifest is a small file that stands for the shards that it names. It may be half written. */
function shardsOf(manifest: string, text: string): Related[] {
	const directory = dirname(manifest);
	const repository = basename(directory) === 'manifests' ? dirname(directory) : directory;
	const quotedNames = new Set(text.match(/(?<="shard"\s*:\s*)"(?:[^"\\]|\\["\\/]|\\u[\da-fA-F]{4})*"/g));
	return [...quotedNames].map(quoted => {
		const path = join(repository, String(JSON.parse(quoted.replaceAll(/\p{Cc}|\\u0000/gu, ''))));
		return {name: relative(repository, path), path};
	});
}

function rankOf(name: string): number | undefined {
	const match = /rank_?(\d+)|__(\d+)_\d+\.distcp$/.exec(name);
	return match ? Number(match[1] ?? match[2]) : undefined;
}
