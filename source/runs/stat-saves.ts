// Saves from their file listings and stored verdicts alone, which is all that a long run or a status bar can afford.
import {messageOf} from '../core/errors.js';
import {summariseFilesSync} from '../saves/file-summary.js';
import {type Tracker, isNamedBy} from '../saves/trackers.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {realPath, statOf} from '../storage/files.js';
import {needsReference} from './anomalies.js';
import type {Entry} from './entries.js';
import {readLastVerdict} from './ledger/verdicts.js';
import {sameTimeMilliseconds} from './order.js';
import {type Save, changeTimeOf, isListed, isResumable} from './save.js';
import {locateSave} from './save-metadata.js';

type Place = {root: string; realRoot: string};

/** Resolves an entry's symbolic links, with no call to the filesystem unless it is a link itself. */
function realPathOf({path, isLink}: Entry, {root, realRoot}: Place): string {
	return isLink ? realPath(path) : realRoot + path.slice(root.length);
}

/** The save's files and stored verdict, without opening any file. Undefined if it has gone or is no checkpoint. */
export function statSave(entry: Entry, place: Place): Save | undefined {
	// An entry with no number may be a vast tree of logs, which is not to be walked.
	const needsProof = entry.kind === 'other' || (entry.kind === 'numbered' && !entry.isInSeries);
	if (needsProof && !isListed({...entry, changedAt: 0, metadata: locateSave(entry.path)})) {
		return undefined;
	}

	try {
		const fileSummary = summariseFilesSync(entry.path, entry.companions);
		if (!fileSummary) {
			return undefined;
		}

		const stored = readLastVerdict(realPathOf(entry, place));
		const verdict = stored?.stamp === fileSummary.stamp ? stored.verdict : undefined;
		return {...entry, fileSummary, verdict, changedAt: changeTimeOf(fileSummary, Date.now())};
	} catch (error) {
		return {...entry, changedAt: 0, metadata: {sources: [], error: messageOf(error), isUnreadable: true}};
	}
}

/** Enough to tell how often the run saves. */
const newestLookedAt = 4;
/** The search for a good save ends here. */
export const mostLookedAt = 50;

/** The newest saves, those that the trainer names, and the verified ones down to one that is beyond doubt. */
export function statNewest(entries: Entry[], trackers: Tracker[], place: Place): Save[] {
	const numbered = entries.filter(({kind}) => kind !== 'other');
	const highestFirst = numbered.toSorted((a, b) => (a.number ?? 0) - (b.number ?? 0)).toReversed();
	const liveFirst = highestFirst.slice(indexOfLastWritten(highestFirst, place.root));
	const wanted = new Set([
		...entries.filter(entry => entry.kind === 'other' || trackers.some(tracker => isNamedBy(tracker, entry))),
		...highestFirst.slice(0, newestLookedAt),
		...liveFirst.slice(0, newestLookedAt),
	]);
	const saves = new Map([...wanted].map(entry => [entry, statSave(entry, place)]));
	// A change to an old save can make it seem the last written, so a good save is sought from both ends.
	for (const candidates of [highestFirst, liveFirst]) {
		for (const entry of candidates.slice(0, mostLookedAt)) {
			const save = saves.get(entry) ?? (readLastVerdict(realPathOf(entry, place)) && statSave(entry, place));
			saves.set(entry, save);
			// Beyond the newest few, weights only will do, since the whole run may be without optimizer state.
			const willDo = save?.verdict?.status === 'ok' && (isResumable(save) !== false || !wanted.has(entry));
			if (willDo && !needsReference({save})) {
				break;
			}
		}
	}

	return [...saves.values()].filter(save => save !== undefined);
}

/** By one stat of each. It is 0, the highest step, unless the run may have been restarted from an earlier one. */
function indexOfLastWritten(highestFirst: Entry[], root: string): number {
	const times = capabilitiesOf(root).hasDirectoryTimes
		? highestFirst.map(({path}) => statOf(path)?.modifiedAt ?? 0)
		: [];
	const lastTime = times.toSorted((a, b) => a - b).at(-1) ?? 0;
	return Math.max(0, times.findIndex(time => time >= lastTime - sameTimeMilliseconds));
}
