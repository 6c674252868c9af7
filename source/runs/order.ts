// The order of a run's saves: by step, and never by name. Times decide only where a final model goes.
import {compareNaturally} from '../core/text.js';
import {type Save, stepOf} from './save.js';

const newest = Number.MAX_SAFE_INTEGER;
const oldest = -1;
const finalName = /final|^last|^latest|^(?:adapter_|pytorch_)?model\.(?:safetensors|bin|pt|pth)$/i;

/** Files that were written this close together may have been written in either order, as by a copy. */
export const sameTimeMilliseconds = 10_000;

export const writeTimeOf = ({fileSummary}: Save): number => fileSummary?.writtenAt ?? 0;

const slowCopyBytesPerMillisecond = 50_000;

/** A copy writes one save straight after another, while a trainer pauses between them. */
export function couldBeOneCopy(saves: Array<{writtenAt: number; bytes: number}>): boolean {
	const byTime = saves.toSorted((a, b) => a.writtenAt - b.writtenAt);
	return byTime.slice(1).every(({writtenAt, bytes}, index) =>
		writtenAt - byTime[index]!.writtenAt <= sameTimeMilliseconds + (bytes / slowCopyBytesPerMillisecond));
}

/** Oldest first. At one step, the trainer's own save comes after any copy of it or link to it. */
export function sortByStep<Item extends {save: Save}>(items: readonly Item[]): Item[] {
	const places = placesOf(items.map(({save}) => save));
	return items.toSorted(({save: a}, {save: b}) =>
		places.get(a)! - places.get(b)!
		|| rankAtOneStep(a) - rankAtOneStep(b)
		|| (a.kind === 'other' ? writeTimeOf(a) - writeTimeOf(b) : 0)
		|| (a.number ?? 0) - (b.number ?? 0)
		|| compareNaturally(a.name, b.name));
}

function rankAtOneStep({kind, isLink, isInSeries}: Save): number {
	if (isLink || kind === 'other' || kind === 'staging') {
		return 0;
	}

	return isInSeries ? 2 : 1;
}

function placesOf(saves: Save[]): Map<Save, number> {
	const places = new Map<Save, number>();
	const numbered = saves.filter(({number}) => number !== undefined).toSorted((a, b) => a.number! - b.number!);
	const seriesWithSteps = new Set(numbered.filter(save => stepOf(save) !== undefined).map(({series}) => series));
	const lastSteps = new Map<string | undefined, number>();
	for (const save of numbered) {
		// Where names count epochs or saves, one that is half written has no step yet. It goes after the one before.
		const step = stepOf(save) ?? lastSteps.get(save.series) ?? oldest;
		lastSteps.set(save.series, step);
		places.set(save, seriesWithSteps.has(save.series) ? step : save.number!);
	}

	for (const save of saves.filter(({number}) => number === undefined)) {
		places.set(save, stepOf(save) ?? placeWithoutStep(save, numbered, places));
	}

	return places;
}

function placeWithoutStep(save: Save, numbered: Save[], places: Map<Save, number>): number {
	if (save.kind === 'manifest') {
		return save.metadata?.format ? oldest : newest;
	}

	if (save.isLink || !finalName.test(save.name)) {
		return oldest;
	}

	// A final model follows every save, unless the run was continued after it.
	const firstLater = numbered.find(other => writeTimeOf(other) > writeTimeOf(save) + sameTimeMilliseconds);
	return firstLater && save.fileSummary ? places.get(firstLater)! - 0.5 : newest;
}
