import path from 'node:path';
import {UserError} from '../checkpoint/errors.js';
import {safetensorsOutput} from '../codecs/safetensors.js';
import {writingPlan} from '../engine/plan.js';
import {stateName} from '../formats/boostr/state.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {requireConvertible} from '../trainers/open.js';
import {asTheyAre} from './export.js';
import {type Conversion, copiedSideFile} from './conversion.js';

/** The ranks of a boostr checkpoint as the three files of one. */
export function prepareConsolidation(checkpoint: OpenCheckpoint, {verify}: {verify: boolean}): Conversion {
	if (checkpoint.format !== 'boostr') {
		throw new UserError('uncoded', `${checkpoint.path} is ${checkpoint.format}, and consolidate is for boostr's ranks. \`ckptop export\` gathers the weights of any checkpoint.`);
	}

	const {weights, optimizer, hasOptimizer, warnings} = requireConvertible(checkpoint);
	const outputs = [
		safetensorsOutput('model.safetensors', asTheyAre(weights)),
		...(hasOptimizer ? [safetensorsOutput('optimizer.safetensors', asTheyAre(optimizer.map(({tensor}) => tensor)))] : []),
		copiedSideFile({name: stateName, path: path.join(checkpoint.path, 'rank_0', stateName), role: 'other'}),
	];
	return {
		plan: writingPlan(outputs, verify), shape: 'directory', inputs: [checkpoint], tensors: weights.length, warnings, details: {},
	};
}
