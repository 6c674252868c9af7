// What the trainer of a save recorded about it and about the run. An I/O error is thrown.
import {FileError, UserError} from '../core/errors.js';
import {isDirectory, listDirectory} from '../storage/files.js';
import {basename} from '../storage/location.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {stateOf} from './records/saved-state.js';
import {trainersOf} from './table.js';
import type {Curves, Trainer, TrainerRecord} from './trainer.js';

export type {Curves, TrainerRecord} from './trainer.js';

function trainersAt(save: string): Trainer[] {
	return trainersOf(basename(save), isDirectory(save) ? listDirectory(save) : []);
}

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
