// What prune keeps of a run that has gone wrong. A save from after the trouble stands in for none from before it.
import {savesAfterAnomaly} from '../../blame.js';
import {isWhole} from '../../progress.js';
import type {Metric} from '../../ranking.js';
import {type Row, isGood} from '../../rows.js';
import {describeTrouble} from '../../wording.js';
import {type Keep, type Policy, keptByPolicy, resumePoints} from './policy.js';

/** Saves to which a policy applies on their own. `endedBy` is the trouble that came after them. */
export type Stretch = {rows: Row[]; endedBy?: string};

/** Where the weights have only stopped moving, the later saves hold all that the earlier ones do. */
const firstHarmed = (timeline: Row[]): Row | undefined =>
	timeline.find(row => row.suspicion !== undefined && row.anomaly !== undefined && !row.isUnchanged);

/** Cuts a timeline where a trouble began that the run has not been seen to get over, in its log or in its saves. */
export function splitAtTrouble(timeline: Row[]): Stretch[] {
	const newest = timeline.findLast(row => isWhole(row));
	const isOpen = ({trouble}: Row): boolean =>
		trouble !== undefined && (trouble.endStep === undefined || trouble === newest?.trouble);
	const [logged, odd] = [timeline.find(row => isOpen(row)), firstHarmed(timeline)];
	const stretches: Stretch[] = [{rows: []}];
	for (const row of timeline) {
		// No policy counts a ruined save in any case.
		if (row === logged || (row === odd && row.ruin === undefined)) {
			stretches.at(-1)!.endedBy = row === logged ? describeTrouble(row.trouble!) : row.suspicion;
			stretches.push({rows: []});
		}

		stretches.at(-1)!.rows.push(row);
	}

	return stretches;
}

/** Where the run would be restarted from, if a trouble ended this stretch. */
export function lastGoodOf({rows, endedBy}: Stretch): Keep[] {
	const points = endedBy === undefined ? [] : resumePoints(rows);
	return points.map(({row, reason}) => ({row, reason: `${reason} before the trouble: ${endedBy}`}));
}

export function keptIn({rows, endedBy}: Stretch, policy: Policy, metric?: Required<Metric>): Keep[] {
	const prefix = endedBy === undefined ? '' : 'before the trouble, ';
	return keptByPolicy(rows, policy, metric).map(keep => ({...keep, reason: prefix + keep.reason}));
}

/** The saves that stay while an anomaly is held against the run, whatever the policy. */
export function keptForAnomaly(timeline: Row[]): Keep[] {
	const odd = firstHarmed(timeline);
	const earlier = odd ? timeline.slice(0, timeline.indexOf(odd)).filter(row => isWhole(row)) : [];
	if (!odd || earlier.length === 0) {
		return [];
	}

	// A jump shows only beside the change before it. Without these saves, the next prune would see nothing wrong.
	const evidence = odd.ruin === undefined ? [...earlier.filter(row => isGood(row)).slice(-2), odd] : [];
	return [
		{row: earlier.at(-1)!, reason: `it is the last good checkpoint before the trouble: ${odd.suspicion}`},
		...evidence.map(row => ({row, reason: `it shows that ${odd.suspicion}`})),
	];
}

/** The saves that must have been verified for a recent anomaly to show. */
export const savesCompared = (timeline: Row[]): Row[] =>
	timeline.filter(row => isWhole(row)).slice(-savesAfterAnomaly - 1);
