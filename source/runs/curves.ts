import * as v from 'valibot';
import type {LoggedCurves} from './logs/run-log.js';

/** Logged values by name, in order of step. JSON has no NaN or Infinity, so null stands for them. */
export const curvesSchema = v.record(v.string(), v.array(v.tuple([v.number(), v.nullable(v.number())])));

export type JsonCurves = v.InferOutput<typeof curvesSchema>;

export function curvesForJson(curves: LoggedCurves): JsonCurves {
	return Object.fromEntries(Object.entries(curves).map(([name, points]) =>
		[name, points.map(([step, value]) => [step, Number.isFinite(value) ? value : null])]));
}
