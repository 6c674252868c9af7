// Which odd save is held against the run now. Alerts, advice and prune all go by this.
import {usualInterval} from './jumps.js';
import type {Row} from './rows.js';
import {positionOf} from './save.js';

/** An anomaly is held against this many saves, counting its own. */
export const savesAfterAnomaly = 3;

/** A norm that has jumped by this factor is held against the run for as long as it stays there. */
const lastingFactor = 2;

const mostEarlyGrowth = 3;

/** Marks the saves from the one that is to blame on. `rows` are the live run's own, oldest first. */
export function flagSuspects(rows: Row[]): void {
	const positions = rows.map(({save}, index) => positionOf(save) ?? index);
	const interval = usualInterval(positions);
	// A last few steps at a learning rate of zero change nothing, and that is no fault.
	const isIdleEnding = rows.at(-1)?.isUnchanged && positions.at(-1)! - positions.at(-2)! < interval;
	const isOdd = (index: number): boolean =>
		rows[index]!.anomaly !== undefined && !isEarlyDrift(rows, positions, index);
	const last = rows.slice(0, isIdleEnding ? -1 : undefined).findLastIndex((_, index) => isOdd(index));
	// By steps, since the saves in between may have been deleted.
	const isRecent = last !== -1 && positions.at(-1)! - positions[last]! < savesAfterAnomaly * interval;
	const lasting = rows.findIndex((_, index) => isLastingJump(rows, positions, index));
	const blamed = lasting === -1 ? (isRecent ? last : undefined) : lasting;
	if (blamed === undefined) {
		return;
	}

	// A dead tensor shows in every later save too, so the first of the odd saves in a row is to blame.
	const first = rows.findLastIndex((_, index) => index < blamed && !isOdd(index)) + 1;
	for (const row of rows.slice(first)) {
		row.suspicion = `${rows[first]!.save.name} is odd: ${rows[first]!.anomaly}`;
	}
}

const normOf = ({save: {verdict}}: Row): number | undefined =>
	verdict?.status === 'ok' && verdict.norm ? verdict.norm : undefined;

const lastMeasuredBefore = (rows: Row[], index: number): number =>
	rows.findLastIndex((row, other) => other < index && normOf(row) !== undefined);

/** Between a run's first saves the norm may well double, and no earlier change shows whether that is usual. */
const isEarly = (positions: number[], before: number, index: number): boolean =>
	positions[before]! <= positions[index]! / 2;

function isEarlyDrift(rows: Row[], positions: number[], index: number): boolean {
	const before = rows[index]!.isJump ? lastMeasuredBefore(rows, index) : -1;
	return before !== -1 && isEarly(positions, before, index)
		&& (rows[index]!.save.verdict?.norm ?? Number.NaN) / normOf(rows[before]!)! <= mostEarlyGrowth;
}

function isLastingJump(rows: Row[], positions: number[], index: number): boolean {
	const {anomaly, isUnchanged, ruin} = rows[index]!;
	if (anomaly === undefined || isUnchanged === true || ruin !== undefined) {
		return false;
	}

	const before = lastMeasuredBefore(rows, index);
	if (before === -1 || isEarly(positions, before, index)) {
		return false;
	}

	const isFarOff = (row: Row | undefined): boolean =>
		row !== undefined && Math.abs(Math.log(normOf(row)! / normOf(rows[before]!)!)) >= Math.log(lastingFactor);
	return isFarOff(rows[index]) && isFarOff(rows.findLast(row => normOf(row) !== undefined));
}
