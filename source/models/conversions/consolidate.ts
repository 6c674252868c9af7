import {UserError} from '../../core/errors.js';
import {writingPlan} from '../../engine/plan.js';
import {stateName} from '../../formats/boostr/state.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {requireConvertible} from '../../saves/open.js';
import {join} from '../../storage/location.js';
import {type Conversion, copiedSideFile, safetensorsFile} from './conversion.js';

/** Joins the ranks of a boostr checkpoint into the three files that a single rank saves. */
export function prepareConsolidation(checkpoint: OpenCheckpoint, {verify}: {verify: boolean}): Conversion {
	const {path, format} = checkpoint;
	if (format !== 'boostr') {
		const message = `${path} is ${format}, and consolidate is for boostr's ranks. `
			+ '`ckptop export` gathers the weights of any checkpoint.';
		throw new UserError('wrong-format', message, {path, format});
	}

	const {weights, optimizer, hasOptimizer, warnings} = requireConvertible(checkpoint);
	const outputs = [safetensorsFile('model.safetensors', weights)];
	if (hasOptimizer) {
		outputs.push(safetensorsFile('optimizer.safetensors', optimizer.map(({tensor}) => tensor)));
	}

	outputs.push(copiedSideFile({name: stateName, path: join(path, 'rank_0', stateName)}));
	const plan = writingPlan(outputs, verify);
	return {plan, shape: 'directory', inputs: [checkpoint], tensors: weights.length, warnings, details: {}};
}
