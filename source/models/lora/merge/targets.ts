// Finds the weight that each layer of an adapter updates, and turns the layer's factors to fit it.
import {sameNumbers} from '../../../core/box.js';
import {groupBy} from '../../../core/collections.js';
import {UserError} from '../../../core/errors.js';
import type {Expression} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import {formatShape} from '../../../core/text.js';
import {permute, reshape, transpose} from '../../../core/views.js';
import {conv1dFamilies, conv1dNames} from '../../transformers/conv1d.js';
import {type LoraSettings, matchesModule} from '../settings.js';
import {type LoraLayer, lastPartOf} from '../tensors.js';
import {isGroupedByExpert} from '../unsloth.js';

/** A layer and the weight that it updates. */
export type LoraTarget = {
	layer: LoraLayer;
	/** The weight's name in the base. */
	weight: string;
	/** The name that `rank_pattern` and `alpha_pattern` are matched against. */
	key: string;
	/** Set for `target_parameters`, where peft wraps one parameter and not its module. */
	isParameter: boolean;
	/** Whether the weight is stored as [inputs, outputs], and not as a Linear's [outputs, inputs]. */
	isTransposed: boolean;
	rank: number;
	/** Set for fused experts whose `lora_B` is in unsloth's older order. */
	isGrouped: boolean;
};

export type TargetContext = {
	settings: LoraSettings;
	/** The `model_type` of the base, if transformers knows it. */
	modelType: string | undefined;
	/** That of its language model, where it is multimodal. */
	textModelType?: string;
	/** The base's tensors that belong directly to a module, which is named as the adapter names it. */
	parametersOf: (module: string) => Expression[];
};

type Pairing = Omit<LoraTarget, 'weight' | 'isTransposed' | 'rank' | 'isGrouped'> & {weight: Expression};

export function findTargets(layers: LoraLayer[], context: TargetContext): LoraTarget[] {
	const modules = [...groupBy(layers, ({module}) => module).values()];
	const pairings = modules.flatMap(group => pairWithWeights(group, context));
	// A square matrix fits either way, so the adapter's other layers of its kind may have to tell.
	const oblong = pairings.filter(each => !each.layer.isEmbedding && fits(each, true) !== fits(each, false));
	const siblings = groupBy(oblong, pairing => kindOf(pairing));
	return pairings.map(pairing => {
		const sibling = siblings.get(kindOf(pairing))?.[0];
		const isTransposed = orientationOf(pairing, sibling && fits(sibling, true), context);
		if (!fits(pairing, isTransposed)) {
			throw wrongShape(pairing);
		}

		const isGrouped = isExperts(pairing) && [context.modelType, context.textModelType]
			.some(type => isGroupedByExpert(context.settings, lastPartOf(pairing.key), type));
		return {...pairing, weight: pairing.weight.name, isTransposed, rank: rankOf(pairing), isGrouped};
	});
}

const isExperts = ({weight, layer}: Pairing): boolean => weight.shape.length === 3 && layer.down.shape.length === 2;

function rankOf(pairing: Pairing): number {
	const experts = isExperts(pairing) ? pairing.weight.shape[0]! : 1;
	return pairing.layer.down.shape[0]! / experts;
}

// The order in which transformers declares the parameters of fused experts.
const declarationOrder = (name: string): number => [/gate|w1/, /up|w3/, /./].findIndex(pattern => pattern.test(name));

/** `layers` are those of one module. */
function pairWithWeights(layers: LoraLayer[], {settings, parametersOf}: TargetContext): Pairing[] {
	const first = layers[0]!;
	const {module} = first;
	const parameters = parametersOf(module);
	const keyOf = ({name}: Expression): string => `${module}.${lastPartOf(name)}`;
	const listed = parameters.filter(parameter => matchesModule(settings.target_parameters, keyOf(parameter)));
	const weight = parameters.find(({name}) => lastPartOf(name) === 'weight');
	if (weight && listed.length === 0 && layers.length === 1) {
		return [{layer: first, weight, key: module, isParameter: false}];
	}

	// The keys leave out the parameter's name. The innermost wrapper belongs to the parameter that is declared first.
	const candidates = (listed.length > 0 ? listed : parameters.filter(({shape}) => shape.length === 3))
		.toSorted((a, b) => declarationOrder(lastPartOf(a.name)) - declarationOrder(lastPartOf(b.name)));
	return layers.toSorted((a, b) => b.depth - a.depth).map((layer, index) => {
		const pairings = candidates.map(each => ({layer, weight: each, key: keyOf(each), isParameter: true}));
		if (pairings.length === layers.length) {
			return pairings[index]!;
		}

		const fitting = pairings.filter(pairing => fits(pairing, true) || fits(pairing, false));
		if (fitting.length === 0) {
			throw noTarget(layer.down.name, `${module}.weight`);
		}

		if (fitting.length > 1) {
			throw undecided(layer, `it fits both ${fitting[0]!.weight.name} and ${fitting[1]!.weight.name}`);
		}

		return fitting[0]!;
	});
}

function fits(pairing: Pairing, isTransposed: boolean): boolean {
	const {weight, layer: {down, up}} = pairing;
	const rank = rankOf(pairing);
	const [outputs, ...inputs] = orient(isExperts(pairing) ? weight.shape.slice(1) : weight.shape, isTransposed);
	return Number.isInteger(rank) && rank > 0 && inputs.length > 0
		&& sameNumbers(down.shape.slice(1), inputs)
		&& sameNumbers(up.shape, [outputs!, down.shape[0]!, ...inputs.slice(1).map(() => 1)]);
}

const orient = (shape: number[], isTransposed: boolean): number[] => isTransposed ? shape.toReversed() : shape;

const transposedExpertFamilies = new Set(['aria', 'aria_text', 'ergo', 'gpt_oss', 'openai_privacy_filter']);

function kindOf(pairing: Pairing): 'experts' | 'maybe-conv1d' | 'linear' {
	if (isExperts(pairing)) {
		return 'experts';
	}

	return conv1dNames.test(lastPartOf(pairing.layer.module)) ? 'maybe-conv1d' : 'linear';
}

/** Whether the weight is transposed. `bySibling` is the answer for an oblong weight of the same kind. */
function orientationOf(pairing: Pairing, bySibling: boolean | undefined, context: TargetContext): boolean {
	const {layer, weight} = pairing;
	const {settings, modelType} = context;
	const kind = kindOf(pairing);
	if (layer.isEmbedding || layer.down.shape.length > 2) {
		return layer.isEmbedding;
	}

	// As peft does, go by the layer's class where it is known: `fan_in_fan_out` is one value for all layers.
	if (kind !== 'experts' && modelType !== undefined) {
		return conv1dFamilies.has(modelType) && kind === 'maybe-conv1d';
	}

	if (!fits(pairing, true) || !fits(pairing, false)) {
		return fits(pairing, true);
	}

	const stated = kind === 'experts' ? areExpertsTransposed(context) : settings.fan_in_fan_out;
	const isTransposed = bySibling ?? stated ?? (kind === 'linear' ? false : undefined);
	if (isTransposed === undefined) {
		throw undecided(layer, `${weight.name} is square, and nothing says which of its axes is the input`);
	}

	return isTransposed;
}

// Before 0.19, peft took the experts of every family to be [experts, inputs, outputs].
function areExpertsTransposed({settings, modelType}: TargetContext): boolean | undefined {
	if (transposedExpertFamilies.has(modelType ?? '')) {
		return true;
	}

	// `peft_version` has been saved since 0.18.
	const hasPeftConfig = typeof settings.peft_type === 'string';
	return hasPeftConfig ? /^0\.(?:\d|1[0-8])\./.test(settings.peft_version ?? '0.17.') : undefined;
}

/** The factors whose product has the weight's shape, with a convolution's kernel flattened into its columns. */
export function factorsOf(target: LoraTarget): {up: Expression; down: Expression} {
	const {layer, isTransposed, rank, isGrouped} = target;
	const [outputs, columns] = layer.up.shape as [number, number];
	let up = reshape(layer.up, [outputs, columns]);
	let down = reshape(layer.down, [columns, -1]);
	if (columns !== rank) {
		// Expert e of E has a block of rows in lora_A, but in peft the columns e, e + E, ... of lora_B.
		up = isGrouped
			? permute(reshape(up, [outputs, -1, rank]), [1, 0, 2])
			: permute(reshape(up, [outputs, rank, -1]), [2, 0, 1]);
		down = reshape(down, [columns / rank, rank, -1]);
	}

	return isTransposed ? {up: transpose(down, -1, -2), down: transpose(up, -1, -2)} : {up, down};
}

export const wrongBaseAdvice = 'Is it the model that the adapter was trained on?';

export function noTarget(tensor: string, target: string): UserError {
	const message = `The adapter has ${tensor}, but the base has no ${target} for it. ${wrongBaseAdvice}`;
	return new UserError('no-target', message, {tensor, target});
}

function wrongShape({layer: {down, up}, weight}: Pairing): UserError {
	const factors = `${down.name} is ${formatShape(down.shape)} and its lora_B is ${formatShape(up.shape)}`;
	const advice = down.shape.length > 2 ? ' A grouped convolution cannot be merged.' : '';
	const message = `${factors}, which does not fit the base's ${weight.name}, ${formatShape(weight.shape)}. `
		+ `${wrongBaseAdvice}${advice}`;
	return new UserError('base-mismatch', message, {tensor: weight.name, shape: weight.shape});
}

function undecided({down}: LoraLayer, reason: string): UserError {
	const message = `${down.name} cannot be placed: ${reason}. `
		+ `Give its adapter_config.json with ${mention('adapterConfig')}.`;
	return new UserError('ambiguous-adapter', message, {tensor: down.name});
}
