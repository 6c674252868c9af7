import path from 'node:path';
import {volume} from '../checkpoint/box.js';
import {
	type Dtype, type FloatDtype, isFloat, isQuantised,
} from '../checkpoint/dtypes.js';
import {UserError} from '../checkpoint/errors.js';
import type {Tensor} from '../checkpoint/model.js';
import {plural} from '../text/format.js';
import {type NamedSegment, safetensorsOutput} from '../codecs/safetensors.js';
import type {Control} from '../engine/control.js';
import {copyOf, textOutput, writingPlan} from '../engine/plan.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {configName} from '../formats/hf/config.js';
import {requireConvertible} from '../trainers/open.js';
import {isLikelyBuffer} from '../formats/reading/names.js';
import {type ModelOptions, layOutModel} from './export/model.js';
import {withDtype} from './export/model-files.js';
import type {Conversion} from './conversion.js';

export async function prepareExport(checkpoint: OpenCheckpoint, options: ModelOptions & {dtype?: FloatDtype}, control: Control): Promise<Conversion> {
	const {weights} = requireConvertible(checkpoint);
	const dtypeOf = (tensor: Tensor): Dtype => isFloat(tensor.dtype) ? options.dtype ?? tensor.dtype : tensor.dtype;
	const {outputs, config, warnings, ...model} = await layOutModel([checkpoint], weights.map(tensor => ({
		name: tensor.name, shape: tensor.shape, isBuffer: isLikelyBuffer(tensor), segmentOf: box => copyOf(tensor, box, dtypeOf(tensor)),
	})), options, control);

	const quantised = weights.filter(({dtype}) => isQuantised(dtype)).length;
	const dtype = options.dtype ?? (options.raw === true || quantised > 0 || config?.family === undefined ? undefined : commonestFloat(weights));
	const text = config && dtype && withDtype(config, dtype);
	return {
		...model,
		plan: writingPlan(outputs.map(output => output.name === configName && text && text !== config.text ? textOutput(configName, text) : output), options.verify),
		inputs: [checkpoint],
		warnings: options.dtype && quantised > 0 ? [...warnings, `--dtype leaves ${plural(quantised, 'quantised tensor')} alone, since a cast without the scales would be wrong.`] : warnings,
		details: {},
	};
}

function commonestFloat(weights: Tensor[]): FloatDtype | undefined {
	const elements = new Map<FloatDtype, number>();
	for (const {dtype, shape} of weights) {
		if (isFloat(dtype)) {
			elements.set(dtype, (elements.get(dtype) ?? 0) + volume(shape));
		}
	}

	return [...elements].toSorted(([, a], [, b]) => b - a)[0]?.[0];
}

export const asTheyAre = (tensors: Tensor[]): NamedSegment[] => tensors.map(tensor => ({name: tensor.name, shape: tensor.shape, segment: copyOf(tensor)}));

/** A forge version as one file, with its step and config in the metadata. */
export function prepareSingleFile(checkpoint: OpenCheckpoint, {destination, verify}: {destination: string; verify: boolean}): Conversion {
	if (!checkpoint.fileMetadata) {
		throw new UserError('uncoded', `${checkpoint.path} is ${checkpoint.format}, not a forge repository. \`ckptop export\` writes any checkpoint to a .safetensors file.`);
	}

	const {weights, warnings} = requireConvertible(checkpoint);
	return {
		plan: writingPlan([safetensorsOutput(path.basename(destination), asTheyAre(weights), checkpoint.fileMetadata())], verify),
		shape: 'file',
		inputs: [checkpoint],
		tensors: weights.length,
		warnings,
		details: {},
	};
}
