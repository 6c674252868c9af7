// Finds spikes and divergence in a loss or a gradient norm. It judges each point as it comes, before any thinning.
import type {CurvePoint, Trouble} from './run-log.js';

/** The level and its noise are known after this many points. */
const warmUpPoints = 8;
/** Until then, only a loss that is well above zero is judged, and it must multiply. */
const earlyLoss = {points: 3, least: 0.5, times: 3};
/** The weight of a new point in the level. */
const smoothing = 0.1;
/** The noise is the highest that a point has lately risen above the level. It fades by this factor with each point. */
const fading = 0.998;
/** A spike rises this many times the noise, and more while few points have been seen. */
const timesTheNoise = {loss: 3, grad_norm: 4};
/** Small batches make noise with a long tail. So a spike is also this many times the jitter, up to a factor. */
const timesTheJitter = 4.5;
const mostByJitter = 40;
/** And it rises by this share of the level. */
const leastRise = {loss: 0.25, grad_norm: 4};
/** A loss near zero multiplies at one hard batch, so a rise must also be this share of the first level. */
const leastShareOfStart = 0.05;
const leastLoss = 0.005;
/** A loss that climbs slowly has diverged once its level is this share above its lowest. */
const leastClimb = 0.75;
/** A spike that lasts this many points has not come back. */
const pointsToStay = 8;
/** A loss scaler skips steps with an infinite gradient now and then, and many in a row at the start. */
const overflowsAllowed = {later: 4, atStart: 32};
const mostTroubles = 100;
const pointsPerMark = 16;
const mostMarks = 256;

type State = {
	step: number;
	count: number;
	level: number;
	noise: number;
	/** The usual size of the logarithm of one point over the one before. */
	jitter: number;
	lastValue: number;
	startLevel: number;
	/** A loss that starts at about zero or falls below it, as in reinforcement learning, says little by its size. */
	isNearZero: boolean;
	/** The lowest level so far, and the noise and step when the loss was last near it. */
	lowest: number;
	noiseAtLowest: number;
	stepAtLowest: number;
	stepAfterLowest: number;
	/** The stretch of high or non-finite points that is under way. It ends below `limit`. */
	open: {trouble: Trouble; points: number; limit: number} | undefined;
	past: readonly Trouble[];
};

const initialState: State = {
	step: -Infinity,
	count: 0,
	level: 0,
	noise: 0,
	jitter: 0,
	lastValue: 0,
	startLevel: 0,
	isNearZero: false,
	lowest: Infinity,
	noiseAtLowest: 0,
	stepAtLowest: 0,
	stepAfterLowest: 0,
	open: undefined,
	past: [],
};

export class Detector {
	private readonly metric: Trouble['metric'];
	private state = {...initialState};
	/** Earlier states, to go back to when the run does. */
	private marks: State[] = [];
	private pointsSeen = 0;

	constructor(metric: Trouble['metric']) {
		this.metric = metric;
	}

	/** Earliest first. */
	get troubles(): Trouble[] {
		const {past, open} = this.state;
		return open && this.counts(open) ? [...past, this.describe(open)] : [...past];
	}

	add(step: number, value: number): void {
		const {state} = this;
		// Reinforcement learning has no gradient for as long as all its samples get the same reward.
		if (value === 0 && this.metric === 'grad_norm') {
			return;
		}

		if (state.open) {
			this.goOn(state.open, step, value);
		} else if (Number.isFinite(value) && value <= this.ceiling()) {
			this.learn(step, value);
		} else {
			const limit = (state.level + this.ceiling()) / 2;
			this.begin({step, lastCalmStep: Math.min(state.step, step - 1), level: state.level, peak: value}, limit);
		}

		state.step = step;
		if (++this.pointsSeen % pointsPerMark === 0) {
			this.mark();
		}
	}

	/** Forgets all from a step on. `remaining` are the curve's points before it. */
	rewind(step: number, remaining: CurvePoint[]): void {
		this.marks = this.marks.filter(mark => mark.step < step);
		this.state = {...this.marks.at(-1) ?? initialState};
		const {step: markedStep} = this.state;
		for (const point of remaining.filter(([later]) => later > markedStep)) {
			this.add(...point);
		}
	}

	/** The highest value that is no spike. */
	private ceiling(): number {
		const {count, level, noise, jitter, startLevel, isNearZero} = this.state;
		const byJitter = level * Math.min(Math.exp(timesTheJitter * jitter * (1 + (2 / count))), mostByJitter);
		if (count < warmUpPoints) {
			const isTelling = this.metric === 'loss' && !isNearZero && count >= earlyLoss.points
				&& level >= earlyLoss.least;
			return isTelling ? Math.max(earlyLoss.times * level, byJitter) : Infinity;
		}

		const byNoise = timesTheNoise[this.metric] * (1 + (warmUpPoints / count)) * noise;
		if (isNearZero) {
			return level + Math.max(3 * byNoise, 1, Math.abs(level));
		}

		const byStart = this.metric === 'loss' ? leastShareOfStart * startLevel : 0;
		return Math.max(level + Math.max(byNoise, leastRise[this.metric] * level, byStart), byJitter);
	}

	private learn(step: number, value: number): void {
		const {state} = this;
		const rise = state.count === 0 ? 0 : value - state.level;
		state.count++;
		// A falling curve lies below its level all the time, so a dip is no noise.
		state.noise = Math.max(rise, state.noise * fading);
		if (value > 0 && state.lastValue > 0) {
			const change = Math.abs(Math.log(value / state.lastValue));
			state.jitter += (change - state.jitter) * Math.max(smoothing / 4, 1 / (state.count - 1));
		}

		state.lastValue = value;
		state.level += (value - state.level) * Math.max(smoothing, 1 / state.count);
		state.isNearZero ||= this.metric === 'loss' && value < (state.count <= warmUpPoints ? leastLoss : 0);
		if (state.count <= warmUpPoints) {
			state.startLevel = state.level;
		} else if (this.metric === 'loss' && !state.isNearZero) {
			this.watchClimb(step, value);
		}
	}

	/** A slow climb takes the level along, so that no one point stands out. */
	private watchClimb(step: number, value: number): void {
		const {state} = this;
		if (state.level <= state.lowest + (state.noiseAtLowest / 2)) {
			state.lowest = Math.min(state.lowest, state.level);
			state.noiseAtLowest = state.noise;
			state.stepAtLowest = step;
			return;
		}

		if (state.step === state.stepAtLowest) {
			state.stepAfterLowest = step;
		}

		const {lowest, noiseAtLowest, startLevel} = state;
		const climb = Math.max(
			leastClimb * lowest,
			timesTheNoise.loss * noiseAtLowest,
			2 * leastShareOfStart * startLevel,
		);
		if (state.level > lowest + climb) {
			const start = {step: state.stepAfterLowest, lastCalmStep: state.stepAtLowest, level: lowest, peak: value};
			state.level = lowest;
			state.noise = noiseAtLowest;
			this.begin(start, lowest + (climb / 2), pointsToStay);
		}
	}

	private begin(start: Omit<Trouble, 'kind' | 'metric'>, limit: number, points = 1): void {
		const level = this.state.count > 0 ? start.level : undefined;
		this.state.open = {trouble: {...start, level, kind: 'spike', metric: this.metric}, points, limit};
	}

	private goOn(open: NonNullable<State['open']>, step: number, value: number): void {
		const {state} = this;
		const {trouble, points, limit} = open;
		// A gradient norm that settles higher is a new level, and no harm in itself.
		const hasSettled = this.metric === 'grad_norm' && points >= pointsToStay;
		if (!Number.isFinite(value) || (value > limit && !hasSettled)) {
			const peak = Number.isFinite(value) && Number.isFinite(trouble.peak)
				? Math.max(value, trouble.peak)
				: value;
			state.open = {trouble: {...trouble, peak}, points: points + 1, limit};
			return;
		}

		if (this.counts(open)) {
			state.past = [...state.past, {...trouble, endStep: step}].slice(-mostTroubles);
		}

		// A run that is given to spikes is told of the next one only if that is at least half as high.
		const rise = Number.isFinite(trouble.peak) ? trouble.peak - state.level : 0;
		state.noise = Math.max(state.noise, Math.min(rise / (2 * timesTheNoise[this.metric]), 2 * state.noise));
		state.level = value > limit ? value : state.level;
		state.open = undefined;
		this.learn(step, value);
	}

	private counts({trouble, points}: NonNullable<State['open']>): boolean {
		const allowed = this.state.count === 0 ? overflowsAllowed.atStart : overflowsAllowed.later;
		return this.metric === 'loss' || Number.isFinite(trouble.peak) || points > allowed;
	}

	private describe({trouble, points}: NonNullable<State['open']>): Trouble {
		const hasDiverged = !Number.isFinite(trouble.peak) || (this.metric === 'loss' && points >= pointsToStay);
		return hasDiverged ? {...trouble, kind: 'diverged'} : trouble;
	}

	private mark(): void {
		if (this.marks.push({...this.state}) > mostMarks) {
			this.marks = this.marks.filter((_, index) => index % 2 === 1 || index > mostMarks / 2);
		}
	}
}

/** A spike in the loss and in the gradient norm at once is one event, which is told by the worse of the two. */
export function joinTroubles(troubles: Trouble[]): Trouble[] {
	const weightOf = ({kind, metric}: Trouble): number => (kind === 'diverged' ? 2 : 0) + (metric === 'loss' ? 1 : 0);
	const joined: Trouble[] = [];
	for (const trouble of troubles.toSorted((a, b) => a.step - b.step)) {
		const last = joined.at(-1);
		if (!last || trouble.lastCalmStep >= (last.endStep ?? Infinity)) {
			joined.push(trouble);
			continue;
		}

		const end = Math.max(last.endStep ?? Infinity, trouble.endStep ?? Infinity);
		const worse = weightOf(trouble) > weightOf(last) ? trouble : last;
		const {step, lastCalmStep} = last;
		joined[joined.length - 1] = {...worse, step, lastCalmStep, endStep: end === Infinity ? undefined : end};
	}

	return joined;
}
