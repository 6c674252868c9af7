// What the trainer of a save recorded about it and about the run. An I/O error is thrown.
import {FileError, UserError} from '../core/errors.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {stateOf} from './saved-state.js';
import type {LogMark, OnPoint, Trainer, TrainerRecord} from './trainer.js';
import {trainersAt} from './table.js';

export type {Curves, Hyperparameters, LogMark, TrainerRecord} from './trainer.js';

/** `opened` is the save's checkpoint, if the caller has it, so that a pickle is not parsed twice. */
export function readMetrics(save: string, opened?: OpenCheckpoint): TrainerRecord {
	try {
		const state = opened && stateOf(opened);
		for (const {readRecord} of trainersAt(save)) {
			const record = readRecord?.(save, state);
			if (record) {
				return record;
			}
		}

		return {metrics: {}, keeps: []};
	} catch (error) {
		if (error instanceof UserError && !(error instanceof FileError)) {
			return {metrics: {}, keeps: [], unparsed: error.message};
		}

		throw error;
	}
}

const loggingTrainerAt = (save: string): Trainer | undefined =>
	trainersAt(save).find(trainer => trainer.readCurves ?? trainer.scanCurves);

/** Passes on each point of the log that a trainer keeps with its saves. A value may be NaN. It throws on damage. */
export function scanCurves(save: string, onPoint: OnPoint): void {
	const trainer = loggingTrainerAt(save);
	trainer?.scanCurves?.(save, onPoint);
	for (const [name, points] of Object.entries(trainer?.readCurves?.(save) ?? {})) {
		for (const [step, value] of points) {
			onPoint(name, step, value);
		}
	}
}

/** A message for users, if the trainer's log is there but gives no curves. */
export function whyLogUnread(save: string): string | undefined {
	return loggingTrainerAt(save)?.whyLogUnread?.(save);
}

/** The file that `scanCurves` reads. */
export function logFileOf(save: string): string | undefined {
	return loggingTrainerAt(save)?.logFile?.(save);
}

/** For each mark, whether the log in `save` begins with the log that the mark stands for. It throws on damage. */
export function continuedMarks(save: string, marks: LogMark[]): boolean[] {
	const {readLogMarks} = trainersAt(save).find(trainer => trainer.readLogMarks) ?? {};
	const own = readLogMarks?.(save, new Set(marks.map(({rows}) => rows))) ?? [];
	const digests = new Map(own.map(({rows, digest}) => [rows, digest]));
	return marks.map(({rows, digest}) => digests.get(rows) === digest);
}
