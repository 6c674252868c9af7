import * as v from 'valibot';
import type {Curves as TrainerCurves} from '../saves/trainer.js';

/** Logged values by name, in order of step. JSON has no NaN or Infinity, so null stands for them. */
export const curvesSchema = v.record(v.string(), v.array(v.tuple([v.number(), v.nullable(v.number())])));

export type Curves = v.InferOutput<typeof curvesSchema>;

/** A trainer's curves as JSON can hold them, each with at most `mostPoints`. */
export function curvesForJson(curves: TrainerCurves, mostPoints = Infinity): Curves {
	return Object.fromEntries(Object.entries(curves).map(([name, points]) => {
		const stride = Math.max(1, Math.ceil(points.length / mostPoints));
		const kept = points.filter((_, index) => (points.length - 1 - index) % stride === 0);
		return [name, kept.map(([step, value]) => [step, Number.isFinite(value) ? value : null])];
	}));
}
