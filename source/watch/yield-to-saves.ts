const growthMilliseconds = 10_000;
const stretchMilliseconds = 60_000;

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
