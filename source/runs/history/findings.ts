// Finds where a run went wrong, from the statistics of its saves and the trainer's log.
import {plural} from '../../core/text.js';
import {nameOfPart} from '../anomalies.js';
import {describeChange, findJumps, modelJumpLimits} from '../jumps.js';
import type {Trouble} from '../logs/run-log.js';
import {describeTrouble} from '../wording.js';
import type {Sample} from './samples.js';
import type {Finding} from './result.js';
import type {Sign, TensorTrack} from './track.js';
import type {Tracks} from './tracks.js';

/** Earliest first. */
export function findTrouble({samples, sound, interval, all: tracks}: Tracks, troubles: Trouble[]): Finding[] {
	const currentTracks = tracks.filter(({last}) => last === sound.at(-1));
	const isModelMoving = currentTracks.some(({unchanged}) => unchanged.intervals === 0);
	const trainedExperts = new Set(tracks.filter(track => track.isTrainedExpert).map(({tensor}) => tensor));
	const signs = [
		...tracks.flatMap(track => track.signs(isModelMoving, trainedExperts)),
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

function wholeFreezeOf(samples: Sample[], tracks: TensorTrack[], interval: number): Sign | undefined {
	const still = tracks.map(({unchanged}) => unchanged.intervals).toSorted((a, b) => a - b)[0] ?? 0;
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

	const {name, step, faultyTensor: tensor, faultyExpert: expert} = sample;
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
