import {messageOf} from '../checkpoint/errors.js';
import {type Entry, listEntries} from './entries.js';
import {locateSave, readSaveMetadata} from './save-metadata.js';
import {
	type Save, compareSaves, isListed, placeOf, storedVerdictOf,
} from './save.js';
import {summariseFiles} from '../trainers/file-summary.js';

/** Every checkpoint of a run as it is now, oldest first. */
export async function readRun(root: string): Promise<Save[]> {
	const saves: Save[] = [];
	for await (const save of newestFirst(root)) {
		saves.push(save);
	}

	return saves.toSorted(compareSaves);
}

/**
A run's checkpoints, newest first. Each is read only when its name says that it could be next, since a long run has thousands.

With `isBrief`, metadata is opened only where it may change the picture: for the newest few that have no stored verdict.
*/
export async function * newestFirst(root: string, isBrief = false): AsyncGenerator<Save> {
	const entries = await listEntries(root);
	const promised = (entry: Entry): number => entry.number ?? Number.MAX_SAFE_INTEGER;
	const waiting = entries.toSorted((a, b) => promised(a) - promised(b));
	const loaded: Save[] = [];
	while (waiting.length > 0 || loaded.length > 0) {
		const [next, best] = [waiting.at(-1), loaded.at(-1)];
		if (best && (!next || placeOf(best) > promised(next))) {
			yield loaded.pop()!;
			continue;
		}

		// eslint-disable-next-line no-await-in-loop
		const save = await loadSave(waiting.pop()!, isBrief ? (entries.length - waiting.length > 3 ? 'never' : 'unless verified') : 'always');
		if (save) {
			loaded.splice(loaded.findLastIndex(other => compareSaves(other, save) < 0) + 1, 0, save);
		}
	}
}

/** Undefined if the entry has gone, or is no checkpoint. */
export async function loadSave(entry: Entry, opens: 'always' | 'unless verified' | 'never' = 'always'): Promise<Save | undefined> {
	const save: Save = {...entry, changedAt: 0, metadata: locateSave(entry.path)};
	if (!isListed(save)) {
		return undefined;
	}

	try {
		save.fileSummary = await summariseFiles(entry.path);
	} catch (error) {
		return {...save, metadata: {sources: [], error: messageOf(error)}};
	}

	if (!save.fileSummary) {
		return undefined;
	}

	save.changedAt = save.fileSummary.modifiedAt;
	const isKnownEnough = entry.number !== undefined && (opens === 'never' || (opens === 'unless verified' && await storedVerdictOf(save) !== undefined));
	// The metadata are read after the fileSummary, so that they are no older than its stamp.
	save.metadata = isKnownEnough ? save.metadata : readSaveMetadata(entry.path);
	save.verdict = await storedVerdictOf(save);
	return isListed(save) ? save : undefined;
}
