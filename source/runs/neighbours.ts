// What the stored verdicts of a save's neighbours add to a report on it. Nothing is verified here.
import type {Verdict} from '../models/examine/verify.js';
import {realPath} from '../storage/files.js';
import {basename, dirname} from '../storage/location.js';
import {listSome} from '../core/text.js';
import {enclosingSave, parseSaveName} from '../saves/names.js';
import {saveAt} from './ledger/verdicts.js';
import {toStoredVerdict} from './ledger/records.js';
import {describeDead, newlyDead} from './anomalies.js';
import {listEntries} from './entries.js';
import {statSave} from './read-run.js';
import type {Save} from './save.js';

// These are only hints, which must not keep the report waiting.
const mostNeighbours = 50;

/** The newest other save of the run around `source` that is known to be good. */
export async function newestKnownGood(source: string): Promise<Save | undefined> {
	return findVerified(source, {isEarlier: false});
}

/** Warns of the tensors that have turned to zeros or denormals since the last verified save before this one. */
export async function deadTensorWarnings(source: string, verdict: Verdict): Promise<string[]> {
	const dead = toStoredVerdict(verdict).dead_tensors ?? [];
	if (dead.length === 0) {
		return [];
	}

	const before = await findVerified(source, {isEarlier: true}).catch(() => undefined);
	const died = newlyDead(dead, before?.verdict?.dead_tensors);
	const since = before?.verdict?.dead_tensors ? `, which was not so in ${before.name}` : '';
	return died.length > 0 ? [`${listSome(died.map(tensor => describeDead(tensor)))}${since}.`] : [];
}

/** The newest good save of the same series. With `isEarlier`, only those before `source` count. */
async function findVerified(source: string, {isEarlier}: {isEarlier: boolean}): Promise<Save | undefined> {
	const save = enclosingSave(saveAt(source) ?? source);
	const {number, series} = parseSaveName(basename(save));
	if (number === undefined) {
		return undefined;
	}

	const root = dirname(save);
	const realRoot = realPath(root);
	const limit = isEarlier ? number : Infinity;
	const entries = await listEntries(root);
	const neighbours = entries.filter(entry =>
		entry.series === series && entry.kind !== 'staging' && entry.path !== save && entry.number! < limit);
	for (const entry of neighbours.toSorted((a, b) => b.number! - a.number!).slice(0, mostNeighbours)) {
		const neighbour = statSave(entry, root, realRoot);
		if (neighbour?.verdict?.status === 'ok') {
			return neighbour;
		}
	}

	return undefined;
}
