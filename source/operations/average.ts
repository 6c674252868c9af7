import {sameNumbers} from '../checkpoint/box.js';
import {
	type FloatDtype, isFloat, isQuantised, torchNames,
} from '../checkpoint/dtypes.js';
import {UserError} from '../checkpoint/errors.js';
import type {Tensor} from '../checkpoint/model.js';
import {listSome} from '../text/format.js';
import type {Control} from '../engine/control.js';
import {copyOf, textOutput, writingPlan} from '../engine/plan.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {requireConvertible} from '../trainers/open.js';
import {isLikelyBuffer} from '../formats/reading/names.js';
import {describeHeader} from '../formats/reading/tensor-set.js';
import {type Weighting, averageWeights} from './average-weights.js';
import type {Exportable} from './export/experts.js';
import {type ModelOptions, layOutModel} from './export/model.js';
import type {Conversion} from './conversion.js';

export const provenanceName = 'avg_provenance.json';

export type AverageOptions = ModelOptions & Weighting & {
	dtype: FloatDtype | 'same';
	/** The inputs as users named them. */
	sources: string[];
};

export async function prepareAverage(inputs: OpenCheckpoint[], options: AverageOptions, control: Control): Promise<Conversion> {
	if (inputs.length < 2) {
		throw new UserError('uncoded', `An average needs at least two checkpoints, but there ${inputs.length === 1 ? 'is only one' : 'are none'}.`);
	}

	const weights = averageWeights(inputs.length, options);
	const models = inputs.map(input => new Map(requireAverageable(input).weights.map(tensor => [tensor.name, tensor])));
	for (const [index, model] of models.entries()) {
		requireAlike(models[0]!, model, [inputs[0]!.path, inputs[index]!.path]);
	}

	// Equal weights take the plain mean's exact path: a sum in float32, then one division.
	const factors = weights.every(weight => weight === weights[0]) ? undefined : weights;
	const means = inputs[0]!.weights.map((first): Exportable => {
		const {name, shape, dtype} = first;
		const tensors = models.map(model => model.get(name)!);
		return {
			name,
			shape,
			isBuffer: isLikelyBuffer(first),
			segmentOf: box => isFloat(dtype)
				? {
					kind: 'mean', tensors, weights: factors, box, dtype: options.dtype === 'same' ? dtype : options.dtype,
				}
				: copyOf(tensors.at(-1)!, box),
		};
	});

	const {outputs, shape, tensors, warnings} = await layOutModel(inputs, means, options, control);
	const method = options.weights ? 'weights' : options.method ?? 'uniform';
	const provenance = {
		type: 'checkpoint_average',
		version: 1,
		source_checkpoints: options.sources,
		source_steps: inputs.map(input => input.step ?? null),
		num_checkpoints: inputs.length,
		output_dtype: options.dtype === 'same' ? 'same' : torchNames[options.dtype],
		method,
		weights,
	};
	return {
		plan: writingPlan(shape === 'file' ? outputs : [...outputs, textOutput(provenanceName, `${JSON.stringify(provenance, undefined, 2)}\n`)], options.verify),
		shape,
		inputs,
		tensors,
		warnings,
		details: {method, weights, source_checkpoints: options.sources},
	};
}

const quantisedName = /\.(?:qweight|qzeros|absmax|quant_map|SCB|weight_packed)$|_blocks$/;

function requireAverageable(checkpoint: OpenCheckpoint): OpenCheckpoint {
	const odd = requireConvertible(checkpoint).weights.find(({name, dtype, shape}) =>
		isQuantised(dtype) || dtype === 'C64' || quantisedName.test(name) || (/^[IU]8$/.test(dtype) && shape.length > 1 && /(?:\.weight|_blocks)$/.test(name)));
	if (odd) {
		throw new UserError('uncoded', `${checkpoint.path} has ${odd.dtype === 'C64' ? 'complex' : 'quantised'} weights (${odd.name} is ${odd.dtype}), which cannot be averaged.`);
	}

	return checkpoint;
}

function requireAlike(first: Map<string, Tensor>, other: Map<string, Tensor>, paths: [string, string]): void {
	const different = [...other.values()].flatMap(tensor => {
		const model = first.get(tensor.name);
		return model && (!sameNumbers(model.shape, tensor.shape) || isFloat(model.dtype) !== isFloat(tensor.dtype)) ? [`${tensor.name} (${describeHeader(tensor)}, not ${describeHeader(model)})`] : [];
	});
	const lines = Object.entries({missing: [...first.keys()].filter(name => !other.has(name)), extra: [...other.keys()].filter(name => !first.has(name)), different})
		.filter(([, names]) => names.length > 0)
		.map(([kind, names]) => `\n  ${kind}: ${listSome(names, 6)}`);
	if (lines.length > 0) {
		throw new UserError('uncoded', `${paths[1]} does not have the tensors of ${paths[0]}.${lines.join('')}`);
	}
}
