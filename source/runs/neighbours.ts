// What the run around a save adds to a report on that save. It goes by stored verdicts, and verifies nothing.
import {listSome} from '../core/text.js';
import type {Verdict} from '../models/examine/verify.js';
import {enclosingSave, parseSaveName} from '../saves/names.js';
import {basename, dirname} from '../storage/location.js';
import {describeDead, hasLearnedNothing, newlyDead} from './anomalies.js';
import {toStoredVerdict} from './ledger/verdicts.js';
import {saveAt} from './verify-save.js';
import type {OpenRun} from './open-run.js';
import {isGood} from './rows.js';
import type {Save} from './save.js';

/** The save that `latest` would print for the run around `source`, as far as stored verdicts tell. */
export async function newestKnownGood(source: string): Promise<Save | undefined> {
	const {run, path} = await runAround(source, 'newest') ?? {};
	return run?.byPreference.find(row => row.save.path !== path && !row.isAbandoned && isGood(row))?.save;
}

/** Warns of the tensors that have turned to zeros or denormals since the last verified save before this one. */
export async function deadTensorWarnings(source: string, verdict: Verdict): Promise<string[]> {
	const stored = toStoredVerdict(verdict);
	const dead = stored.dead_tensors ?? [];
	if (dead.length === 0) {
		return [];
	}

	if (stored.norm === 0) {
		return ['All its weights are zero.'];
	}

	const {run, path} = await runAround(source, 'files').catch(() => undefined) ?? {};
	const timelines = run?.timelines.map(rows => rows.map(({save}) => save));
	const saves = timelines?.find(all => all.some(save => save.path === path));
	const earlier = saves?.slice(0, saves.findIndex(save => save.path === path));
	const before = earlier?.findLast(save => save.verdict?.status === 'ok');
	const died = newlyDead(dead, before?.verdict?.dead_tensors);
	if (died.length === 0 && hasLearnedNothing(stored, verdict.step)) {
		return ['Every lora_B is still zero, so the adapter has learned nothing.'];
	}

	const since = before?.verdict?.dead_tensors ? `, which was not so in ${before.name}` : '';
	return died.length > 0 ? [`${listSome(died.map(tensor => describeDead(tensor)))}${since}.`] : [];
}

/** A checkpoint with no number in its name may lie anywhere, so its directory is not taken for a run. */
async function runAround(source: string, scope: 'files' | 'newest'): Promise<{run: OpenRun; path: string} | undefined> {
	const path = enclosingSave(saveAt(source) ?? source);
	if (parseSaveName(basename(path)).number === undefined) {
		return undefined;
	}

	const {openRun} = await import('./read-run.js');
	// Only the log may show that the newest saves are an earlier attempt's.
	return {run: await openRun(dirname(path), {scope, logs: scope === 'newest' ? undefined : []}), path};
}
