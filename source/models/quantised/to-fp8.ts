// Quantises a finished model to one of the two FP8 forms that servers load.
import {UserError} from '../../core/errors.js';
import {type Expression, named} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {unlessRefused} from '../../core/tolerate.js';
import {blockLength, quantiseToFp8} from '../../engine/operations/fp8.js';
import {withSetting} from '../config.js';
import {moduleOf} from '../lora/tensors.js';
import type {SavedModel} from '../model.js';
import {unrounded} from '../precision.js';
import {namesOf} from '../transformers/names.js';
import {hasAdapterTensors} from '../weight-warnings.js';
import {chooseProjections} from './projections.js';
import {quantisationKey} from './scheme.js';

const inFloat8 = {num_bits: 8, type: 'float', symmetric: true};

const forms = {
	'fp8-block': {
		scaledBy: 'block',
		scaleSuffix: '_scale_inv',
		settings: (unquantised: string[]) => ({
			quant_method: 'fp8',
			fmt: 'e4m3',
			activation_scheme: 'dynamic',
			weight_block_size: [blockLength, blockLength],
			modules_to_not_convert: unquantised,
		}),
	},
	'fp8-dynamic': {
		scaledBy: 'row',
		scaleSuffix: '_scale',
		settings: (unquantised: string[]) => ({
			quant_method: 'compressed-tensors',
			format: 'float-quantized',
			quantization_status: 'compressed',
			ignore: unquantised,
			config_groups: {
				group_0: {
					targets: ['Linear'],
					weights: {...inFloat8, strategy: 'channel', dynamic: false},
					input_activations: {...inFloat8, strategy: 'token', dynamic: true},
				},
			},
		}),
	},
} as const;

export type Fp8Form = keyof typeof forms;

export const isFp8Form = (name: string | undefined): name is Fp8Form => name !== undefined && name in forms;

/** A weight that `isComputed` is taken in float32. A row's scale still has the dtype that loaders will hold it in. */
export const inFp8 = (weight: Expression, form: Fp8Form, isComputed: boolean): ReturnType<typeof quantiseToFp8> =>
	quantiseToFp8(isComputed ? unrounded(weight) : weight, forms[form].scaledBy, weight.dtype);

export type QuantisingFacts = {isOneFile: boolean; isComputed: boolean};

export function quantiseModel(model: SavedModel, form: Fp8Form, {isOneFile, isComputed}: QuantisingFacts): SavedModel {
	const option = mention('quantize', form);
	if (isOneFile) {
		const message = `${option} needs a directory: only config.json tells a loader to use the scales.`;
		throw new UserError('wrong-destination', message);
	}

	if (hasAdapterTensors(model.tensors)) {
		const message = `An adapter cannot be quantised. ${mention('mergeLora')} merges it first.`;
		throw new UserError('cannot-quantise', message);
	}

	if (model.config?.family === undefined) {
		const message = `${option} needs the config.json of a transformers model. Give it with ${mention('config')}.`;
		throw new UserError('config-needed', message);
	}

	const {chosen, warnings} = chooseProjections(model, form === 'fp8-block');
	const parts = new Map(chosen.map(weight => {
		const {codes, scales} = inFp8(weight, form, isComputed);
		return [weight.name, [codes, named(scales, weight.name + forms[form].scaleSuffix)]];
	}));
	const unquantised = modulesOf(model, model.tensors.filter(({name}) => !parts.has(name)));
	return {
		...model,
		tensors: model.tensors.flatMap(tensor => parts.get(tensor.name) ?? [tensor]),
		shardGroups: model.shardGroups.map(group => group.flatMap(name => namesOf(parts.get(name) ?? [{name}]))),
		config: withSetting(model.config, [quantisationKey], forms[form].settings(unquantised)),
		warnings: [...model.warnings, ...warnings],
		details: {...model.details, quantised: {scheme: form, weights: chosen.length, unquantised}},
	};
}

/**
Each module that a loader could take for linear, in full, as vLLM needs, under its saved name and its loaded one.
Any list replaces transformers' own, so the head is named even if it is tied and has no tensor.
*/
function modulesOf({family}: SavedModel, tensors: Expression[]): string[] {
	const matrices = tensors.filter(({shape}) => shape.length === 2);
	const loaded = unlessRefused(() => family?.toMemory(matrices)) ?? [];
	const heads = family?.parts.flatMap(({entry, prefix}) => Object.keys(entry.ties ?? {}).map(name => prefix + name));
	const names = [...namesOf(matrices), ...namesOf(loaded), ...heads ?? []]
		.filter(name => /^[\w.]+$/.test(name) && /\.weight$|\.experts\.\w+$/.test(name));
	return [...new Set(['lm_head', ...names.map(name => moduleOf(name))])];
}
