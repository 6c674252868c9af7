// What to merge, and how. A recipe comes from a command's options, or from a mergekit file (read-recipe.ts).
import type {FloatDtype} from '../../../core/dtypes.js';
import {UsageError, UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {plural} from '../../../core/text.js';
import {type MethodName, mergeMethods, takes} from './methods.js';

/** For the tensors whose names hold `filter`. Several values are a gradient from the first layer to the last. */
export type Rule = {filter?: string; value: number[]};

/** The first rule that matches a tensor gives its value. */
export type Parameters = Record<string, Rule[]>;

export type RecipeModel = {
	path: string;
	/** Set if the recipe says which model the adapter at `path` is merged into. */
	adapterBase?: string;
	parameters: Parameters;
};

export type Recipe = {
	method: MethodName;
	/** Set if the method needs one. It is not among `models`. */
	base?: RecipeModel;
	models: RecipeModel[];
	parameters: Parameters;
	dtype?: FloatDtype;
	/** The file that it was read from. */
	file?: string;
	/** Each must span all the layers. */
	layerRanges?: number[][];
	/** Set if it asks for a tokenizer to be built, which is only possible where there is nothing to build. */
	tokenizer?: {key: string; source?: string};
	warnings: string[];
};

export type RecipeOptions = {
	checkpoints?: string[];
	method?: MethodName;
	base?: string;
	weights?: number[];
	density?: number[];
	t?: number;
};

export const unsupported = (file: string, key: string, reason: string): UserError =>
	new UserError('unsupported-merge', `The recipe ${file} ${reason}`, {path: file, key});

/** The base, if there is one, and then the models. */
export const inputsOf = ({base, models}: Recipe): RecipeModel[] => base ? [base, ...models] : models;

export function recipeFromOptions({checkpoints, method, base, weights, density, t}: RecipeOptions): Recipe {
	if (checkpoints === undefined || method === undefined) {
		throw new UsageError(`Name the models and a ${mention('method')}, or give a ${mention('recipe')}.`);
	}

	const {needsBase, defaults} = mergeMethods[method];
	const chosen = mention('method', method);
	if (needsBase && base === undefined) {
		throw new UsageError(`${chosen} needs the model that the others were trained from, as ${mention('base')}.`);
	}

	for (const [option, value] of [['weights', weights], ['density', density], ['t', t]] as const) {
		const parameter = option === 'weights' ? 'weight' : option;
		if (value !== undefined && !takes(method, parameter)) {
			throw new UsageError(`${mention(option)} has no effect with ${chosen}.`);
		}

		if (value === undefined && takes(method, parameter) && defaults[parameter] === undefined) {
			throw new UsageError(`${chosen} needs ${mention(option)}.`);
		}
	}

	const {length} = checkpoints;
	const densities = density?.length === 1 ? checkpoints.map(() => density[0]!) : density;
	for (const [option, numbers] of [['weights', weights], ['density', densities]] as const) {
		if (numbers && numbers.length !== length) {
			const counts = `${plural(numbers.length, 'number')}, for ${plural(length, 'model')}`;
			const message = `${mention(option)} has ${counts}.`;
			throw new UserError('invalid-weights', message, {[option]: numbers, checkpoints: length});
		}
	}

	const constants = (values: Record<string, number | undefined>): Parameters =>
		Object.fromEntries(Object.entries(values)
			.flatMap(([name, value]) => value === undefined ? [] : [[name, [{value: [value]}]]]));
	const models = checkpoints.map((path, index) =>
		({path, parameters: constants({weight: weights?.[index], density: densities?.[index]})}));
	const baseModel = needsBase ? {path: base!, parameters: {}} : undefined;
	return {method, base: baseModel, models, parameters: constants({t}), warnings: []};
}

export function assertModelCount({method, models: {length}}: Recipe): void {
	const {leastModels, mostModels = Infinity, needsBase} = mergeMethods[method];
	if (length < leastModels || length > mostModels) {
		const wanted = `${mostModels === leastModels ? 'exactly' : 'at least'} ${plural(leastModels, 'model')}`;
		const message = `${method} merges ${wanted}${needsBase ? ' besides the base' : ''}, and not ${length}.`;
		const code = length < leastModels ? 'too-few-checkpoints' : 'unsupported-merge';
		throw new UserError(code, message, {found: length, needed: leastModels});
	}
}

const layerName = /^(?<stack>(?:.*?\.)??(?:layers?|h|blocks?))\.(?<layer>\d+)\./;

/** The number of layers in each stack, such as `model.layers`. A multimodal model has several. */
export function countLayers(names: string[]): Map<string, number> {
	const counts = new Map<string, number>();
	for (const {stack, layer} of names.map(name => layerName.exec(name)?.groups).filter(each => each !== undefined)) {
		counts.set(stack!, Math.max(counts.get(stack!) ?? 0, Number(layer) + 1));
	}

	return counts;
}

/** A tensor outside the layers takes a gradient's first value, even the final norm and the head, as in mergekit. */
export function valueFor(tensor: string, rules: Rule[], layers: Map<string, number>): number | undefined {
	const values = rules.find(({filter = '*'}) => filter === '*' || tensor.includes(filter))?.value;
	if (!values) {
		return undefined;
	}

	const {stack = '', layer} = layerName.exec(tensor)?.groups ?? {};
	const count = layers.get(stack);
	const depth = count === undefined ? 0 : (count === 1 ? 1 : Number(layer) / (count - 1));
	const place = depth * (values.length - 1);
	const before = Math.floor(place);
	return ((1 - (place - before)) * values[before]!) + ((place - before) * (values[before + 1] ?? 0));
}
