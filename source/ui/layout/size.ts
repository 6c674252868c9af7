/** In terminal cells. */
export type Size = {width: number; height: number};

/** `least` wins if the two bounds cross. */
export const clamp = (value: number, least: number, most: number): number => Math.max(least, Math.min(most, value));

/** Like `Math.max`, for more values than a call can take. It is 0 if there are none. */
export function largest(values: readonly number[]): number {
	let most = 0;
	for (const value of values) {
		most = Math.max(most, value);
	}

	return most;
}
