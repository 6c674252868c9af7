// How far a run has come, how fast it goes, and how much work a crash would cost.
import type {Trouble} from './logs/run-log.js';
import {
	type Point, type Standing, lastSignOfLife, plannedStepsOf, runStateOf, waitsForSaveSince,
} from './outlook.js';
import {type Row, couldBeGood, lastMainRow, mainRows} from './rows.js';
import {stepOf} from './save.js';
import {isBad, isUnfinished} from './status.js';

/** What is not known is left out. Moments are in milliseconds since 1970. */
export type RunProgress = {
	/** The last step that was logged or saved. */
	step?: number;
	plannedSteps?: number;
	stepsPerSecond?: number;
	secondsLeft?: number;
	/** The steps since the last good save. */
	stepsAtRisk?: number;
	/** The time from the last good save to the last sign of life. */
	secondsAtRisk?: number;
	/** When the log last grew, or a save last changed. */
	lastSignOfLifeAt?: number;
	nextSaveAt?: number;
	/** How long a save usually takes to write. */
	saveSeconds?: number;
};

/** Whether a save is finished, and nothing speaks against it. It need not have been verified. */
export const isWhole = (row: Row): boolean => couldBeGood(row) && !isBad(row.status) && !isUnfinished(row.status);

/** The newest whole save up to a step. */
export function lastGoodSave(rows: readonly Row[], untilStep = Infinity): Row | undefined {
	return lastMainRow(rows, row => isWhole(row)
		&& (untilStep === Infinity || (stepOf(row.save) ?? Infinity) <= untilStep));
}

/** The last good save up to a step, or the pin of a later one that the trainer has rotated away. */
export function lastGoodUntil({rows, pinRows = []}: Pick<Standing, 'rows' | 'pinRows'>, step: number): Row | undefined {
	const save = lastGoodSave(rows, step);
	const pin = pinRows.find(row => (stepOf(row.save) ?? Infinity) <= step);
	return pin && (!save || stepOf(pin.save)! > stepOf(save.save)!) ? pin : save;
}

/** The last good save before one of `rows`. Where that has a step, it may be a pin. */
export function lastGoodBefore({save}: Row, rows: readonly Row[], pinRows?: readonly Row[]): Row | undefined {
	const earlier = rows.slice(0, rows.findIndex(row => row.save === save));
	const step = stepOf(save);
	const byStep = step === undefined ? undefined : lastGoodUntil({rows: earlier, pinRows}, step - 1);
	return byStep ?? lastGoodSave(earlier);
}

/** The last good save before `trouble`. With none, the newest that follows neither a divergence nor an odd save. */
export function saveToGoBackTo(standing: Pick<Standing, 'rows' | 'pinRows'>, trouble?: Trouble): Row | undefined {
	const {rows, pinRows} = standing;
	const newest = lastGoodSave(rows);
	const cause = trouble ?? (newest?.trouble?.kind === 'diverged' ? newest.trouble : undefined);
	if (cause) {
		return lastGoodUntil(standing, cause.lastCalmStep);
	}

	const odd = rows.find(({suspicion}) => suspicion);
	return odd ? lastGoodBefore(odd, rows, pinRows) : newest;
}

export function progressOf(standing: Standing, points: readonly Point[]): RunProgress {
	const {log, cadence} = standing;
	const state = runStateOf(standing);
	const savedStep = points.at(-1)?.step;
	const step = log.step === undefined ? savedStep : Math.max(log.step, log.pulse ? savedStep ?? 0 : 0);
	const plannedSteps = plannedStepsOf(standing);
	const lastSignOfLifeAt = lastSignOfLife(standing);
	const past = {step, plannedSteps, lastSignOfLifeAt, saveSeconds: saveSecondsOf(standing)};
	if (state === 'finished') {
		return past;
	}

	const stepsPerSecond = log.stepsPerSecond ?? speedOfSaves(points, cadence.interval);
	const isGoing = state === 'training';
	const stepsLeft = plannedSteps === undefined || step === undefined ? undefined : Math.max(0, plannedSteps - step);
	return {
		...past,
		stepsPerSecond,
		secondsLeft: isGoing && stepsPerSecond && stepsLeft !== undefined ? stepsLeft / stepsPerSecond : undefined,
		...riskOf(standing, past, savedStep),
		nextSaveAt: cadence.interval && cadence.lastTime && waitsForSaveSince(standing) + cadence.interval,
	};
}

/** What a crash would cost. */
function riskOf(standing: Standing, {step, lastSignOfLifeAt}: RunProgress, savedStep: number | undefined): RunProgress {
	const {rows, log} = standing;
	const divergence = log.troubles.findLast(({kind}) => kind === 'diverged');
	const good = saveToGoBackTo(standing, divergence);
	const goodStep = good ? stepOf(good.save) : (rows.length === 0 ? 0 : undefined);
	const goodTime = good?.save.fileSummary?.writtenAt;
	// Without a log that grows, all that is known is where the run was at its last save.
	const isRiskKnown = log.pulse !== undefined || goodStep !== savedStep;
	return {
		stepsAtRisk: isRiskKnown && step !== undefined && goodStep !== undefined
			? Math.max(0, step - goodStep)
			: undefined,
		secondsAtRisk: isRiskKnown && goodTime !== undefined
			? Math.max(0, lastSignOfLifeAt! - goodTime) / 1000
			: undefined,
	};
}

function speedOfSaves(points: readonly Point[], interval: number | undefined): number | undefined {
	const [before, last] = points.slice(-2);
	const steps = (last?.step ?? Number.NaN) - (before?.step ?? Number.NaN);
	return interval && steps > 0 && last!.time > before!.time ? steps * 1000 / (last!.time - before!.time) : undefined;
}

function saveSecondsOf({rows, cadence: {interval = Infinity}}: Standing): number | undefined {
	const summaries = mainRows(rows).filter(({save, status}) => save.isInSeries && !isUnfinished(status)).slice(-5)
		.flatMap(({save}) => save.fileSummary ?? []);
	// A file that was added later, or written over an old one, would make a save seem to take longer than the interval.
	const durations = summaries.map(({startedAt = Infinity, modifiedAt}) => modifiedAt - startedAt)
		.filter(duration => duration > 0 && duration < interval).toSorted((a, b) => a - b);
	return durations.length > 0 ? durations[Math.floor((durations.length - 1) / 2)]! / 1000 : undefined;
}
