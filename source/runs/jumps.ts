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

/** Takes the norms of one series, in order of step. */
export class JumpFinder {
	private step = 0;
	private norm = Number.NaN;
	/** The last few rates of change, the newest first. */
	private readonly rates = Array.from({length: changesCompared}, () => -Infinity);

	/** Whether this norm is a jump from the one before. */
	add(step: number, norm: number, interval: number, {least, leastAtFirst}: JumpLimits): boolean {
		const {rates} = this;
		const rate = Math.abs(Math.log(norm / this.norm)) / Math.max(interval, step - this.step);
		this.step = step;
		this.norm = norm;
		if (!Number.isFinite(rate)) {
			return false;
		}

		const isJump = rates.every(earlier => rate > timesTheUsual * earlier)
			&& rate * interval > Math.log1p(rates[0] === -Infinity ? leastAtFirst : least);
		rates.pop();
		rates.unshift(rate);
		return isJump;
	}
}

/** The indexes of the samples at which the norm has jumped. They run in order of step. */
export function findJumps(samples: NormSample[], interval: number, limits: JumpLimits): number[] {
	const finder = new JumpFinder();
	return samples.flatMap(({step, norm}, index) => finder.add(step, norm, interval, limits) ? index : []);
}

export const modelJumpLimits: JumpLimits = {least: 0.1, leastAtFirst: 0.5};

/** `up 49%` */
export function describeChange(before: number, after: number): string {
	return `${after > before ? 'up' : 'down'} ${Math.round(Math.abs((after / before) - 1) * 100)}%`;
}
