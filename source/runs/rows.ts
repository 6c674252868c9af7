import type {Trouble} from './logs/run-log.js';
import {type Save, isUnreadable} from './save.js';
import type {Status} from './status.js';

/** A save, with what follows from the time and from the other saves of its run. */
export type Row = {
	save: Save;
	status: Status;
	/** While it is being verified, from 0 to 1. */
	progress?: number;
	/** `stale`: the trainer has saved this step again since the copy was made. */
	pin?: 'kept' | 'stale';
	/** Something odd about weights whose bytes are sound, such as a norm that jumps. */
	anomaly?: string;
	/** That anomaly is only that its weights have not moved. */
	isUnchanged?: boolean;
	/** That anomaly is only that its norm has jumped. */
	isJump?: boolean;
	/** Why its weights are of no use although their bytes are sound: they have turned to Inf or to zeros. */
	ruin?: string;
	/** The spike or divergence that was under way when it was saved. */
	trouble?: Trouble;
	/** It is the odd save that the alerts blame, or comes after it: `step_100 is odd: norm up 1483%`. */
	suspicion?: string;
	/** Why it seems to be a copy that is not finished. */
	partialCopy?: string;
	/** All that it lacks is training state, as when the optimizer was removed to free space. Its model is whole. */
	lacksOnlyState?: boolean;
	/** What the trainer measured or logged, and what `ckptop metric` recorded. */
	metrics?: Readonly<Record<string, number>>;
	/** Why its value of the run's metric is not known, although it may have one. */
	scoreProblem?: string;
	/** That problem is the log's, and a whole sentence. */
	lacksLog?: boolean;
	/** It has the best value of the run's metric. */
	isBest?: boolean;
	/** It has a higher step than the live run's saves, and was left by an earlier attempt. */
	isAbandoned?: boolean;
};

/** What a save is wanted for. Choosing the best one is about its model alone. */
export type Purpose = 'resume' | 'model';

/** The one rule for a good save: it verifies, is under its final name, lacks no part, and its weights are sound. */
export function isGood(row: Row, purpose: Purpose = 'resume'): boolean {
	return row.save.verdict?.status === 'ok' && couldBeGood(row, purpose);
}

/** Nothing that is known speaks against it. Unless it has a verdict, that is no proof. */
export function couldBeGood({save, partialCopy, lacksOnlyState, ruin}: Row, purpose: Purpose = 'resume'): boolean {
	const {kind, metadata, verdict} = save;
	const holdsModel = metadata ? metadata.format !== undefined && metadata.problem === undefined : true;
	const lacksPart = partialCopy !== undefined && !(purpose === 'model' && lacksOnlyState);
	const hasFault = lacksPart || ruin !== undefined || (verdict !== undefined && verdict.status !== 'ok');
	return holdsModel && !hasFault && kind !== 'staging' && !isUnreadable(save);
}

/** The run's world size, from the newest save that records one. */
export function worldSizeOf(rows: readonly Row[]): number | undefined {
	return rows.findLast(({save}) => save.metadata?.worldSize)?.save.metadata?.worldSize;
}

const isLive = ({save, isAbandoned}: Row): boolean => !isAbandoned && !(save.isLink && save.kind === 'other');

function isMainAmong(rows: readonly Row[]): (row: Row) => boolean {
	const isInLiveSeries = (row: Row): boolean => row.save.isInSeries && isLive(row);
	return rows.some(row => isInLiveSeries(row)) ? isInLiveSeries : isLive;
}

/** The rows of the live run's own series, or all but the links in a directory that has no series. */
export function mainRows(rows: readonly Row[]): Row[] {
	const isMain = isMainAmong(rows);
	return rows.filter(row => isMain(row));
}

/** The watcher asks this many times at each scan, so it looks at no more rows than it must. */
export function lastMainRow(rows: readonly Row[], isWanted: (row: Row) => unknown = () => true): Row | undefined {
	const isMain = isMainAmong(rows);
	return rows.findLast(row => isMain(row) && isWanted(row));
}
