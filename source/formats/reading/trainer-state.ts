// Reads trainer_state.json, in which the transformers Trainer keeps its step and its log.
import {incomplete} from '../../core/errors.js';
import {isCount} from '../../core/limits.js';
import {isRecord} from '../codecs/json.js';
import {readJsonWithLongArray} from '../codecs/long-json.js';
import {basename, join} from '../../storage/location.js';
import type {CheckpointBuilder} from './builder.js';

export const trainerState = 'trainer_state.json';

export const isTrainerName = (name: string): boolean => /^(?:tmp-)?checkpoint-\d+$/.test(name);

/** Names that the Trainer never gives to weights. They show a hand-written loop, even in a `checkpoint-N`. */
export const plainLoopWeights = /^(?:model|weights|ckpt|checkpoint)\.pth?$/;

export type LogRow = Record<string, unknown>;

/** The step and the loss that the Trainer recorded. It writes this file last, so a `checkpoint-N` must have one. */
export function readTrainerState(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
): {step?: number; loss?: number} {
	const file = join(directory, trainerState);
	if (!names.includes(trainerState)) {
		// Scripts that call accelerate themselves use the same names for their saves.
		const isAccelerates = names.some(name => /^random_states_\d+\.pkl$/.test(name));
		const isPlainLoops = names.some(name => plainLoopWeights.test(name)) && !names.includes('training_args.bin');
		if (isTrainerName(basename(directory)) && !isAccelerates && !isPlainLoops) {
			builder.report(incomplete(file, 'is missing. The Trainer writes it last, so the save has not finished.'));
		}

		return {};
	}

	let loss: unknown;
	const state = builder.attempt(() => scanTrainerState(file, row => {
		loss = 'loss' in row ? row['loss'] : loss;
	}));
	const step = state?.['global_step'];
	return {step: isCount(step) ? step : undefined, loss: asLoss(loss)};
}

/** Some trainers record the loss as text. */
export function asLoss(value: unknown): number | undefined {
	const loss = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
	return typeof loss === 'number' && Number.isFinite(loss) ? loss : undefined;
}

/** Passes each row of the log to `onRow`, and returns the other members. A long log is never whole in memory. */
export function scanTrainerState(file: string, onRow: (row: LogRow) => void): Record<string, unknown> {
	return readJsonWithLongArray(file, 'log_history', row => {
		if (isRecord(row)) {
			onRow(row);
		}
	});
}
