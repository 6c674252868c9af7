import path from 'node:path';
import * as v from 'valibot';
import {readJson} from '../../codecs/json.js';
import {conform, count} from '../../codecs/schema.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {asLoss} from '../reading/trainer-state.js';

export const stateName = 'training_state.json';

const schema = v.object({step: v.nullish(count), metadata: v.nullish(v.object({loss: v.optional(v.unknown())}))});

export function readTrainingState(file: string): {step?: number; loss?: number} {
	const {step, metadata} = conform(schema, readJson(file), file);
	return {step: step ?? undefined, loss: asLoss(metadata?.loss)};
}

/** A consolidated boostr checkpoint is a model directory with this record in it. */
export function readConsolidatedState(builder: CheckpointBuilder, directory: string, names: string[]): {step?: number; loss?: number} | undefined {
	return names.includes(stateName) ? builder.attempt(() => readTrainingState(path.join(directory, stateName))) : undefined;
}
