// Finds where a run went wrong, from the statistics of its saves and the trainer's log.
import {plural} from '../../core/text.js';
import {type Statistics, deadKindOf, hasFloatDtype} from '../ledger/statistics.js';
import {nameOfPart} from '../anomalies.js';
import {type JumpLimits, describeChange, findJumps, modelJumpLimits, usualInterval} from '../jumps.js';
import type {Trouble} from '../logs/run-log.js';
import {describeTrouble} from '../wording.js';
import type {Sample} from './samples.js';
import type {Finding} from './schema.js';

/** What one tensor, the whole model or the log shows. */
type Sign = Omit<Finding, 'tensors'>;

type Measures = Statistics[string];

/** The values of one tensor, or of one expert of a fused tensor, in each save that has it. */
type Track = {tensor: string; expert?: number; points: Array<{sample: Sample; measures: Measures}>};

// One tensor's norm wanders more than the model's. A tensor that starts at zero grows many times over at first.
const tensorJumpLimits: JumpLimits = {least: 0.25, leastAtFirst: 9};
/** A change counts only if it is this large beside the median tensor's norm, since a tiny bias can do anything. */
const leastShareOfMedianNorm = 0.1;

/** Earliest first. */
export function findTrouble(samples: Sample[], troubles: Trouble[]): Finding[] {
	// Beside a NaN in the weights, the norms mean nothing.
	const sound = samples.filter(({statistics}) => statistics && Object.values(statistics).every(({nan}) => nan === 0));
	const interval = usualInterval(samples.map(({step}) => step));
	const tracks = tracksOf(sound);
	const currentTracks = tracks.filter(({points}) => points.at(-1)?.sample === sound.at(-1));
	const isModelMoving = currentTracks.some(track => stillIntervals(track) === 0);
	const firstNorms = Object.values(sound[0]?.statistics ?? {}).map(({norm}) => norm ?? 0);
	const leastJump = leastShareOfMedianNorm * medianOf(firstNorms);

	const ofTensors = tracks.flatMap(track => {
		const death = deathOf(track);
		const jump = jumpOf(track, interval, leastJump);
		const others = [death ?? (isModelMoving ? freezeOf(track) : undefined), infinityOf(track)];
		return [death && jump && jump.step >= death.step ? undefined : jump, ...others];
	});
	const signs = [
		...ofTensors,
		isModelMoving ? undefined : wholeFreezeOf(sound, currentTracks, interval),
		nonFiniteOf(samples.find(({status}) => status === 'non-finite')),
		...troubles.map(trouble => signOfTrouble(trouble, samples)),
	].filter(sign => sign !== undefined);

	const modelJump = modelJumpOf(sound, interval);
	if (modelJump && !signs.some(({step}) => step === modelJump.step)) {
		signs.push(modelJump);
	}

	return groupSigns(signs, samples);
}

function tracksOf(samples: Sample[]): Track[] {
	const tracks = new Map<string, Track>();
	for (const sample of samples) {
		const floats = Object.entries(sample.statistics ?? {}).filter(([, measures]) => hasFloatDtype(measures));
		for (const [tensor, whole] of floats) {
			for (const [index, part] of (whole.experts ?? [whole]).entries()) {
				const expert = whole.experts && index;
				const track = tracks.get(`${expert} ${tensor}`) ?? {tensor, expert, points: []};
				tracks.set(`${expert} ${tensor}`, track);
				track.points.push({sample, measures: {dtype: whole.dtype, ...part}});
			}
		}
	}

	return [...tracks.values()];
}

function signOf(kind: Finding['kind'], {tensor, expert}: Track, {name, step}: Sample, statement: string): Sign {
	return {kind, tensor, expert, save: name, step, message: `${nameOfPart({tensor, expert})} ${statement}`};
}

function deathOf(track: Track): Sign | undefined {
	const {points} = track;
	const isDead = points.map(({measures}) => deadKindOf(measures) !== undefined);
	const death = points.find((_, index) => isDead[index] === true && isDead[index - 1] === false);
	const kind = death && deadKindOf(death.measures);
	return death && kind && signOf(kind, track, death.sample, `turned to ${kind}`);
}

/** A mask may hold infinities from the start. */
function infinityOf(track: Track): Sign | undefined {
	const first = track.points[0]!.measures.inf === 0 ? track.points.find(({measures}) => measures.inf > 0) : undefined;
	return first && signOf('non-finite', track, first.sample, 'has infinite values');
}

function jumpOf(track: Track, interval: number, leastJump: number): Sign | undefined {
	const norms = track.points.map(({sample, measures}) => ({step: sample.step, norm: measures.norm ?? Number.NaN}));
	const isLarge = (at: number): boolean => Math.abs(norms[at]!.norm - norms[at - 1]!.norm) > leastJump;
	const index = findJumps(norms, interval, tensorJumpLimits).find(at => isLarge(at));
	if (index === undefined) {
		return undefined;
	}

	const change = describeChange(norms[index - 1]!.norm, norms[index]!.norm);
	return signOf('jump', track, track.points[index]!.sample, `jumped: its norm went ${change}`);
}

function modelJumpOf(samples: Sample[], interval: number): Sign | undefined {
	const norms = samples.map(({step, norm}) => ({step, norm: norm ?? Number.NaN}));
	const [index] = findJumps(norms, interval, modelJumpLimits);
	if (index === undefined) {
		return undefined;
	}

	const {name, step} = samples[index]!;
	const message = `the norm of the whole model went ${describeChange(norms[index - 1]!.norm, norms[index]!.norm)}`;
	return {kind: 'jump', tensor: null, save: name, step, message};
}

/** How many of its last intervals between saves a track has spent without changing. */
function stillIntervals({points}: Track, isStill = isUnchanged): number {
	const lastMove = points.findLastIndex(({measures}, index) =>
		index > 0 && !isStill(points[index - 1]!.measures, measures));
	return points.length - 1 - Math.max(0, lastMove);
}

function isUnchanged(before: Measures, after: Measures): boolean {
	return before.checksum === after.checksum && before.norm === after.norm && before.max_abs === after.max_abs;
}

/**
An expert that gets no tokens is still subject to weight decay, since it shares a parameter with the others. That scales
all its values alike, so its norm and its largest value shrink by the same factor.
*/
function isOnlyDecayed(before: Measures, after: Measures): boolean {
	const normChange = Math.log((after.norm ?? Number.NaN) / (before.norm ?? Number.NaN));
	const largestChange = Math.log((after.max_abs ?? Number.NaN) / (before.max_abs ?? Number.NaN));
	return isUnchanged(before, after) || (normChange < 0 && Math.abs(largestChange - normChange) < 0.01 * -normChange);
}

/** How many still intervals it takes to be sure. Small updates are rounded away in half precision, and beside 1.0. */
function intervalsToBeFrozen({tensor, points}: Track): number {
	const isHalfPrecision = !/^F(?:32|64)$/.test(points[0]!.measures.dtype ?? 'F32');
	const isNormOrBias = /norm|(?:^|[._])(?:ln|bn)|bias|scale/i.test(tensor);
	if (isHalfPrecision && isNormOrBias) {
		return Infinity;
	}

	return isHalfPrecision || isNormOrBias ? 2 : 1;
}

function freezeOf(track: Track): Sign | undefined {
	const {expert, points} = track;
	const decayed = expert === undefined ? 0 : stillIntervals(track, isOnlyDecayed);
	const unchanged = stillIntervals(track);
	const still = decayed >= 2 ? decayed : unchanged;
	if (still < intervalsToBeFrozen(track) || deadKindOf(points.at(-1)!.measures)) {
		return undefined;
	}

	// A tensor that never moved was frozen on purpose. One expert cannot be, while the rest of its tensor trains.
	const hasNeverMoved = still === points.length - 1;
	if (hasNeverMoved && (expert === undefined || !hasTrainedExpert(track))) {
		return undefined;
	}

	const since = points.at(-1 - still)!.sample.step;
	const statement = `has not moved since step ${since}${still > unchanged ? ', except by weight decay' : ''}`;
	return signOf('frozen', track, points.at(-still)!.sample, statement);
}

function hasTrainedExpert({tensor, points}: Track): boolean {
	const [earlier = [], later = []] = points.slice(-2).map(({sample}) => sample.statistics?.[tensor]?.experts);
	return later.some((measures, index) => earlier[index] !== undefined && !isOnlyDecayed(earlier[index], measures));
}

function wholeFreezeOf(samples: Sample[], tracks: Track[], interval: number): Sign | undefined {
	const still = tracks.map(track => stillIntervals(track)).toSorted((a, b) => a - b)[0] ?? 0;
	const [lastMoved, first] = [samples.at(-1 - still), samples.at(-still)];
	// A last few steps at a learning rate of zero change nothing, and that is no fault.
	if (still === 0 || !lastMoved || !first || samples.at(-1)!.step - lastMoved.step < interval) {
		return undefined;
	}

	const message = `no weight has moved since step ${lastMoved.step}`;
	return {kind: 'frozen', tensor: null, save: first.name, step: first.step, message};
}

function nonFiniteOf(sample: Sample | undefined): Sign | undefined {
	if (!sample) {
		return undefined;
	}

	const {name, step, faultyTensor: tensor} = sample;
	const index = sample.statistics?.[tensor ?? '']?.experts?.findIndex(({nan}) => nan > 0);
	const expert = index === -1 ? undefined : index;
	const part = tensor === null ? 'the save' : nameOfPart({tensor, expert});
	return {kind: 'non-finite', tensor, expert, save: name, step, message: `${part} is not finite`};
}

/** A spike that was over before the next save has left no mark on any. */
function signOfTrouble(trouble: Trouble, samples: Sample[]): Sign | undefined {
	const {step, lastCalmStep, endStep = Infinity, peak} = trouble;
	const sample = samples.find(candidate => candidate.step > lastCalmStep);
	if (endStep <= (sample?.step ?? Number.MAX_VALUE)) {
		return undefined;
	}

	const kind = Number.isFinite(peak) ? 'jump' : 'non-finite';
	return {
		kind,
		tensor: null,
		save: sample?.name ?? null,
		step: sample?.step ?? step,
		message: describeTrouble(trouble),
	};
}

/** Signs of one kind in one save are one event. So are jumps in one save after another, as a divergence spreads. */
function groupSigns(signs: Sign[], samples: Sample[]): Finding[] {
	const events: Sign[][] = [];
	for (const sign of signs.toSorted((a, b) => a.step - b.step)) {
		const since = sign.kind === 'jump'
			? samples.findLast(({step}) => step < sign.step)?.step ?? sign.step
			: sign.step;
		const event = events.findLast(([first]) => first!.kind === sign.kind);
		if (event && event.at(-1)!.step >= since) {
			event.push(sign);
		} else {
			events.push([sign]);
		}
	}

	return events.map(event => {
		const {kind, save, step} = event[0]!;
		const tensors = event.flatMap(({tensor, expert, step, message}) =>
			tensor === null ? [] : {tensor, expert, step, message});
		const {tensor = null, expert, message: ofTensor} = tensors[0] ?? {};
		const others = tensors.length > 1 ? `, and likewise ${plural(tensors.length - 1, 'other tensor')}` : '';
		const clauses = [event.find(sign => sign.tensor === null)?.message, ofTensor && ofTensor + others];
		return {kind, tensor, expert, save, step, message: clauses.filter(Boolean).join('; '), tensors};
	});
}

const medianOf = (values: number[]): number => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)] ?? 0;
