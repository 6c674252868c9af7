// NF4, FP4 and int8, as transformers saves them. The tensors describe themselves, but for GPT-2's Conv1D.
import * as v from 'valibot';
import {volume} from '../../core/box.js';
import {isFloat, parseDtype, widthOf} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {type Expression, isStored} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {formatShape} from '../../core/text.js';
import {reshape, transpose} from '../../core/views.js';
import {dequantise} from '../../engine/operations/dequantise.js';
import {parseJson} from '../../formats/codecs/json.js';
import {conform} from '../../formats/codecs/schema.js';
import type {Config} from '../../formats/hf/config.js';
import {classOfConv1dNames, conv1dNames} from '../transformers/conv1d.js';
import {
	type Parts, type QuantisedWeight, type SchemeReader, inShape, positiveCount, requireDtype, scalesFor,
	settingBytesOf, undecodable,
} from './parts.js';

const stateSchema = v.object({
	shape: v.array(positiveCount),
	blocksize: positiveCount,
	dtype: v.string(),
	nested_blocksize: v.optional(positiveCount),
	nested_offset: v.optional(v.number()),
});

type State = v.InferOutput<typeof stateSchema>;

export function bitsandbytesReader(config: Config | undefined): SchemeReader {
	return (codes, parts) => {
		const weight = readWeight(codes, parts);
		return weight && {...weight, decode: to => oriented(weight.decode(to), config)};
	};
}

/** Transformers replaces a Conv1D with a quantised Linear, so it saves the codes of the transposed weight. */
function oriented(weight: Expression, config: Config | undefined): Expression {
	const {name} = weight;
	const layer = /([^.]+)(?:\.base_layer)?\.weight$/.exec(name)?.[1] ?? '';
	const layerClass = conv1dNames.test(layer) ? classOfConv1dNames(config) : 'Linear';
	if (layerClass === undefined) {
		const doubt = `${name} must be transposed if its layer is a Conv1D, as in GPT-2`;
		const advice = `Give the model's config.json with ${mention('config')}.`;
		throw config?.family === undefined
			? new UserError('config-needed', `${doubt}. ${advice}`, {tensor: name})
			: undecodable(`${doubt}, and ckptop does not know the layers of ${config.family}`, {tensor: name});
	}

	return layerClass === 'Conv1D' ? transpose(weight, 0, -1) : weight;
}

function readWeight(codes: Expression, parts: Parts): QuantisedWeight | undefined {
	const {name, dtype, shape} = codes;
	if (dtype === 'I8' && shape.length === 2 && name.endsWith('.weight')) {
		return readInt8(codes, parts);
	}

	const isPacked = dtype === 'U8' ? shape.length === 2 && shape[1] === 1 : isStored(codes) && codes.holdsCodes;
	return isPacked ? readFourBits(codes, parts) : undefined;
}

function readInt8(codes: Expression, parts: Parts): QuantisedWeight {
	const {name, shape} = codes;
	const module = name.slice(0, -'.weight'.length);
	const block = [1, shape[1]!];
	const scales = scalesFor(parts.require(`${module}.SCB`, codes), shape, block);
	const format = parts.take(`${module}.weight_format`);
	// Old releases saved the codes in tiles, for certain GPUs.
	if (format && settingBytesOf(format).some(byte => byte !== 0)) {
		throw undecodable(`${format.name} says that the codes are not in rows`, {tensor: name});
	}

	return {decode: to => dequantise({name, shape, codes, code: 'int8', block, scales, factor: 1 / 127}, to)};
}

function readFourBits(stored: Expression, parts: Parts): QuantisedWeight {
	const {name} = stored;
	const stateName = `${name}.quant_state.bitsandbytes__`;
	const settings = parts.take(`${stateName}fp4`) ?? parts.require(`${stateName}nf4`, stored);
	const state = conform(stateSchema, parseJson(settingBytesOf(settings).toString(), settings.name), settings.name);

	// Blocks run over the flattened weight, across its rows.
	const shape = [volume(state.shape)];
	const elements = Math.ceil(shape[0]! / 2 / widthOf(stored.dtype));
	const codes = inShape(stored, [elements], `a weight of ${formatShape(state.shape)} in 4 bits needs`);
	const map = mapOf(parts.require(`${name}.quant_map`, stored), 16);
	const scales = scalesOf(stored, parts, state);
	const quantised = {name, shape, codes, code: 'mappedNibble' as const, block: [state.blocksize], scales, map};
	const dtype = parseDtype(state.dtype);
	return {
		decode: to => reshape(dequantise(quantised, to), state.shape),
		dtype: dtype && isFloat(dtype) ? dtype : undefined,
	};
}

const mapOf = (tensor: Expression, codes: number): Expression =>
	inShape(requireDtype(tensor, 'F32', 'BF16', 'F16'), [codes], 'a table of its codes needs');

/** With double quantisation, the scales are codes themselves. */
function scalesOf(weight: Expression, parts: Parts, state: State): Expression {
	const {name} = weight;
	const {blocksize, nested_blocksize: nestedLength, nested_offset: offset} = state;
	const absmax = parts.require(`${name}.absmax`, weight);
	if (nestedLength === undefined || offset === undefined) {
		return scalesFor(requireDtype(absmax, 'F32', 'BF16', 'F16'), [volume(state.shape)], [blocksize]);
	}

	const shape = [Math.ceil(volume(state.shape) / blocksize)];
	return dequantise({
		name: absmax.name,
		shape,
		codes: inShape(requireDtype(absmax, 'U8'), shape, `${name} in blocks of ${blocksize} needs`),
		code: 'mappedByte',
		map: mapOf(parts.require(`${name}.nested_quant_map`, weight), 256),
		block: [nestedLength],
		scales: scalesFor(parts.require(`${name}.nested_absmax`, weight), shape, [nestedLength]),
		offset,
	}, 'F32');
}
