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

/** The last part of a path that a trainer recorded, perhaps on another machine or on Windows. */
export const recordedName = (path: string): string => path.split(/[/\\]/).findLast(name => name !== '') ?? '';
