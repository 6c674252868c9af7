import type {LoggedCurves} from './logs/run-log.js';

/** Logged values by name, in order of step. JSON has no NaN or Infinity, so null stands for them. */
export type JsonCurves = Record<string, Array<[step: number, value: number | null]>>;

export function curvesForJson(curves: LoggedCurves): JsonCurves {
	return Object.fromEntries(Object.entries(curves).map(([name, points]) =>
		[name, points.map(([step, value]) => [step, Number.isFinite(value) ? value : null])]));
}
