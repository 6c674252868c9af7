// Tells a jump in a norm from its ordinary drift. Changes are judged per step, so a gap between saves is no jump.

export type NormSample = {step: number; norm: number};

export type JumpLimits = {
	/** The least relative change within one usual interval between saves that can be a jump. */
	least: number;
	/** The same for the first change, which has no earlier one to be compared with. */
	leastAtFirst: number;
};

/** A jump is also this many times as fast as the fastest of the last few changes. */
const timesTheUsual = 5;
const changesCompared = 3;

/** The steps between two saves, where the trainer's rotation has left no gap. */
export function usualInterval(steps: number[]): number {
	const gaps = steps.map((step, index) => step - (steps[index - 1] ?? 0)).filter(gap => gap > 0);
	return gaps.toSorted((a, b) => a - b)[Math.floor((gaps.length - 1) / 2)] ?? 1;
}

/** The indexes of the samples at which the norm has jumped. They run in order of step. */
export function findJumps(samples: NormSample[], interval: number, {least, leastAtFirst}: JumpLimits): number[] {
	const jumps: number[] = [];
	const rates: number[] = [];
	for (const [index, {step, norm}] of samples.entries()) {
		const before = samples[index - 1];
		const change = before ? Math.abs(Math.log(norm / before.norm)) : Number.NaN;
		if (!before || !Number.isFinite(change)) {
			continue;
		}

		const rate = change / Math.max(interval, step - before.step);
		const isLarge = rate * interval > Math.log1p(rates.length > 0 ? least : leastAtFirst);
		if (isLarge && rates.slice(-changesCompared).every(earlier => rate > timesTheUsual * earlier)) {
			jumps.push(index);
		}

		rates.push(rate);
	}

	return jumps;
}

export const modelJumpLimits: JumpLimits = {least: 0.1, leastAtFirst: 0.5};

/** `up 49%` */
export function describeChange(before: number, after: number): string {
	return `${after > before ? 'up' : 'down'} ${Math.round(Math.abs((after / before) - 1) * 100)}%`;
}
