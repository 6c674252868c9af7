// Where a run stands: what to resume from, how often it saves, and whether more saves are due and will fit.
import {parseSaveName} from '../saves/names.js';
import type {MeasuredSave} from './ledger/saves.js';
import type {RunLog} from './logs/run-log.js';
import {type Row, lastMainRow, mainRows} from './rows.js';
import {isFinalModel, positionOf, stepOf} from './save.js';
import {isUnfinished} from './status.js';

/** One finished save on a chart. The watcher keeps it after the trainer has rotated the save away. */
export type Point = {
	name: string;
	/** Its step, or the number in its name where it records none. */
	place: number;
	step?: number;
	time: number;
	bytes: number;
	loss?: number;
	norm?: number;
	metrics?: Row['metrics'];
};

export type Cadence = {
	/** The usual time between saves, in milliseconds. */
	interval?: number;
	/** The size to expect of the next save. */
	bytes?: number;
	lastTime?: number;
};

/** `idle`: nothing is being saved or logged, and there are too few saves to tell when the next is due. */
export type RunState = 'empty' | 'training' | 'overdue' | 'finished' | 'idle';

export function pointsOf(rows: readonly Row[]): Point[] {
	const finished = mainRows(rows).filter(({save, status}) => {
		const holdsNoModel = save.metadata !== undefined && save.metadata.format === undefined;
		return save.fileSummary && !holdsNoModel && !isUnfinished(status) && status !== 'husk';
	});
	return finished.map(({save, status, metrics}) => ({
		name: save.name,
		place: positionOf(save) ?? -1,
		step: stepOf(save),
		time: Math.min(save.fileSummary!.writtenAt, save.changedAt),
		bytes: save.fileSummary!.bytes,
		loss: metrics?.['loss'],
		norm: status === 'ok' ? save.verdict?.norm ?? undefined : undefined,
		metrics,
	}));
}

/** Those of a ledger's saves that are of the same series as the run's own. */
export function pointsOfMeasured(measured: readonly MeasuredSave[], rows: readonly Row[]): Point[] {
	const ownSeries = new Set(mainRows(rows).map(({save}) => save.series ?? save.name));
	return measured.flatMap(({name, step, writtenAt, bytes = 0, status, norm}): Point[] => {
		const {series = name, number} = parseSaveName(name);
		const place = step ?? number;
		const measures = {step: step ?? undefined, bytes, norm: status === 'ok' ? norm ?? undefined : undefined};
		return ownSeries.has(series) && place !== undefined ? [{name, place, time: writtenAt, ...measures}] : [];
	});
}

/**
`present`, with those of the `past` saves that the trainer has rotated away. A past save belongs to an earlier attempt
if one that was written later has the same place or a lower one.
*/
export function withRotated(present: Point[], past: readonly Point[]): Point[] {
	const names = new Set(present.map(({name, place}) => `${place} ${name}`));
	const newest = present.at(-1)?.place ?? Infinity;
	const gone = past.filter(({name, place}) => !names.has(`${place} ${name}`) && place < newest);
	const isGone = new Set(gone);
	const rotated: Point[] = [];
	let lowestLater = Infinity;
	for (const point of [...gone, ...present].toSorted((a, b) => a.time - b.time).toReversed()) {
		if (isGone.has(point) && point.place < lowestLater) {
			rotated.push(point);
		}

		lowestLater = Math.min(lowestLater, point.place);
	}

	return rotated.length === 0 ? present : [...rotated, ...present].toSorted((a, b) => a.place - b.place);
}

export const pointsForCadence = 9;

export function cadenceOf(points: readonly Point[]): Cadence {
	const recent = points.slice(-pointsForCadence);
	if (recent.length === 0) {
		return {};
	}

	const gaps = recent.slice(1).map((point, index) => point.time - recent[index]!.time).toSorted((a, b) => a - b);
	const median = gaps[Math.floor((gaps.length - 1) / 2)] ?? 0;
	return {
		// Saves that were copied here all at once say nothing of how often the trainer saves.
		interval: gaps.length >= 2 && median >= 1000 ? median : undefined,
		bytes: Math.max(...recent.slice(-3).map(({bytes}) => bytes)),
		lastTime: Math.max(...recent.map(({time}) => time)),
	};
}

/** All that tells where a run stands. `rows` run from oldest to newest. */
export type Standing = {
	rows: readonly Row[];
	/** The pins whose saves have gone, highest step first. */
	pinRows?: readonly Row[];
	log: RunLog;
	cadence: Cadence;
	stallSeconds: number;
	now: number;
};

export function runStateOf(standing: Standing): RunState {
	const {rows, log, cadence: {interval, lastTime}, stallSeconds, now} = standing;
	const isLogging = log.pulse !== undefined && now - log.pulse.at <= allowedSilence(standing);
	if (rows.length === 0) {
		return isLogging && !log.hasEnded ? 'training' : 'empty';
	}

	if (rows.some(({status}) => status === 'writing')) {
		return 'training';
	}

	if (hasFinished(standing)) {
		return 'finished';
	}

	// Until the newest save has been read, it may still turn out to be the run's last.
	if (!lastMainRow(rows)?.save.metadata || interval === undefined || lastTime === undefined) {
		return isLogging ? 'training' : 'idle';
	}

	return now - waitsForSaveSince(standing) > (1.5 * interval) + (stallSeconds * 1000) ? 'overdue' : 'training';
}

/** The time of the last save or, if the run has since gone back to an earlier one, of that restart. */
export function waitsForSaveSince({cadence: {lastTime = 0}, log}: Standing): number {
	return Math.max(lastTime, log.rollbacks?.at(-1)?.at ?? 0);
}

function hasFinished(standing: Standing): boolean {
	const {rows, log: {step = 0, hasEnded}} = standing;
	const last = lastMainRow(rows)?.save;
	// A run that logs beyond the step at which it once ended has been taken up again.
	const isContinued = step > (last?.metadata?.step ?? Infinity) && last?.metadata?.isFinished === true;
	const hasLastSave = isFinalModel(rows.at(-1)!.save) || last?.metadata?.isFinished === true;
	const reached = Math.max(step, (last && stepOf(last)) ?? 0);
	return hasEnded === true || (!isContinued && (hasLastSave || reached >= (plannedStepsOf(standing) ?? Infinity)));
}

export function plannedStepsOf({rows, log}: Standing): number | undefined {
	return log.plannedSteps ?? lastMainRow(rows, ({save}) => save.metadata)?.save.metadata?.plannedSteps;
}

/** For how many milliseconds the log may be still while all is well. */
export function allowedSilence({log, stallSeconds}: Standing): number {
	return Math.max(stallSeconds * 1000, log.pulse?.longestPause ?? 0);
}

/** When the log last grew, or a save last changed. */
export function lastSignOfLife({rows, log, now}: Standing): number | undefined {
	const times = mainRows(rows).slice(-3).map(({save}) => save.changedAt);
	const last = Math.max(log.pulse?.at ?? 0, ...times);
	return last > 0 ? Math.min(last, now) : undefined;
}

/** How many more saves fit, and when the first that does not is due. */
export type Forecast = {saves?: number; fullAt?: number};

/** `written` is the size so far of a save that is under way. */
export function forecastDisk(free: number, written: number, cadence: Cadence, now: number): Forecast {
	const {bytes, interval, lastTime = now} = cadence;
	if (!bytes) {
		return {};
	}

	const saves = Math.floor((free + written) / bytes);
	return {saves, fullAt: interval && Math.max(lastTime + interval, now) + (saves * interval)};
}

export function sizeOf(rows: readonly Row[]): number {
	return rows.reduce((sum, {save}) => sum + (save.isLink ? 0 : save.fileSummary?.bytes ?? 0), 0);
}
