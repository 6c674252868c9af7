import {createHash} from 'node:crypto';
import type {BigIntStats, Dirent} from 'node:fs';
import fs from 'node:fs/promises';
import path from 'node:path';
import {codeOf} from '../checkpoint/errors.js';
import {isStray} from '../storage/files.js';

export type SurveyedFile = {
	/** Relative to the checkpoint; empty if the checkpoint is this one file. */
	name: string;
	stats: Pick<BigIntStats, 'size' | 'mtimeMs' | 'mtimeNs' | 'ino'>;
};

/** What the filesystem says of a checkpoint, with no file opened. */
export type FileSummary = {
	/** Changes with any file's name, size, mtime or inode. */
	stamp: string;
	/** Like the stamp, but the same for a faithful copy. */
	copyStamp: string;
	bytes: number;
	/** The newest mtime, in milliseconds. */
	modifiedAt: number;
	/** How many ranks have begun a file. */
	ranks: number;
	/** The files that some trainer writes last. */
	markers: string[];
	fileCount: number;
	/** Where the symlinks in it lead. */
	links: string[];
};

type Listing = {files: SurveyedFile[]; links: string[]; top: BigIntStats};

// Deeper than any trainer nests, and an end to a loop of symlinks.
const deepest = 6;
// Thousands of requests at once would outlive the young heap, and swell the process.
const lanes = 4;
const markerPattern = /^(data\.pt|meta\.pt|\.?metadata\.json|random_states_0\.pkl)$/;

/** Undefined if there is nothing at `target`. */
export async function summariseFiles(target: string): Promise<FileSummary | undefined> {
	const listing = await listFiles(target);
	if (!listing) {
		return undefined;
	}

	const {files, links, top} = listing;
	const newest = files.map(({stats}) => Number(stats.mtimeMs)).toSorted((a, b) => a - b).at(-1);
	return {
		stamp: digestOf(files.map(({name, stats}) => `${name}\0${stats.size}\0${stats.mtimeNs}\0${stats.ino}`)),
		copyStamp: digestOf(files.map(({name, stats}) => `${name}\0${stats.size}\0${stats.mtimeMs / 1000n}`)),
		bytes: files.reduce((sum, {stats}) => sum + Number(stats.size), 0),
		modifiedAt: newest ?? Number(top.mtimeMs),
		ranks: new Set(files.flatMap(({name}) => rankOf(name) ?? [])).size,
		markers: files.map(({name}) => name).filter(name => markerPattern.test(name)),
		fileCount: files.length,
		links,
	};
}

/** Every file of a checkpoint, by name, through symlinks. Files may come and go meanwhile. */
export async function listFiles(target: string): Promise<Listing | undefined> {
	const top = await unlessGone(fs.stat(target, {bigint: true}));
	if (!top) {
		return undefined;
	}

	const listing: Listing = {files: [], links: [], top};
	if (top.isDirectory()) {
		await walk(target, '', listing, [top]);
	} else {
		listing.files.push({name: '', stats: top}, ...await shardsOf(target));
	}

	listing.files.sort((a, b) => a.name < b.name ? -1 : 1);
	return listing;
}

export const digestOf = (parts: string[]): string => createHash('sha256').update(parts.join('\0\0')).digest('hex').slice(0, 32);

async function walk(base: string, directory: string, listing: Listing, above: BigIntStats[]): Promise<void> {
	const children = await unlessGone(fs.readdir(path.join(base, directory), {withFileTypes: true})) ?? [];
	const waiting = children.filter(child => !isStray(child.name)).values();
	const visit = async (child: Dirent): Promise<void> => {
		const name = path.join(directory, child.name);
		const stats = await unlessGone(fs.stat(path.join(base, name), {bigint: true}));
		if (stats && child.isSymbolicLink()) {
			listing.links.push(await unlessGone(fs.realpath(path.join(base, name))) ?? name);
		}

		if (stats?.isFile()) {
			const {size, mtimeMs, mtimeNs, ino} = stats;
			listing.files.push({
				name, stats: {
					size, mtimeMs, mtimeNs, ino,
				},
			});
		} else if (stats?.isDirectory() && above.length < deepest && !above.some(({dev, ino}) => dev === stats.dev && ino === stats.ino)) {
			await walk(base, name, listing, [...above, stats]);
		}
	};

	await Promise.all(Array.from({length: Math.min(lanes, children.length)}, async () => {
		for (const child of waiting) {
			// eslint-disable-next-line no-await-in-loop -- Each loop is one of a few lanes.
			await visit(child);
		}
	}));
}

// A forge manifest is a small file that stands for the shards it names.
async function shardsOf(file: string): Promise<SurveyedFile[]> {
	if (!file.endsWith('.json')) {
		return [];
	}

	const directory = path.dirname(file);
	const repository = path.basename(directory) === 'manifests' ? path.dirname(directory) : directory;
	const text = await unlessGone(fs.readFile(file, 'utf8')) ?? '';
	const names = new Set(text.match(/(?<="shard"\s*:\s*)"(?:[^"\\]|\\["\\/]|\\u[\da-fA-F]{4})*"/g));
	const shards = await Promise.all([...names].map(async quoted => {
		const name = path.join(repository, String(JSON.parse(quoted.replaceAll(/\p{Cc}|\\u0000/gu, ''))));
		const stats = await unlessGone(fs.stat(name, {bigint: true}));
		return stats ? [{name: path.relative(repository, name), stats}] : [];
	}));
	return shards.flat();
}

function rankOf(name: string): number | undefined {
	const match = /rank_?(\d+)|__(\d+)_\d+\.distcp$/.exec(name);
	return match ? Number(match[1] ?? match[2]) : undefined;
}

async function unlessGone<Value>(promise: Promise<Value>): Promise<Value | undefined> {
	try {
		return await promise;
	} catch (error) {
		if (['ENOENT', 'ENOTDIR', 'ESTALE', 'ELOOP'].includes(codeOf(error) ?? '')) {
			return undefined;
		}

		throw error;
	}
}
