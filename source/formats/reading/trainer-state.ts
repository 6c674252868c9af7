import path from 'node:path';
import {incomplete} from '../../checkpoint/errors.js';
import {isCount} from '../../checkpoint/limits.js';
import {asRecord, isRecord, readJson} from '../../codecs/json.js';
import type {CheckpointBuilder} from './builder.js';

export const trainerState = 'trainer_state.json';

export const isTrainerName = (name: string): boolean => /^(?:tmp-)?checkpoint-\d+$/.test(name);

/** The step and loss that transformers' Trainer recorded. It writes that record last, so in a `checkpoint-N` it is the marker. */
export function readTrainerState(builder: CheckpointBuilder, directory: string, names: string[]): {step?: number; loss?: number} {
	const file = path.join(directory, trainerState);
	if (!names.includes(trainerState)) {
		if (isTrainerName(path.basename(directory)) && !names.some(name => /^random_states_\d+\.pkl$/.test(name))) {
			builder.report(incomplete(file, 'is missing. The Trainer writes it last, so the save has not finished.'));
		}

		return {};
	}

	const state = builder.attempt(() => readJson(file));
	const {global_step: step, log_history: history} = asRecord(state);
	const row = (Array.isArray(history) ? history as unknown[] : []).filter(entry => isRecord(entry)).findLast(entry => 'loss' in entry);
	return {step: isCount(step) ? step : undefined, loss: asLoss(row?.['loss'])};
}

/** Some trainers record the loss as text. */
export function asLoss(value: unknown): number | undefined {
	const loss = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
	return typeof loss === 'number' && Number.isFinite(loss) ? loss : undefined;
}
