// Says how a model is quantised, from its config and the names of its tensors. It reads no tensor.
import type {Checkpoint} from '../../core/checkpoint.js';
import {isFloat} from '../../core/dtypes.js';
import {unlessDamaged} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {asRecord} from '../../formats/codecs/json.js';
import {type Config, readConfig} from '../../formats/hf/config.js';
import {pathsOf, textSetting, withSetting} from '../config.js';
import type {Model} from '../model.js';
import {isQuantisedWeight} from '../precision.js';

export const quantisationKey = 'quantization_config';

export const quantisationFile = /^(?:quantize|quantization|hf_quant)_config\.json$/;

/** The config's `quantization_config`, which is empty if it has none. */
export type Stated = Record<string, unknown>;

export const statedQuantisation = (config: Config | undefined): Stated =>
	asRecord(textSetting(config, quantisationKey) ?? config?.values['compression_config']);

/** The config and the files, without all that says that the weights are quantised. */
export function withoutQuantisation({config, files}: Pick<Model, 'config' | 'files'>): Pick<Model, 'config' | 'files'> {
	let changed = config;
	for (const path of config ? [...pathsOf(config, quantisationKey), ...pathsOf(config, 'compression_config')] : []) {
		changed = withSetting(changed!, path, undefined);
	}

	return {config: changed, files: files.filter(({name}) => !quantisationFile.test(name))};
}

const quantiserState = /(?:weight|input|[kv])_(?:global_)?scale(?:_inv|_2)?$|\.(?:scales|qweight|absmax|SCB)$|_scales$/;

export const isQuantiserState = ({name}: Expression): boolean => quantiserState.test(name);

/** Whether a `quantization_config` would have nothing to say of these weights. */
export function isPlainModel(tensors: Expression[], stated: Stated): boolean {
	// These keep plain weights, and quantise them or their inputs as they compute.
	const isAtRunTime = stated['quantization_mode'] === 'online' || stated['store_master_weights'] === true;
	return !isAtRunTime && tensors.every(tensor => !isQuantiserState(tensor) && !isQuantisedWeight(tensor)
		&& (isFloat(tensor.dtype) || tensor.shape.length < 2 || /(?:ids|mask|\.bias)$/.test(tensor.name)));
}

/** Such as `fp8-block`, `compressed-tensors int4` or `bitsandbytes nf4`. Undefined if nothing tells. */
export function schemeOf(tensors: Expression[], stated: Stated): string | undefined {
	const mark = tensors.find(({name}) => /\.(?:quant_state\.bitsandbytes__\w{3}|SCB)$/.test(name))?.name;
	if (mark !== undefined) {
		return `bitsandbytes ${mark.endsWith('.SCB') ? 'int8' : mark.slice(-3)}`;
	}

	const method = stated['quant_method'];
	if (method === 'compressed-tensors') {
		const groups = Object.values(asRecord(stated['config_groups']));
		const kinds = groups.flatMap(group => kindOf(asRecord(asRecord(group)['weights'])) ?? []);
		return `${method} ${[...new Set(kinds)].join(' + ')}`.trim();
	}

	if (method === 'fp8' && Array.isArray(stated['weight_block_size'])) {
		return 'fp8-block';
	}

	return typeof method === 'string' ? method.slice(0, 40) : undefined;
}

function kindOf({type, num_bits: bits, group_size: group}: Stated): string | undefined {
	const family = type === 'float' && bits === 4 ? (group === 16 ? 'nv' : 'mx') : '';
	return typeof bits === 'number' ? `${family}${type === 'float' ? 'fp' : 'int'}${bits}` : undefined;
}

/** For a description. The config is read only if a weight is quantised. */
export function schemeOfCheckpoint({weights, sideFiles}: Checkpoint): string | undefined {
	return weights.some(weight => isQuantisedWeight(weight))
		? schemeOf(weights, statedQuantisation(unlessDamaged(() => readConfig(sideFiles))))
		: undefined;
}
