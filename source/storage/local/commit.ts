import path from 'node:path';
import {UserError} from '../../core/errors.js';
import {exists, linkStatOf, makeDirectory, readFile, remove, sync, syncAll, writeFile} from '../files.js';
import type {Placement} from '../transaction.js';
import {rename} from './disk.js';

/** `stamp` is the staged file's size and time. It tells that file from one that someone has put at its target since. */
type JournalEntry = Placement & {stamp: string};

const journalOf = (staging: string): string => path.join(staging, 'commit.json');
const asideOf = (staging: string, index: number): string => path.join(staging, `old-${index}`);

/**
Renames finished output into place. What it replaces is first moved into the staging directory, and a journal there
says so until everything is on the disk. So whoever finds the journal can put everything back: this process after an
error, or the next one after a kill.
*/
export async function commit(staging: string, placements: Placement[]): Promise<void> {
	const journal = journalOf(staging);
	const parents = [...new Set(placements.map(({target}) => path.dirname(target)))];
	const entries = placements.map(({staged, target}) => ({
		staged,
		// Relative, since the directory may be moved, copied or mounted elsewhere before the journal is read.
		target: path.relative(path.dirname(staging), target),
		stamp: stampOf(path.join(staging, staged)),
	}));
	writeFile(`${journal}.part`, JSON.stringify({version: 1, placements: entries}));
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

/**
Undoes the commit that a journal in `staging` describes, if any. Returns the paths that it put back.

A commit that placed every output is left standing, since others may already be using the result. The process that
made it, and is about to report a failure, passes `evenIfPlaced` to undo that too.
*/
export function rollBack(staging: string, {evenIfPlaced = false} = {}): string[] {
	if (!isCommitting(staging)) {
		return [];
	}

	const entries = readJournal(staging);
	const isPlaced = ({staged}: JournalEntry): boolean => !exists(path.join(staging, staged));
	const restored: string[] = [];
	if (evenIfPlaced || !entries.every(entry => isPlaced(entry))) {
		for (const [index, entry] of entries.entries()) {
			const {staged, target, stamp} = entry;
			if (isPlaced(entry) && isTaken(target) && (evenIfPlaced || stampOf(target) === stamp)) {
				rename(target, path.join(staging, staged));
			}

			if (isTaken(asideOf(staging, index))) {
				// Something new may have been put there since. Then both are kept.
				const place = isTaken(target) ? `${target}.recovered-${Date.now()}` : target;
				makeDirectory(path.dirname(place));
				rename(asideOf(staging, index), place);
				restored.push(place);
			}
		}
	}

	remove(journalOf(staging));
	return restored;
}

/** Whether a commit has begun in `staging`, and is neither finished nor undone. */
export const isCommitting = (staging: string): boolean => exists(journalOf(staging));

const isTaken = (file: string): boolean => linkStatOf(file) !== undefined;

function stampOf(file: string): string {
	const stats = linkStatOf(file);
	const nanoseconds = stats?.modifiedNs ?? 0n;
	// Node's `mtimeMs`, which is what existing journals hold.
	const milliseconds = (Number(nanoseconds / 1_000_000_000n) * 1000) + (Number(nanoseconds % 1_000_000_000n) / 1e6);
	return `${stats?.size}:${milliseconds}`;
}

function readJournal(staging: string): JournalEntry[] {
	const file = journalOf(staging);
	const text = readFile(file).toString();
	try {
		const {version, placements} = JSON.parse(text) as {version: unknown; placements: JournalEntry[]};
		if (version === 1 && placements.every(({staged, target}) => leadsDown(staged) && leadsDown(target))) {
			return placements.map(entry => ({...entry, target: path.join(path.dirname(staging), entry.target)}));
		}
	} catch {
		// Reported below, like any other journal that we cannot follow.
	}

	const message = `${file} is damaged, or from a newer ckptop. Its directory may hold an earlier output, so it is `
		+ 'left alone: take what you need from it, and remove it.';
	throw new UserError('damaged-journal', message, {path: file});
}

const leadsDown = (name: string): boolean => name.split(path.sep).every(part => !['', '.', '..'].includes(part));
