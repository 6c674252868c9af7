import {asLoss} from '../../formats/reading/trainer-state.js';
import type {Curves} from '../trainer.js';

/** A run that went back to an earlier save logs those steps again, and the new values replace the old. */
export function addPoint(curves: Map<string, Curves[string]>, name: string, step: number, value: number): void {
	const points = curves.get(name) ?? [];
	while (points.length > 0 && points.at(-1)![0] >= step) {
		points.pop();
	}

	points.push([step, value]);
	curves.set(name, points);
}

const nonFiniteWords = new Map([['nan', Number.NaN], ['inf', Infinity], ['-inf', -Infinity]]);

/** A number, or its text as Python prints it. Any other text is undefined, so that it is not taken for a NaN. */
export function loggedNumber(value: unknown): number | undefined {
	if (typeof value === 'string') {
		return nonFiniteWords.get(value.toLowerCase()) ?? asLoss(value);
	}

	return typeof value === 'number' ? value : undefined;
}

/** The last part of a path that a trainer recorded, perhaps on another machine or on Windows. */
export const recordedName = (path: string): string => path.split(/[/\\]/).findLast(name => name !== '') ?? '';
