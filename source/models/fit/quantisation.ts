// Whether a config says of the weights' quantisation what is so.
import {isQuantised} from '../../core/dtypes.js';
import {DamageError, codeOf} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import type {Model} from '../model.js';
import {isQuantisedWeight} from '../precision.js';
import {decodeTensors} from '../quantised/decode.js';
import {
	isPlainModel, isQuantiserState, quantisationFile, quantisationKey as key, statedQuantisation, withoutQuantisation,
} from '../quantised/scheme.js';
import type {Identity} from '../transformers/index.js';
import {type Fit, type Misfit, withMisfits, withRepair} from './misfit.js';

const named = (pattern: RegExp) => ({name}: Expression): boolean => pattern.test(name);

/** A tensor that each of these methods is sure to save. */
const marks = new Map<unknown, (tensor: Expression) => boolean>([
	['gptq', named(/\.qweight$/)],
	['awq', named(/\.qweight$/)],
	['bitsandbytes', named(/\.(?:absmax|SCB)$/)],
	['fp8', ({dtype}) => isQuantised(dtype)],
	['fbgemm_fp8', ({dtype}) => isQuantised(dtype)],
]);

/**
Each quantised weight must have its scales, in the right shape. A scheme that is not known is not judged.
`plain` has the model's tensors with each weight as it decodes, unless they cannot be decoded.
*/
export function fitQuantisation<Kind extends Model>(
	given: Fit<Kind>,
	identity: Identity,
): {fit: Fit<Kind>; plain?: Expression[]} {
	const fit = fitMethod(given, identity);
	if (fit.misfits.length > given.misfits.length) {
		return {fit};
	}

	const {tensors, config} = fit.model;
	try {
		return {fit, plain: decodeTensors(tensors, config)?.tensors ?? tensors};
	} catch (error) {
		if (error instanceof DamageError) {
			const {status, message, tensor} = error.problem;
			const misfit: Misfit = status === 'incomplete'
				? {code: 'missing-weight', message, tensor}
				: {code: 'quantisation-mismatch', message, tensor, isIsolated: true};
			return {fit: withMisfits(fit, misfit)};
		}

		if (codeOf(error) !== 'unsupported-quantisation' && codeOf(error) !== 'config-needed') {
			throw error;
		}

		return {fit};
	}
}

function fitMethod<Kind extends Model>(fit: Fit<Kind>, {family, isCustom}: Identity): Fit<Kind> {
	const {tensors, files} = fit.model;
	const config = fit.model.config!;
	const stated = statedQuantisation(config);
	const method = stated['quant_method'];
	const state = tensors.find(tensor => isQuantiserState(tensor));
	const packed = tensors.find(tensor => isQuantisedWeight(tensor));
	if (Object.keys(stated).length === 0) {
		const isDescribed = 'quantization' in config.values || files.some(({name}) => quantisationFile.test(name));
		const message = `The weights are quantised, as ${state?.name} shows, but config.json has no ${key}. `
			+ 'They would be loaded without their scales.';
		const isCertain = family && !isCustom && state && packed && !isDescribed;
		return isCertain ? withMisfits(fit, {code: 'quantisation-mismatch', message, tensor: state.name}) : fit;
	}

	if (isPlainModel(tensors, stated)) {
		return withRepair(fit, withoutQuantisation(fit.model), `Dropped ${key}, since the weights are not quantised.`);
	}

	const mark = marks.get(method);
	const message = `config.json has a ${key} for ${String(method)}, but the weights are not stored in that way.`;
	const lacksMark = mark && !tensors.some(tensor => mark(tensor));
	return lacksMark ? withMisfits(fit, {code: 'quantisation-mismatch', message}) : fit;
}
