// Turns a quantised model into a plain one, whole or not at all.
import {type FloatDtype, isFloat, parseDtype, torchNames} from '../../core/dtypes.js';
import {UserError, incomplete, unlessDamaged} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {type Config, readConfig} from '../../formats/hf/config.js';
import {textSetting} from '../config.js';
import {readModelFiles} from '../model-files.js';
import type {Model, ModelDetails} from '../model.js';
import {commonestFloat, isQuantisedWeight} from '../precision.js';
import {bitsandbytesReader} from './bitsandbytes.js';
import {compressedTensorsReader} from './compressed-tensors.js';
import {fp8Reader} from './fp8.js';
import {readMxfp4} from './mxfp4.js';
import {Parts, type QuantisedWeight, type SchemeReader, undecodable} from './parts.js';
import {type Stated, isPlainModel, schemeOf, statedQuantisation, withoutQuantisation} from './scheme.js';

const readers = new Map<unknown, (stated: Stated, config?: Config) => SchemeReader>([
	['fp8', fp8Reader],
	['fbgemm_fp8', fp8Reader],
	['compressed-tensors', compressedTensorsReader],
	['mxfp4', () => readMxfp4],
	['bitsandbytes', (_, config) => bitsandbytesReader(config)],
]);

// A plain model does not quantise its activations or its cache.
const activationState = /\.(?:input|output|activation|[qkv]|kv|prob)_(?:(?:global_)?scale(?:_ub)?|zero_point)$/;

/** Its group is the name of the codes that it belongs to, or how that begins. */
const weightState
	= /^(.+?)(?:_scale_inv|(?<=\.weight)(?:_(?:global_)?scale|_shape|_zero_point|\.absmax)|(?<=_proj)_scales|\.SCB)$/;

type QuantisedModel = {
	/** By the tensor that holds the codes. */
	weights: Map<Expression, QuantisedWeight>;
	plain: Expression[];
	/** The scales of the activations and of the cache. */
	activations: Expression[];
};

/** Throws a `DamageError` if a part is missing or has the wrong shape, and refuses what it does not know. */
function readQuantised(tensors: Expression[], stated: Stated, config: Config | undefined): QuantisedModel {
	const read = readerFor(tensors, stated, config);
	const parts = new Parts(tensors);
	const weights = new Map<Expression, QuantisedWeight>();
	for (const tensor of tensors) {
		const weight = parts.left.has(tensor.name) ? read(tensor, parts) : undefined;
		if (weight) {
			weights.set(tensor, weight);
			parts.take(tensor.name);
		}
	}

	const left = [...parts.left.values()];
	requireAllRead(left);
	// In any other scheme, such a name is a parameter of the model's own.
	const hasActivations = /fp8|compressed-tensors/.test(String(stated['quant_method']));
	const isOfActivations = ({name}: Expression): boolean => hasActivations && activationState.test(name);
	return {
		weights,
		plain: left.filter(tensor => !isOfActivations(tensor)),
		activations: left.filter(tensor => isOfActivations(tensor)),
	};
}

function readerFor(tensors: Expression[], stated: Stated, config: Config | undefined): SchemeReader {
	const scheme = schemeOf(tensors, stated);
	const method = scheme?.startsWith('bitsandbytes') ? 'bitsandbytes' : stated['quant_method'];
	const reader = readers.get(method);
	if (reader) {
		return reader(stated, config);
	}

	const sign = tensors.find(tensor => isQuantisedWeight(tensor))?.name;
	const isPackedByGptq = tensors.some(({name}) => name.endsWith('.qweight'));
	if (Object.keys(stated).length === 0 && !isPackedByGptq) {
		const message = `${sign} is quantised, and only a quantization_config says how. `
			+ `Give a config.json that has it with ${mention('config')}.`;
		throw new UserError('config-needed', message, {tensor: sign});
	}

	const name = scheme ?? (isPackedByGptq ? 'GPTQ or AWQ' : 'a method that config.json does not name');
	const known = 'FP8, compressed-tensors, MXFP4 and bitsandbytes';
	throw undecodable(`they are quantised with ${name}, and ckptop knows only ${known}`, {scheme: scheme ?? null});
}

function requireAllRead(left: Expression[]): void {
	const codes = left
		.filter(({name}) => !weightState.test(name) && !name.endsWith('quant_map'))
		.find(tensor => isQuantisedWeight(tensor) || (!isFloat(tensor.dtype) && tensor.name.endsWith('.weight')));
	if (codes) {
		throw undecodable(`${codes.name} is ${codes.dtype}, in a form that ckptop does not know`, {tensor: codes.name});
	}

	const state = left.find(({name}) => weightState.test(name));
	if (state) {
		const owner = weightState.exec(state.name)![1]!;
		const hasOwner = left.some(({name}) => name === owner || name === `${owner}.weight`);
		throw hasOwner || !/\.weight$|_proj$/.test(owner)
			? undecodable(`${state.name} belongs to no quantised weight`, {tensor: state.name})
			: incomplete(undefined, `The weight that ${state.name} belongs to is missing.`, owner);
	}
}

/** Whether there is anything to decode, or to refuse. */
function isQuantisedModel(tensors: Expression[], stated: Stated): boolean {
	return Object.keys(stated).length > 0
		? !isPlainModel(tensors, stated) || Object.keys(stated['transform_config'] ?? {}).length > 0
		: tensors.some(tensor => isQuantisedWeight(tensor));
}

export type Decoded = {
	tensors: Expression[];
	/** As keys of the JSON result. */
	summary: NonNullable<ModelDetails['dequantised']>;
	activations: Expression[];
};

/** `config` describes the tensors as they are stored. Undefined if they are plain already. */
export function decodeTensors(tensors: Expression[], config?: Config, dtype?: FloatDtype): Decoded | undefined {
	const stated = statedQuantisation(config);
	if (!isQuantisedModel(tensors, stated)) {
		return undefined;
	}

	const stored = readQuantised(tensors, stated, config);
	const [first] = stored.weights.values();
	const to = dtype ?? dtypeIn(config) ?? first?.dtype ?? commonestFloat(stored.plain) ?? 'BF16';
	// The kernels stop at float32, which holds every decoded value.
	const target = to === 'F64' ? 'F32' : to;
	const plain = new Set(stored.plain);
	return {
		tensors: tensors.flatMap(each => plain.has(each) ? [each] : stored.weights.get(each)?.decode(target) ?? []),
		summary: {scheme: schemeOf(tensors, stated)!, weights: stored.weights.size, dtype: torchNames[target]},
		activations: stored.activations,
	};
}

/** `given` is the option `config`. It may be the plain model's, which says nothing of the checkpoint's codes. */
export function configOfCodes(checkpoint: OpenCheckpoint, given: string | undefined): Config | undefined {
	const own = unlessDamaged(() => readConfig(checkpoint.sideFiles));
	return Object.keys(statedQuantisation(own)).length > 0 ? own : readModelFiles(checkpoint, given).config;
}

function dtypeIn(config: Config | undefined): FloatDtype | undefined {
	const dtype = parseDtype(String(textSetting(config, 'dtype') ?? textSetting(config, 'torch_dtype')));
	return dtype && isFloat(dtype) ? dtype : undefined;
}

/** For a model that is made of decoded weights: its config no longer calls them quantised, and its result tells. */
export function withDecoded<Kind extends Model>(model: Kind, {summary}: Decoded): Kind {
	return {...model, ...withoutQuantisation(model), details: {...model.details, dequantised: summary}};
}
