// Parts run on other hosts, so they report their progress through files. A failure here never fails a part.
import {readFile, writeFile} from '../../storage/files.js';
import type {Progress} from '../../engine/control.js';
import type {PlanDirectory} from './directory.js';
import type {SavedPlan} from './saved-plan.js';

const intervalMilliseconds = 1000;

export function createProgressWriter(directory: PlanDirectory, part: number): (progress: Progress) => void {
	let writtenAt = -Infinity;
	return ({done, total}) => {
		if (performance.now() - writtenAt >= intervalMilliseconds) {
			writtenAt = performance.now();
			try {
				writeFile(directory.progress(part), String(done / Math.max(1, total)));
			} catch {
				// The next report tries again.
			}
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
			const fraction = records.has(part) ? 1 : readFraction(directory.progress(part));
			// A file that is just being rewritten reads as 0.
			if (fraction !== undefined) {
				fractions.set(part, Math.max(fraction, fractions.get(part) ?? 0));
			}
		}

		const left = awaited.reduce((sum, part) => sum + (parts[part]!.bytes * (1 - (fractions.get(part) ?? 0))), 0);
		return fractions.size > 0 ? {phase, done: Math.round(total - left), total} : undefined;
	};
}

function readFraction(file: string): number | undefined {
	try {
		return Number(readFile(file).toString()) || 0;
	} catch {
		return undefined;
	}
}
