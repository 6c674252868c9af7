// Tells from a log that the run has gone back to an earlier save, before it has written a new one that would show it.
import type {Trouble} from './run-log.js';

/** Where a tag went on in a new file, or at a lower step. Positions are on the axis of its log. */
export type Restart = {
	/** The first two that were logged. */
	positions: number[];
	/** Absent in a log whose lines have no time. */
	time: number | undefined;
	/** The last position before it, and the usual distance between two. */
	reached: number;
	stride: number;
	/** The divergence that was under way, and that it went back over. */
	divergence?: Trouble;
};

type PlacedSave = {position: number; writtenAt: number};

/** The saves beyond `position` that were written before `at` are an earlier attempt's. */
type PlacedRollback = {position: number; at: number; divergence?: Trouble};

/** `log` has the first position of the whole curve, and its last point. */
export function findRollbacks(
	restarts: Restart[],
	log: {first: number; last: number; time: number | undefined},
	saves: PlacedSave[],
): PlacedRollback[] {
	const rollbacks: PlacedRollback[] = [];
	const leftBy = ({position, at}: PlacedRollback): PlacedSave[] =>
		saves.filter(save => save.position > position && save.writtenAt < at);

	for (const {positions, time, reached, stride, divergence} of restarts) {
		const [first = 0, second = Infinity] = positions;
		// A requeued job may have loaded one of the saves that were left behind, which are then its own again.
		for (const earlier of rollbacks) {
			if (leftBy(earlier).some(({position}) => position > reached && position <= first)) {
				earlier.position = first;
			}
		}

		// A job that only evaluates logs once, or at the saves' own steps.
		const isTraining = second > first && second <= reached
			&& !positions.every(position => saves.some(save => save.position === position));
		// A log that begins anew may only have reset its counter, as W&B's does offline. A divergence is over anyhow.
		const position = first > log.first ? first : divergence?.lastCalmStep;
		if (!isTraining || position === undefined) {
			continue;
		}

		// Lines are written at once, so a save beyond the last of them cannot be the live attempt's.
		const rollback = time === undefined
			? {position: Math.max(position, log.last), at: log.time ?? -Infinity, divergence}
			: {position, at: time, divergence};
		// A log that counts something else, such as epochs, has not come near the saves that lie beyond it.
		if (leftBy(rollback).some(save => save.position <= reached + stride)) {
			rollbacks.push(rollback);
		}
	}

	return rollbacks;
}
