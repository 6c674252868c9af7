// What the trainer of a save recorded about it and about the run. An I/O error is thrown.
import {FileError, UserError} from '../core/errors.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {stateOf} from './saved-state.js';
import type {Curves, TrainerRecord} from './trainer.js';
import {trainersAt} from './table.js';

export type {Curves, TrainerRecord} from './trainer.js';

/** `opened` is the save's checkpoint, if the caller has it, so that a pickle is not parsed twice. */
export function readMetrics(save: string, opened?: OpenCheckpoint): TrainerRecord {
	const readRecord = trainersAt(save).find(trainer => trainer.readRecord)?.readRecord;
	try {
		return readRecord?.(save, opened && stateOf(opened)) ?? {metrics: {}, keeps: []};
	} catch (error) {
		if (error instanceof UserError && !(error instanceof FileError)) {
			return {metrics: {}, keeps: [], unparsed: error.message};
		}

		throw error;
	}
}

/** Empty for a trainer that keeps no log with its saves. A value may be NaN. */
export function readCurves(save: string): Curves {
	return trainersAt(save).find(trainer => trainer.readCurves)?.readCurves?.(save) ?? {};
}

/** A message for users, if the trainer's log is there but gives no curves. */
export function whyLogUnread(save: string): string | undefined {
	return trainersAt(save).find(trainer => trainer.readCurves)?.whyLogUnread?.(save);
}
