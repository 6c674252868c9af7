// Turns a timeline's tracks into what users see: curves under their names, by steps, and the saves' scores.
import {groupBy} from '../../core/collections.js';
import {joinTroubles} from './detector.js';
import type {LogAxis} from './formats/log-format.js';
import {findRollbacks} from './rollbacks.js';
import type {CurvePoint, LogRequest, LoggedSave, Rollback, RunLog, Trouble} from './run-log.js';
import {isEvaluation, isReward, isScore, standardNames, trainerNameOf} from './tags.js';
import {type Timeline, positionOn} from './timeline.js';
import type {Track} from './track.js';

export type TimelineReport = Omit<RunLog, 'files' | 'problem' | 'plannedSteps' | 'pulse'> & {
	/** The track that shows best how the run advances. */
	lead?: Track;
};

/** Under limits, the curves besides the standard ones and the wanted one get at most this many points. */
const pointsOfMinorCurves = 256;

export function reportOn(timeline: Timeline, {saves, limits}: LogRequest): TimelineReport {
	const toSteps = {
		step: (step: number) => step,
		samples: axisMap('samples', saves),
		batches: axisMap('batches', saves),
	};
	const tracks = [...timeline.tracks.values()].filter(({axis, curve}) => toSteps[axis] && curve.lastStep > -Infinity);
	const names = namesOf(tracks);
	const stepOn = ({axis}: Track, position: number): number => toSteps[axis]!(position);
	const priorityOf = (name: string): number => {
		const tests = [...standardNames.map(standard => name === standard), name === limits?.wanted];
		return [...tests, isReward(name), isEvaluation(name) && isScore(name), isScore(name), true].indexOf(true);
	};

	const ranked = [...names].map(([track, name]) => ({track, name, priority: priorityOf(name)}))
		.toSorted((a, b) => a.priority - b.priority);
	const curves = ranked.slice(0, limits?.curves).map(({track, name, priority}): [string, CurvePoint[]] => {
		const isMinor = priority > standardNames.length;
		const most = limits && Math.min(limits.points, isMinor ? pointsOfMinorCurves : Infinity);
		return [name, track.curve.points(most).map(([position, value]) => [stepOn(track, position), value])];
	});

	const scored = ranked.filter(({name}) => isScore(name));
	const scores = saves.map((save): [string, Record<string, number>] => {
		const values = timeline.valuesAt(save);
		const known = scored.filter(({track}) => Number.isFinite(values.get(track)));
		return [save.path, Object.fromEntries(known.map(({track, name}) => [name, values.get(track)!]))];
	});

	const judged = ranked.filter(({name}) => name === 'loss' || name === 'grad_norm').map(({track}) => track);
	const inSteps = (track: Track, trouble: Trouble): Trouble => ({
		...trouble,
		step: stepOn(track, trouble.step),
		lastCalmStep: stepOn(track, trouble.lastCalmStep),
		endStep: trouble.endStep && stepOn(track, trouble.endStep),
	});
	const troubles = judged.flatMap(track => track.detector?.troubles.map(trouble => inSteps(track, trouble)) ?? []);
	const rollbacksOf = (track: Track): Rollback[] => {
		const placed = saves.map(save => ({position: positionOn(track.axis, save) ?? 0, writtenAt: save.writtenAt}));
		const log = {first: track.firstPosition, last: track.curve.lastStep, time: track.time};
		return findRollbacks(track.restarts, log, placed).map(({position, at, divergence}) =>
			({step: stepOn(track, position), at, divergence: divergence && inSteps(track, divergence)}));
	};

	const [lead] = (judged.length > 0 ? judged : tracks).toSorted((a, b) => b.curve.count - a.curve.count);
	const [from, to] = lead?.recentSpan ?? [];
	const steps = lead && from && to && stepOn(lead, to.position) - stepOn(lead, from.position);
	const step = lead && stepOn(lead, lead.curve.lastStep);
	return {
		curves: Object.fromEntries(curves),
		scores: Object.fromEntries(scores),
		troubles: joinTroubles(troubles),
		// The loss comes first among them.
		rollbacks: judged[0]?.restarts.length ? rollbacksOf(judged[0]) : undefined,
		step,
		stepsPerSecond: steps ? steps * 1000 / (to.time - from.time) : undefined,
		// The Trainer logs its total time when it has finished.
		hasEnded: ranked.some(({track, name}) => name === 'train_runtime' && track.curve.lastStep >= step!),
		lead,
	};
}

function namesOf(tracks: Track[]): Map<Track, string> {
	const tags = new Set(tracks.map(({tag}) => tag));
	const isTrainers = tags.has('train/loss') && tags.has('train/learning_rate')
		&& [...tags].every(tag => /^(?:train|eval|test|profiling)\//.test(tag));
	const names = new Map(tracks.map(track => {
		// Lightning adds `_epoch` to a value that it also logs at each step, and monitors it under the plain name.
		const plain = track.axis === 'batches' && !track.standardName ? track.tag.replace(/_epoch$/, '') : track.tag;
		return [track, isTrainers ? trainerNameOf(track.tag) : (tags.has(plain) ? track.tag : plain)];
	}));

	for (const [standardName, rivals] of groupBy(tracks, track => track.standardName)) {
		if (standardName !== undefined) {
			const [chosen] = rivals.toSorted((a, b) =>
				Number(b.tag === standardName) - Number(a.tag === standardName)
				|| b.curve.count - a.curve.count
				|| a.tag.length - b.tag.length);
			names.set(chosen!, standardName);
		}
	}

	return names;
}

/**
Gives the step for a position on another axis. It is exact at each save, even if the batch size has changed, and linear
between them. Undefined until a save shows how the two relate.
*/
function axisMap(axis: LogAxis, saves: LoggedSave[]): ((position: number) => number) | undefined {
	const known = saves.map(save => ({position: positionOn(axis, save) ?? 0, step: save.step}));
	const byPosition = new Map(known.filter(({position}) => position > 0).map(point => [point.position, point]));
	const points = [{position: 0, step: 0}, ...[...byPosition.values()].toSorted((a, b) => a.position - b.position)];
	if (points.every(({position, step}) => position === step)) {
		return axis === 'samples' && points.length === 1 ? undefined : position => position;
	}

	return position => {
		const next = points.findIndex((point, index) => index > 0 && point.position >= position);
		const [from, to] = next === -1 ? points.slice(-2) : points.slice(next - 1, next + 1);
		const [steps, span] = [to!.step - from!.step, to!.position - from!.position];
		return from!.step + Math.ceil((position - from!.position) * steps / span);
	};
}
