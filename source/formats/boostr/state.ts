import * as v from 'valibot';
import {readJson} from '../codecs/json.js';
import {conform, count} from '../codecs/schema.js';
import * as path from '../../storage/location.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {asLoss} from '../reading/scalar.js';

export const stateName = 'training_state.json';

const schema = v.object({step: v.nullish(count), metadata: v.nullish(v.object({loss: v.optional(v.unknown())}))});

type TrainingState = {step?: number; loss?: number};

export function readTrainingState(file: string): TrainingState {
	const {step, metadata} = conform(schema, readJson(file), file);
	return {step: step ?? undefined, loss: asLoss(metadata?.loss)};
}

/** A consolidated boostr checkpoint is a model directory that also has this file. */
export function readConsolidatedState(builder: CheckpointBuilder, directory: string, names: string[]): TrainingState {
	const file = path.join(directory, stateName);
	return names.includes(stateName) ? builder.attempt(() => readTrainingState(file)) ?? {} : {};
}
