import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {UserError} from '../checkpoint/errors.js';
import {
	attempt, exists, makeDirectory, remove, rename, sync, syncAll, writeFile,
} from './files.js';

/** One rename: a path within the staging directory, and where it belongs. */
export type Placement = {staged: string; target: string};

type Journal = {version: 1; placements: Placement[]};

const journalOf = (staging: string): string => path.join(staging, 'commit.json');
const asideOf = (staging: string, index: number): string => path.join(staging, `old-${index}`);

/**
Renames finished output into place. What it replaces is first moved into the staging directory, and a journal there says so until
all is on the disk. So whoever finds the journal can put everything back, be it this process after an error or the next after a kill.
*/
export async function commit(staging: string, placements: Placement[]): Promise<void> {
	const journal = journalOf(staging);
	const parents = [...new Set(placements.map(({target}) => path.dirname(target)))];
	writeFile(`${journal}.part`, Buffer.from(JSON.stringify({version: 1, placements} satisfies Journal)));
	await sync(`${journal}.part`);
	rename(`${journal}.part`, journal);
	await sync(staging);

	for (const parent of parents) {
		makeDirectory(parent);
	}

	for (const [index, {target}] of placements.entries()) {
		if (isTaken(target)) {
			rename(target, asideOf(staging, index));
		}
	}

	for (const {staged, target} of placements) {
		rename(path.join(staging, staged), target);
	}

	await syncAll(parents);
	rename(journal, `${journal}.done`);
}

/** Undoes the commit that a journal in `staging` describes, if any. Returns the paths that it put back. */
export function rollBack(staging: string, {evenIfPlaced = false} = {}): string[] {
	const journal = journalOf(staging);
	if (!exists(journal)) {
		return [];
	}

	const {placements} = readJournal(journal);
	const isPlaced = ({staged}: Placement): boolean => !exists(path.join(staging, staged));
	const restored: string[] = [];
	// Once everything is in place the result is whole, and others may already be using it.
	if (evenIfPlaced || !placements.every(placement => isPlaced(placement))) {
		for (const [index, placement] of placements.entries()) {
			const {staged, target} = placement;
			if (isPlaced(placement) && isTaken(target)) {
				rename(target, path.join(staging, staged));
			}

			if (isTaken(asideOf(staging, index))) {
				// Something new may have been put there since. Then both are kept.
				const place = isTaken(target) ? `${target}.recovered-${Date.now()}` : target;
				rename(asideOf(staging, index), place);
				restored.push(place);
			}
		}
	}

	remove(journal);
	return restored;
}

// A dangling symbolic link takes the name too.
const isTaken = (file: string): boolean => attempt('read', file, () => fs.lstatSync(file, {throwIfNoEntry: false})) !== undefined;

function readJournal(file: string): Journal {
	const journal = attempt('read', file, () => JSON.parse(fs.readFileSync(file, 'utf8')) as Partial<Journal>);
	if (journal.version !== 1 || !Array.isArray(journal.placements)) {
		throw new UserError(`${file} was left by a newer ckptop, and its directory may hold an earlier output. It is left alone.`);
	}

	return journal as Journal;
}
