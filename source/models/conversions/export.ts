import {type FloatDtype, isFloat} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {type Expression, cast} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {plural} from '../../core/text.js';
import type {Control} from '../../engine/control.js';
import {writingPlan} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {requireConvertible} from '../../saves/open.js';
import {basename} from '../../storage/location.js';
import {withDtype} from '../config.js';
import {type InputOptions, decodesInputs, mapInputs, namesWanted} from '../mapping/map-inputs.js';
import type {SavedModel} from '../model.js';
import {commonestFloat, findUncast, isQuantisedWeight, isScale, unrounded} from '../precision.js';
import {withUnchangedCodesKept} from '../quantised/keep.js';
import {isDiffusersConfig} from '../writers/libraries.js';
import {type ExportDetails, type WriteModelOptions, writeModel} from '../writers/write-model.js';
import {type Conversion, safetensorsFile} from './conversion.js';

export type ExportOptions = InputOptions & WriteModelOptions & {dtype?: FloatDtype};

export async function prepareExport(
	checkpoint: OpenCheckpoint,
	options: ExportOptions,
	control: Control,
): Promise<Conversion<ExportDetails>> {
	const [decoded] = await mapInputs([checkpoint], options, control);
	const mapped = decodesInputs(options) ? decoded! : withUnchangedCodesKept(decoded!);
	const model = options.dtype === undefined ? withOwnDtype(mapped, options) : castModel(mapped, options.dtype);
	const inputs = model.base ? [checkpoint, model.base] : [checkpoint];
	return writeModel({model, inputs, isComputed: model.details.lora?.merged_into !== undefined}, options);
}

// The config may be a base's, and name another dtype than the one that the model was trained in.
function withOwnDtype(model: SavedModel, options: ExportOptions): SavedModel {
	const {config, tensors} = model;
	const isQuantisedModel = tensors.some(tensor => isQuantisedWeight(tensor));
	const keepsConfig = namesWanted(options) === 'source' || config?.family === undefined || isQuantisedModel;
	const dtype = keepsConfig ? undefined : commonestFloat(tensors);
	return dtype ? {...model, config: withDtype(config!, dtype)} : model;
}

function castModel(model: SavedModel, dtype: FloatDtype): SavedModel {
	const uncast = findUncast(model, dtype);
	const isCast = (tensor: Expression): boolean => isFloat(tensor.dtype) && !uncast.has(tensor.name);
	const isMerged = model.details.lora?.merged_into !== undefined;
	const exact = (tensor: Expression): Expression => isMerged && tensor.dtype !== dtype ? unrounded(tensor) : tensor;
	const quantised = model.tensors.filter(tensor => isQuantisedWeight(tensor) && !isScale(tensor)).length;
	const warning = `${mention('dtype')} leaves ${plural(quantised, 'quantised tensor')} and their scales alone. `
		+ `${mention('dequantize')} decodes them.`;
	return {
		...model,
		tensors: model.tensors.map(tensor => isCast(tensor) ? cast(exact(tensor), dtype) : tensor),
		config: model.config && (isDiffusersConfig(model.config) ? model.config : withDtype(model.config, dtype)),
		warnings: quantised > 0 ? [...model.warnings, warning] : model.warnings,
		details: {...model.details, uncast: [...uncast]},
	};
}

/** A forge version as one file, with its step and config in the metadata. */
export function prepareSingleFile(
	checkpoint: OpenCheckpoint,
	options: {destination: string; verify: boolean},
): Conversion {
	const {path, format, fileMetadata} = checkpoint;
	if (!fileMetadata) {
		const message = `${path} is ${format}, not a forge repository. `
			+ '`ckptop export` writes any checkpoint to a .safetensors file.';
		throw new UserError('wrong-format', message, {path, format});
	}

	const {weights, warnings} = requireConvertible(checkpoint);
	const output = safetensorsFile(basename(options.destination), weights, fileMetadata());
	return {
		plan: writingPlan([output], options.verify),
		shape: 'file',
		inputs: [checkpoint],
		tensors: weights.length,
		warnings,
		details: {},
	};
}
