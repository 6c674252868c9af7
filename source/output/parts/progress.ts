// Parts run on other hosts, so they report their progress through files. A failure here never fails a part.
import {tolerate} from '../../core/tolerate.js';
import type {Progress} from '../../engine/control.js';
import {readFile, writeFile} from '../../storage/files.js';
import type {PlanDirectory} from './directory.js';
import type {SavedPlan} from './saved-plan.js';

const intervalMilliseconds = 1000;

export function createProgressWriter(directory: PlanDirectory, part: number): (progress: Progress) => void {
	let writtenAt = -Infinity;
	return ({phase, done, total}) => {
		// A part's progress is how much of its share is written, which is nothing while it measures.
		const fraction = phase === 'measure' ? 0 : done / Math.max(1, total);
		if (performance.now() - writtenAt >= intervalMilliseconds) {
			writtenAt = performance.now();
			tolerate(() => {
				writeFile(directory.progress(part), String(fraction));
			});
		}
	};
}

/** The function that this returns sums all parts' progress. It gives undefined until one in `awaited` has started. */
export function createProgressReader(
	{phase, split: {parts}}: SavedPlan,
	directory: PlanDirectory,
	awaited: number[],
): () => Progress | undefined {
	const fractions = new Map<number, number>();
	const total = parts.reduce((sum, {bytes}) => sum + bytes, 0);
	return () => {
		const records = directory.recordedParts();
		for (const part of awaited) {
			const fraction = records.has(part)
				? 1
				: tolerate(() => Number(readFile(directory.progress(part)).toString()) || 0);
			// A file that is just being rewritten reads as 0.
			if (fraction !== undefined) {
				fractions.set(part, Math.max(fraction, fractions.get(part) ?? 0));
			}
		}

		const left = awaited.reduce((sum, part) => sum + (parts[part]!.bytes * (1 - (fractions.get(part) ?? 0))), 0);
		return fractions.size > 0 ? {phase, done: Math.round(total - left), total} : undefined;
	};
}
