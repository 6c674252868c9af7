// The saves that duties work on: those in the run, and those that only their holds still have.
import type {StoredVerdict} from '../../runs/ledger/verdicts.js';
import {type Hold, pathOfHold} from '../../runs/retention/hold/hold.js';
import {type Row, couldBeGood, isGood, mainRows} from '../../runs/rows.js';
import {Run, type RunFacts} from '../../runs/run.js';
import {type Save, isAlias} from '../../runs/save.js';
import {isUnfinished} from '../../runs/status.js';
import {parseSaveName} from '../../saves/names.js';
import {join} from '../../storage/location.js';

export type DutySave = {
	identity: string;
	/** Its path is the one that it has, or had, in the run. */
	row: Row;
	/** The run has it, although perhaps no longer whole. */
	isInRun: boolean;
	/** The row comes from its hold, so the watcher's own verifications do not cover it. */
	isFromHold: boolean;
	hold?: Hold;
};

/** The path to read it from. */
export const sourceOf = ({hold, row}: DutySave): string => hold ? pathOfHold(hold) : row.save.path;

export function gatherSaves(
	rows: readonly Row[],
	{holds, verdictOf}: {holds: Map<string, Hold>; verdictOf: (hold: Hold) => StoredVerdict | undefined},
	facts: RunFacts,
): {run: Run; saves: DutySave[]} {
	const inRun = new Set(rows.filter(({status}) => status !== 'husk').map(({save}) => save.metadata?.identity));
	const whole = new Map(rows.filter(row => isWhole(row, holds)).map(({save}) => [save.metadata!.identity!, save]));
	const held = new Map([...holds].filter(([identity]) => !whole.has(identity))
		.map(([identity, hold]) => [identity, {...saveIn(hold, facts.root), verdict: verdictOf(hold)}]));

	// A run fills in its rows, so it gets new ones.
	const run = new Run([
		...rows.filter(({save}) => !held.has(save.metadata?.identity ?? '')).map(({save, status}) => ({save, status})),
		...[...held.values()].map((save): Row => ({save, status: statusOfHeld(save)})),
	], facts);
	const saves = run.rows.flatMap(row => {
		const identity = row.save.metadata?.identity ?? '';
		const isKnown = (whole.get(identity) ?? held.get(identity)) === row.save;
		const whereabouts = {isInRun: inRun.has(identity), isFromHold: held.has(identity), hold: holds.get(identity)};
		return isKnown ? {identity, row, ...whereabouts} : [];
	});
	return {run, saves};
}

/** A save that lacks a file of its hold is being rotated away, however sound the rest of it looks. */
function isWhole({save, status}: Row, holds: Map<string, Hold>): boolean {
	const {metadata, fileSummary} = save;
	const isLanded = !isUnfinished(status) && status !== 'husk';
	if (metadata?.identity === undefined || !fileSummary || isAlias(save) || !isLanded) {
		return false;
	}

	const held = holds.get(metadata.identity)?.save.fileSummary;
	if (!held || held.stamp === fileSummary.stamp) {
		return true;
	}

	const names = new Set(fileSummary.names);
	return held.names.every(name => names.has(name));
}

function saveIn({save}: Hold, root: string): Save {
	const changedAt = save.fileSummary.modifiedAt;
	return {...parseSaveName(save.name), ...save, path: join(root, save.name), isLink: false, changedAt};
}

/** Nobody will complete a hold. */
const statusOfHeld = ({verdict}: Save): Row['status'] =>
	verdict?.status === 'incomplete' ? 'corrupt' : verdict?.status ?? 'unchecked';

/** Those of the live run's own series. */
export function mainSaves(saves: DutySave[], {rows}: Run): DutySave[] {
	const main = new Set(mainRows(rows));
	return saves.filter(({row}) => main.has(row) && couldBeGood(row));
}

/** The last `count` that are good, and those of the last `count` that may yet prove so. Oldest first. */
export function lastGood(saves: DutySave[], count: number): DutySave[] {
	const wanted = new Set([...saves.filter(({row}) => isGood(row)).slice(-count), ...saves.slice(-count)]);
	return saves.filter(save => wanted.has(save));
}
