// Whether a config says of the weights' quantisation what is so.
import {isFloat, isQuantised} from '../../core/dtypes.js';
import type {Expression} from '../../core/expression.js';
import {asRecord} from '../../formats/codecs/json.js';
import {pathsOf, textSetting, withSetting} from '../config.js';
import type {Model} from '../model.js';
import {isQuantisedWeight} from '../precision.js';
import type {Identity} from '../transformers/index.js';
import {type Fit, withMisfits, withRepair} from './misfit.js';

const key = 'quantization_config';
const quantisationFile = /^(?:quantize|quantization|hf_quant)_config\.json$/;
const quantiserState = /(?:weight|input|[kv])_(?:global_)?scale(?:_inv|_2)?$|\.(?:scales|qweight|absmax|SCB)$|_scales$/;

const named = (pattern: RegExp) => ({name}: Expression): boolean => pattern.test(name);

/** A tensor that each of these methods is sure to save. */
const marks = new Map<unknown, (tensor: Expression) => boolean>([
	['gptq', named(/\.qweight$/)],
	['awq', named(/\.qweight$/)],
	['bitsandbytes', named(/\.(?:absmax|SCB)$/)],
	['fp8', ({dtype}) => isQuantised(dtype)],
	['fbgemm_fp8', ({dtype}) => isQuantised(dtype)],
]);

export function fitQuantisation<Kind extends Model>(fit: Fit<Kind>, {family, isCustom}: Identity): Fit<Kind> {
	const {tensors, files} = fit.model;
	const config = fit.model.config!;
	const stated = asRecord(textSetting(config, key) ?? config.values['compression_config']);
	const method = stated['quant_method'];
	const state = tensors.find(named(quantiserState));
	const packed = tensors.find(tensor => isQuantisedWeight(tensor));
	if (Object.keys(stated).length === 0) {
		const isDescribed = 'quantization' in config.values || files.some(({name}) => quantisationFile.test(name));
		const message = `The weights are quantised, as ${state?.name} shows, but config.json has no ${key}. `
			+ 'They would be loaded without their scales.';
		const isCertain = family && !isCustom && state && packed && !isDescribed;
		return isCertain ? withMisfits(fit, {code: 'quantisation-mismatch', message, tensor: state.name}) : fit;
	}

	const isPlain = !state && !packed && tensors.every(({name, dtype, shape}) =>
		isFloat(dtype) || shape.length < 2 || /(?:ids|mask|\.bias)$/.test(name));
	// These keep plain weights, and quantise them or their inputs as they compute.
	const isAtRunTime = stated['quantization_mode'] === 'online' || stated['store_master_weights'] === true;
	if (isPlain && !isAtRunTime) {
		let changed = config;
		for (const path of [...pathsOf(config, key), ...pathsOf(config, 'compression_config')]) {
			changed = withSetting(changed, path, undefined);
		}

		const change = {config: changed, files: files.filter(({name}) => !quantisationFile.test(name))};
		return withRepair(fit, change, `Dropped ${key}, since the weights are not quantised.`);
	}

	const mark = marks.get(method);
	const message = `config.json has a ${key} for ${String(method)}, but the weights are not stored in that way.`;
	const lacksMark = mark && !tensors.some(tensor => mark(tensor));
	return lacksMark ? withMisfits(fit, {code: 'quantisation-mismatch', message}) : fit;
}
