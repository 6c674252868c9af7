// What prune keeps of a run that has gone wrong. A save from after the trouble stands in for none from before it.
import {savesAfterAnomaly} from '../../blame.js';
import {type Row, couldBeGood} from '../../rows.js';
import {isBad, isUnfinished} from '../../status.js';
import {describeTrouble} from '../../wording.js';
import type {Keep} from './policy.js';

/** Saves to which a policy applies on their own. `endedBy` is the trouble that came after them. */
export type Stretch = {rows: Row[]; endedBy?: string};

const isWhole = (row: Row): boolean => couldBeGood(row) && !isBad(row.status) && !isUnfinished(row.status);

/** Cuts a timeline where a trouble began that the run has not been seen to get over, in its log or in its saves. */
export function splitAtTrouble(timeline: Row[]): Stretch[] {
	const newest = timeline.findLast(row => isWhole(row));
	const isOpen = ({trouble}: Row): boolean =>
		trouble !== undefined && (trouble.endStep === undefined || trouble === newest?.trouble);
	const [logged, odd] = [timeline.find(row => isOpen(row)), timeline.find(({suspicion}) => suspicion)];
	const stretches: Stretch[] = [{rows: []}];
	for (const row of timeline) {
		if (row === logged || row === odd) {
			stretches.at(-1)!.endedBy = row === logged ? describeTrouble(row.trouble!) : row.suspicion;
			stretches.push({rows: []});
		}

		stretches.at(-1)!.rows.push(row);
	}

	return stretches;
}

/** A jump shows only beside the change before it. Without these saves, the next prune would see nothing wrong. */
export function evidenceOfAnomaly(timeline: Row[]): Keep[] {
	const index = timeline.findIndex(({suspicion}) => suspicion);
	const odd = timeline[index];
	if (odd?.anomaly === undefined || odd.ruin !== undefined) {
		return [];
	}

	const before = timeline.slice(0, index).filter(({save}) => save.verdict?.status === 'ok').slice(-2);
	return before.length === 0 ? [] : [...before, odd].map(row => ({row, reason: `it shows that ${odd.suspicion}`}));
}

/** The saves that must have been verified for a recent anomaly to show. */
export const savesCompared = (timeline: Row[]): Row[] =>
	timeline.filter(row => isWhole(row)).slice(-savesAfterAnomaly - 1);
