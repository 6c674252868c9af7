import type {AssessedSave} from './verifier.js';

const growthMilliseconds = 3000;
const stretchMilliseconds = 60_000;
/** A smaller save has landed before a job could stand aside for it. */
const smallestBytes = 16 * (2 ** 20);

/** When a save of a run last grew that is not whole yet, and is or will be large enough for jobs to slow it down. */
export function lastGrowthOf(saves: AssessedSave[]): number | undefined {
	const isLarge = saves.some(({row}) => (row.save.fileSummary?.bytes ?? 0) >= smallestBytes);
	const landing = saves.filter(({row: {status, save: {metadata}}, watched}) =>
		status === 'writing' && !(watched.hasCurrentMetadata && metadata?.format !== undefined && !metadata.problem));
	return isLarge && landing.length > 0 ? Math.max(...landing.map(({watched}) => watched.grewAt ?? 0)) : undefined;
}

/**
Says whether background work should stand aside for a save, given when an unfinished one last grew.

A trainer that never stops writing must not stop the work for good: after a minute of waiting it gets a minute to run.
*/
export function createYieldPolicy(): (grewAt: number | undefined, now: number) => boolean {
	let since: number | undefined;
	return (grewAt, now) => {
		const isLanding = grewAt !== undefined && now - grewAt < growthMilliseconds;
		since = isLanding ? since ?? now : undefined;
		return since !== undefined && (now - since) % (2 * stretchMilliseconds) < stretchMilliseconds;
	};
}
