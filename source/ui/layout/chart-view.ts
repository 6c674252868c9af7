// The arithmetic of a chart's cursor and zoom.
import type {CurvePoint} from '../../runs/logs/run-log.js';
import type {Extent} from './plot.js';
import {clamp} from './text.js';

export type ChartView = {
	/** The cursor's step. Without one, the cursor follows the newest point. */
	cursor?: number;
	/** How many steps are in view. Without it, all are. */
	span?: number;
	/** The first step in view, as far as the cursor allows. */
	start?: number;
};

/** The steps in view. They move only as far as it takes to keep the cursor among them. */
export function stepsInView({span = Infinity, start = Infinity}: ChartView, cursor: number, all: Extent): Extent {
	if (span >= all.most - all.least) {
		return all;
	}

	const least = clamp(clamp(start, cursor - span, cursor), all.least, all.most - span);
	return {least, most: least + span};
}

export function nearestPoint(points: readonly CurvePoint[], step: number): CurvePoint | undefined {
	const after = points.findIndex(([each]) => each >= step);
	if (after <= 0) {
		return points.at(after);
	}

	return step - points[after - 1]![0] < points[after]![0] - step ? points[after - 1] : points[after];
}

/**
The point that the cursor moves to from `step`, `columns` to the right, or to the left if that is negative. Of the
points that share a column it takes the highest, so that a spike can be read without zooming.
*/
export function pointAfterMove(
	points: readonly CurvePoint[],
	step: number,
	{columns, stepsPerColumn}: {columns: number; stepsPerColumn: number},
): CurvePoint | undefined {
	const distanceOf = ([each]: CurvePoint): number =>
		Math.sign(columns) * (Math.floor(each / stepsPerColumn) - Math.floor(step / stepsPerColumn));
	const ahead = (columns > 0 ? points : points.toReversed()).filter(point => distanceOf(point) >= Math.abs(columns));
	const heightOf = ([, value]: CurvePoint): number => Number.isFinite(value) ? value : Number.MAX_VALUE;
	const column = ahead.filter(point => distanceOf(point) === distanceOf(ahead[0]!));
	return column.toSorted((a, b) => heightOf(b) - heightOf(a))[0];
}
