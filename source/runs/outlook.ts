import type {Row} from './rows.js';
import {isAlias, placeOf, stepOf} from './save.js';
import {type Status, isBad, isUnfinished} from './status.js';
import {type Tracker, isNamedBy} from '../trainers/trackers.js';

/** One finished save, remembered after the trainer has rotated it away. */
export type Point = {
	name: string;
	place: number;
	step?: number;
	time: number;
	bytes: number;
	loss?: number;
	norm?: number;
	metrics?: Row['metrics'];
};

/** `idle`: nothing is being saved, and the saves do not say whether more are due. */
export type RunState = 'empty' | 'training' | 'overdue' | 'finished' | 'idle';

export type Cadence = {
	/** The usual time between saves, in milliseconds. */
	interval?: number;
	/** The size to expect of the next save. */
	bytes?: number;
	lastTime?: number;
};

export function runStateOf({rows, cadence, stallSeconds, now}: {rows: Row[]; cadence: Cadence; stallSeconds: number; now: number}): RunState {
	if (rows.length === 0) {
		return 'empty';
	}

	if (rows.some(({status}) => status === 'writing')) {
		return 'training';
	}

	if (cadence.interval === undefined) {
		return 'idle';
	}

	return now - cadence.lastTime! > (1.5 * cadence.interval) + (stallSeconds * 1000) ? 'overdue' : 'training';
}

export function resumePoint(rows: Row[]): Row | undefined {
	// One that is being verified again is good until shown otherwise.
	return rows.findLast(({save}) => save.verdict?.status === 'ok' && save.kind !== 'staging');
}

/** Says so if the trainer's own rule, its tracker file or else the highest step, leads to a checkpoint that is no good. */
export function badTrainerPick(rows: Row[], trackers: Tracker[]): {row?: Row; message: string} | undefined {
	for (const tracker of trackers.filter(({value}) => value !== 'release')) {
		const row = rows.find(({save}) => isNamedBy(tracker, save));
		if (!row || isBad(row.status)) {
			return {row, message: row ? `${tracker.file} names ${row.save.name}, which is ${adjective(row)}` : `${tracker.file} names ${tracker.value}, which is not there`};
		}
	}

	const highest = trackers.length > 0 ? undefined : rows.findLast(({save}) => save.kind === 'step' || save.kind === 'counter');
	return highest && isBad(highest.status) ? {row: highest, message: `a restart would pick ${highest.save.name}, which is ${adjective(highest)}`} : undefined;
}

const adjectives: Partial<Record<Status, string>> = {husk: 'a husk', stalled: 'unfinished'};
const adjective = ({status}: Row): string => adjectives[status] ?? status;

export function pointsOf(rows: Row[]): Point[] {
	return rows.filter(({save, status}) => save.fileSummary && save.metadata?.format && !isUnfinished(status) && !isAlias(save)).map(({save, status}) => ({
		name: save.name,
		place: placeOf(save),
		step: stepOf(save),
		time: save.fileSummary!.modifiedAt,
		bytes: save.fileSummary!.bytes,
		loss: save.metadata!.loss,
		norm: status === 'ok' ? save.verdict?.norm ?? undefined : undefined,
	}));
}

export function cadenceOf(points: readonly Point[]): Cadence {
	const recent = points.slice(-9);
	const gaps = recent.slice(1).map((point, index) => point.time - recent[index]!.time).toSorted((a, b) => a - b);
	const median = gaps[Math.floor((gaps.length - 1) / 2)] ?? 0;
	return recent.length === 0
		? {}
		: {
			// Checkpoints that were copied here all at once say nothing of the cadence.
			interval: gaps.length >= 2 && median >= 1000 ? median : undefined,
			bytes: Math.max(...recent.slice(-3).map(point => point.bytes)),
			lastTime: Math.max(...recent.map(point => point.time)),
		};
}

/** How many more saves fit, and when the first that does not is due. `landed` is what a save under way has written so far. */
export function forecastDisk(free: number, landed: number, cadence: Cadence, now: number): {saves?: number; fullAt?: number} {
	if (!cadence.bytes) {
		return {};
	}

	const saves = Math.floor((free + landed) / cadence.bytes);
	return {saves, fullAt: cadence.interval === undefined ? undefined : Math.max(cadence.lastTime! + cadence.interval, now) + (saves * cadence.interval)};
}
