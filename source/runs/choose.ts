// Picks saves from a run: the one to resume from, the last few, or the best. It verifies those that have no verdict.
import {UserError} from '../core/errors.js';
import type {Control} from '../engine/control.js';
import {contentsKeyOf} from './ledger/identity.js';
import {areOfDifferentRuns} from './lineage.js';
import {rankByMetric, requireKnownScores, requireMetric} from './ranking.js';
import type {OpenRun} from './open-run.js';
import {type Row, couldBeGood, isGood, mainRows} from './rows.js';
import {type Save, stepOf} from './save.js';

/* eslint-disable no-await-in-loop -- Each verification already uses every worker. */

export type ChoiceOptions = {
	/** Hears of each save that would have been chosen if it were good. */
	onSkip?: (row: Row) => void;
};

/** The save to resume from, as `latest` prints it. */
export async function newestGood(
	run: OpenRun,
	control: Control,
	{onSkip}: ChoiceOptions = {},
): Promise<Row | undefined> {
	const tried = new Set<Row>();
	// What is learnt of one save can change the order of preference, so that is worked out again each time.
	const next = (): Row | undefined => run.byPreference.find(row => !tried.has(row) || isGood(row));
	let candidate = next();
	while (candidate && !tried.has(candidate)) {
		if (candidate.save.metadata) {
			await run.proveGood(candidate, control);
			tried.add(candidate);
		} else {
			await run.readWithSiblings(candidate);
		}

		candidate = next();
	}

	const newer = run.rows.slice(candidate ? run.rows.indexOf(candidate) + 1 : 0);
	for (const row of newer.filter(({save}) => save.metadata).toReversed()) {
		onSkip?.(row);
	}

	return candidate;
}

/** The newest `last` good saves of the run's own series, at least `every` steps apart, oldest first. */
export async function newestSaves(
	run: OpenRun,
	{last, every = 1, onSkip}: ChoiceOptions & {last: number; every?: number},
	control: Control,
): Promise<Row[]> {
	const chosen: Row[] = [];
	for (const row of mainRows(run.rows).toReversed()) {
		if (chosen.length === last) {
			break;
		}

		await run.readWithSiblings(row);
		const step = stepOf(row.save);
		if (every > 1 && step === undefined && row.save.metadata?.format) {
			const message = `${row.save.name} records no step, so checkpoints cannot be spaced by steps.`;
			throw new UserError('unknown-step', message, {path: row.save.path});
		}

		const laterStep = chosen[0] && stepOf(chosen[0].save);
		// That it is another attempt's may show only now that it has been read.
		const isOtherBranch = chosen[0] !== undefined && run.lineage.forks(chosen.at(-1)!.save, row.save);
		if (row.isAbandoned === true || isOtherBranch
			|| (laterStep !== undefined && step !== undefined && laterStep - step < every)) {
			continue;
		}

		if (await run.proveGood(row, control)) {
			chosen.unshift(row);
		} else {
			onSkip?.(row);
		}
	}

	return chosen;
}

/** The best `count` good saves of the live run, best first, counting a save and its copies once. There may be fewer. */
export async function bestSaves(
	run: OpenRun,
	count: number,
	control: Control,
	{onSkip}: ChoiceOptions = {},
): Promise<Row[]> {
	await run.readMetadata(run.rows);
	const live = run.rows.filter(row => !row.isAbandoned);
	requireKnownScores(live);
	const metric = requireMetric(run);
	const chosen: Row[] = [];
	for (const row of rankByMetric(live, metric)) {
		const isWanted = chosen.length < count && !chosen.some(other => isCopyOf(other.save, row.save));
		if (isWanted && await run.proveGood(row, control, {purpose: 'model'})) {
			chosen.push(row);
		}
	}

	// A save that is not good is named if it would have been chosen, or if its score went with it.
	const worst = chosen.length < count ? undefined : chosen.at(-1)?.metrics?.[metric.name];
	const mightWin = ({metrics}: Row): boolean => {
		const value = metrics?.[metric.name];
		return value === undefined || worst === undefined || (metric.mode === 'min' ? value < worst : value > worst);
	};

	const isOut = (row: Row): boolean => !couldBeGood(row, 'model') && !['writing', 'husk'].includes(row.status);
	for (const row of live.filter(row => isOut(row) && mightWin(row))) {
		onSkip?.(row);
	}

	return chosen;
}

/* eslint-enable no-await-in-loop */

/** Where no series says what the run is, two saves of one step may be the final models of two runs. */
function isCopyOf(a: Save, b: Save): boolean {
	const isSameStep = stepOf(a) !== undefined && stepOf(a) === stepOf(b);
	const haveSameContents = contentsKeyOf(a.metadata?.identity ?? '') === contentsKeyOf(b.metadata?.identity ?? '');
	return isSameStep && !areOfDifferentRuns(a, b) && (a.isInSeries || b.isInSeries || haveSameContents);
}
