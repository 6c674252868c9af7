// Quantised weights with random codes, and what they stand for by plain arithmetic.
import {Buffer} from 'node:buffer';
import {createHash} from 'node:crypto';
import {decodeHalf, roundToHalf} from '../../helpers/floats.js';
import {bytesOf, f32, safetensors, valuesOf} from '../../helpers/safetensors.js';
import {makeTree} from '../../helpers/tree.js';

const {fround} = Math;

export const noise = (seed, length) => createHash('shake128', {outputLength: length}).update(seed).digest();
export const range = length => Array.from({length}, (_, index) => index);
const volume = shape => shape.reduce((product, length) => product * length, 1);

/** Values between 0 and `most`. */
const positives = (seed, count, most = 1) => [...noise(seed, count)].map(byte => fround((byte + 1) / 257 * most));

export function fp8Value(code) {
	const [exponent, fraction] = [Math.floor((code % 128) / 8), code % 8];
	return (code < 128 ? 1 : -1) * (exponent === 0 ? fraction / 512 : (8 + fraction) * (2 ** (exponent - 10)));
}

const fp4Value = code => (code < 8 ? 1 : -1) * [0, 0.5, 1, 1.5, 2, 3, 4, 6][code % 8];

export const rounded = (dtype, value) => dtype === 'F32' ? fround(value) : roundToHalf(dtype, fround(value));

export function bf16(shape, values) {
	const singles = valuesOf(f32(shape, values.map(value => rounded('BF16', value))), Uint32Array);
	return {dtype: 'BF16', shape, data: bytesOf(Uint16Array.from(singles, bits => bits / 0x1_00_00))};
}

export function floatsOf(tensor) {
	return tensor.dtype === 'F32'
		? valuesOf(tensor)
		: valuesOf(tensor, Uint16Array).map(bits => decodeHalf(tensor.dtype, bits));
}

export const randomWeight = (name, shape) =>
	bf16(shape, valuesOf({data: noise(name, volume(shape) * 2)}, Int16Array).map(value => (value / 32_768) ** 3));

export const writeModel = (t, tensors, config) => makeTree(t, {
	'model.safetensors': safetensors(tensors),
	...config && {'config.json': JSON.stringify({model_type: 'unlisted', dtype: 'bfloat16', ...config})},
});

const codesOf = (name, dtype, shape) => ({dtype, shape, data: noise(name, volume(shape) * (dtype === 'I32' ? 4 : 1))});

// The codes 127 and 255 are NaN.
const fp8Codes = (name, shape) =>
	({dtype: 'F8_E4M3', shape, data: noise(name, volume(shape)).map(code => code % 128 === 127 ? 0 : code)});

const nibbleAt = (data, index) => Math.floor(data[Math.floor(index / 2)] / (16 ** (index % 2))) % 16;

const matrixOf = ([rows, columns], valueAt) =>
	range(rows * columns).map(index => valueAt(Math.floor(index / columns), index % columns));

const compressed = weights =>
	({quant_method: 'compressed-tensors', config_groups: {group_0: {targets: ['Linear'], weights}}});

/** Each gives the `tensors` of one module, its `settings` for the config, and its exact `values`. */
export const schemes = {
	'fp8-block'(module, shape, block = [128, 128]) {
		const grid = shape.map((length, axis) => Math.ceil(length / block[axis]));
		const [codes, scales] = [fp8Codes(module, shape), positives(module, volume(grid), 1 / 448)];
		const scaleAt = (row, column) => scales[(Math.floor(row / block[0]) * grid[1]) + Math.floor(column / block[1])];
		return {
			tensors: {[`${module}.weight`]: codes, [`${module}.weight_scale_inv`]: f32(grid, scales)},
			settings: {quant_method: 'fp8', weight_block_size: block},
			values: matrixOf(shape, (row, column) =>
				fp8Value(codes.data[(row * shape[1]) + column]) * scaleAt(row, column)),
		};
	},
	'compressed-tensors int8'(module, shape) {
		const [codes, points] = [codesOf(module, 'I8', shape), codesOf('points', 'I8', [shape[0], 1])];
		const scales = positives(module, shape[0]);
		return {
			tensors: {
				[`${module}.weight`]: codes,
				[`${module}.weight_scale`]: f32([shape[0], 1], scales),
				[`${module}.weight_zero_point`]: points,
				[`${module}.input_scale`]: f32([1], [2]),
			},
			settings: compressed({num_bits: 8, type: 'int', strategy: 'channel', symmetric: false}),
			values: matrixOf(shape, (row, column) =>
				(codes.data.readInt8((row * shape[1]) + column) - points.data.readInt8(row)) * scales[row]),
		};
	},
	'compressed-tensors int4'(module, shape) {
		const [rows, words, groups] = [shape[0], Math.ceil(shape[1] / 8), Math.ceil(shape[1] / 12)];
		const codes = codesOf(module, 'I32', [rows, words]);
		const points = codesOf('points', 'I32', [Math.ceil(rows / 8), groups]);
		const scales = positives(module, rows * groups);
		const pointAt = (row, group) =>
			nibbleAt(points.data, (((Math.floor(row / 8) * groups) + group) * 8) + (row % 8));
		return {
			tensors: {
				[`${module}.weight_packed`]: codes,
				[`${module}.weight_scale`]: f32([rows, groups], scales),
				[`${module}.weight_zero_point`]: points,
				[`${module}.weight_shape`]: {dtype: 'I32', shape: [2], data: bytesOf(Int32Array.from(shape))},
			},
			settings: compressed({num_bits: 4, type: 'int', strategy: 'group', group_size: 12, symmetric: false}),
			values: matrixOf(shape, (row, column) => {
				const group = Math.floor(column / 12);
				const code = nibbleAt(codes.data, (row * words * 8) + column);
				return (code - pointAt(row, group)) * scales[(row * groups) + group];
			}),
		};
	},
	'compressed-tensors nvfp4'(module, shape) {
		const codes = codesOf(module, 'U8', [shape[0], shape[1] / 2]);
		const scales = fp8Codes('scales', [shape[0], shape[1] / 16]);
		return {
			tensors: {
				[`${module}.weight_packed`]: codes,
				[`${module}.weight_scale`]: scales,
				[`${module}.weight_global_scale`]: f32([1], [1234.5]),
			},
			settings: compressed({num_bits: 4, type: 'float', strategy: 'tensor_group', group_size: 16}),
			values: range(volume(shape)).map(index =>
				fp4Value(nibbleAt(codes.data, index)) * fround(fp8Value(scales.data[Math.floor(index / 16)]) / 1234.5)),
		};
	},
	mxfp4(module, shape) {
		const [inputs, outputs] = shape;
		const codes = codesOf(module, 'U8', [1, outputs, inputs / 32, 16]);
		const exponents = noise('exponents', volume(shape) / 32).map(byte => 120 + (byte % 10));
		const valueAt = index =>
			fp4Value(nibbleAt(codes.data, index)) * (2 ** (exponents[Math.floor(index / 32)] - 127));
		return {
			tensors: {
				[`${module}.weight_blocks`]: codes,
				[`${module}.weight_scales`]: {dtype: 'U8', shape: [1, outputs, inputs / 32], data: exponents},
			},
			settings: {quant_method: 'mxfp4'},
			values: matrixOf(shape, (input, output) => valueAt((output * inputs) + input)),
		};
	},
	'bitsandbytes nf4'(module, shape, storage = 'U8') {
		const [name, bytes, blocks] = [`${module}.weight`, Math.ceil(volume(shape) / 2), Math.ceil(volume(shape) / 64)];
		const [codes, absmax] = [noise(module, bytes), noise('absmax', blocks)];
		const map = range(16).map(code => fround((code - 7) / 8.1));
		const [nestedMap, nested] = [positives('map', 256), positives('nested', Math.ceil(blocks / 256), 0.1)];
		const state = Buffer.from(JSON.stringify({
			shape, blocksize: 64, dtype: 'bfloat16', nested_blocksize: 256, nested_offset: 0.031,
		}));
		const scaleOf = block =>
			fround(fround(nestedMap[absmax[block]] * nested[Math.floor(block / 256)]) + fround(0.031));
		return {
			tensors: {
				[name]: {dtype: storage, shape: [storage === 'U8' ? bytes : bytes / 2, 1], data: codes},
				[`${name}.absmax`]: {dtype: 'U8', shape: [blocks], data: absmax},
				[`${name}.quant_map`]: f32([16], map),
				[`${name}.nested_absmax`]: f32([nested.length], nested),
				[`${name}.nested_quant_map`]: f32([256], nestedMap),
				[`${name}.quant_state.bitsandbytes__nf4`]: {dtype: 'U8', shape: [state.length], data: state},
			},
			settings: {quant_method: 'bitsandbytes'},
			values: range(volume(shape)).map(index =>
				map[nibbleAt(codes, index + (index % 2 === 0 ? 1 : -1))] * scaleOf(Math.floor(index / 64))),
		};
	},
	'bitsandbytes int8'(module, shape) {
		const [codes, scales] = [codesOf(module, 'I8', shape), positives(module, shape[0])];
		return {
			tensors: {[`${module}.weight`]: codes, [`${module}.SCB`]: f32([shape[0]], scales)},
			settings: {quant_method: 'bitsandbytes'},
			values: matrixOf(shape, (row, column) =>
				fround(codes.data.readInt8((row * shape[1]) + column) * scales[row]) * fround(1 / 127)),
		};
	},
};
