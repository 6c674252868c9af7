// Picks saves from a run: the one to resume from, the last few, or the best. It verifies those that have no verdict.
import {UserError} from '../core/errors.js';
import type {Control} from '../engine/control.js';
import {toStoredVerdict} from './ledger/records.js';
import {verifyAndStore} from './ledger/verdicts.js';
import {inOrderOfPreference} from './outlook.js';
import {rankByMetric, requireMetric} from './ranking.js';
import type {Run} from './read-run.js';
import {type Row, mainRows} from './rows.js';
import {type Save, hasChanged, stepOf} from './save.js';

export type ChoiceOptions = {
	/** Hears of each save that would have been chosen if it were good. */
	onSkip?: (row: Row) => void;
	/** The saves that it is true of are not considered. */
	exclude?: (row: Row) => boolean;
};

/** The save to resume from, as `latest` prints it. */
export async function newestGood(
	run: Run,
	control: Control,
	{exclude, onSkip}: ChoiceOptions = {},
): Promise<Row | undefined> {
	const failed = new Set<Row>();
	// What is learnt of one save can change the order of preference, so that is worked out again each time.
	const next = (): Row | undefined => inOrderOfPreference(run.rows).find(row => !failed.has(row) && !exclude?.(row));
	let candidate = next();
	while (candidate) {
		if (!candidate.save.metadata) {
			readWithSiblings(run, candidate);
			// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
		} else if (await isGood(run, candidate, control)) {
			break;
		} else {
			failed.add(candidate);
		}

		candidate = next();
	}

	const newer = run.rows.slice(candidate ? run.rows.indexOf(candidate) + 1 : 0);
	for (const row of newer.filter(row => row.save.metadata && !exclude?.(row)).toReversed()) {
		onSkip?.(row);
	}

	return candidate;
}

/** The newest `last` good saves of the run's own series, at least `every` steps apart, oldest first. */
export async function newestSaves(
	run: Run,
	{last, every = 1, onSkip}: Pick<ChoiceOptions, 'onSkip'> & {last: number; every?: number},
	control: Control,
): Promise<Row[]> {
	const chosen: Row[] = [];
	for (const row of mainRows(run.rows).toReversed()) {
		if (chosen.length === last) {
			break;
		}

		readWithSiblings(run, row);
		const step = stepOf(row.save);
		if (every > 1 && step === undefined && row.save.metadata?.format) {
			const message = `${row.save.name} records no step, so checkpoints cannot be spaced by steps.`;
			throw new UserError('unknown-step', message, {path: row.save.path});
		}

		const laterStep = chosen[0] && stepOf(chosen[0].save);
		if (laterStep !== undefined && step !== undefined && laterStep - step < every) {
			continue;
		}

		// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
		if (await isGood(run, row, control)) {
			chosen.unshift(row);
		} else {
			onSkip?.(row);
		}
	}

	return chosen;
}

/** The best `count` good saves by the run's metric, best first, with one for each step. There may be fewer. */
export async function bestSaves(
	run: Run,
	count: number,
	control: Control,
	{exclude, onSkip}: ChoiceOptions = {},
): Promise<Row[]> {
	run.readMetadata(run.rows);
	const chosen: Row[] = [];
	const metric = requireMetric(run.root, run.rows, run.metric);
	for (const row of rankByMetric(run.rows.filter(row => !exclude?.(row)), metric)) {
		const step = stepOf(row.save);
		if (chosen.length === count || (step !== undefined && chosen.some(({save}) => stepOf(save) === step))) {
			continue;
		}

		// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
		if (await isGood(run, row, control)) {
			chosen.push(row);
		} else {
			onSkip?.(row);
		}
	}

	return chosen;
}

/** Whether a save is a partial copy shows only beside the saves before it. */
function readWithSiblings(run: Run, row: Row): void {
	const series = run.rows.filter(({save}) => save.series === row.save.series);
	const index = series.indexOf(row);
	const wanted = series.slice(Math.max(0, index - 3), index + 1);
	if (wanted.some(({save}) => !save.metadata)) {
		run.readMetadata(wanted);
	}
}

async function isGood(run: Run, row: Row, control: Control): Promise<boolean> {
	if (row.partialCopy !== undefined) {
		return false;
	}

	const hadVerdict = row.save.verdict !== undefined;
	const isOk = await verifiesOk(row.save, control);
	if (!hadVerdict && row.save.verdict) {
		run.reassess();
	}

	return isOk;
}

/** Verifies a save unless its verdict is known, and leaves the verdict on it. */
export async function verifiesOk(save: Save, control: Control): Promise<boolean> {
	const {kind, metadata, fileSummary} = save;
	if (!fileSummary && metadata?.error !== undefined) {
		throw new UserError('unreadable-checkpoint', metadata.error, {path: save.path});
	}

	if (kind === 'staging' || metadata?.problem !== undefined || metadata?.format === undefined) {
		return false;
	}

	try {
		save.verdict ??= toStoredVerdict(await verifyAndStore(save.path, {}, control));
	} catch (error) {
		// A save that was rotated away or written again meanwhile is passed over. Any other failure, such as that of a
		// disk, is thrown, since it is no reason to resume from older work.
		if (control.signal?.aborted === true || !await hasChanged(save)) {
			throw error;
		}
	}

	return save.verdict?.status === 'ok';
}
