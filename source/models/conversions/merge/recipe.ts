// What to merge, and how. A recipe comes from a command's options, or from a mergekit file (read-recipe.ts).
import type {FloatDtype} from '../../../core/dtypes.js';
import {UsageError, UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {plural} from '../../../core/text.js';
import {realPath} from '../../../storage/files.js';
import {type MethodName, mergeMethods, takes} from './methods.js';

/**
For the tensors whose names hold `filter`, in the slice of that index. Several values are a gradient from the first
layer to the last.
*/
export type Rule = {slice?: number; filter?: string; value: number[]};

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
	/** One for each slice. Each starts where the one before it ends. */
	layerRanges?: Array<[number, number]>;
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
export const modelsOf = ({base, models}: Recipe): RecipeModel[] => base ? [base, ...models] : models;

export const identityOf = ({path, adapterBase = path}: RecipeModel): string =>
	`${realPath(path)}\0${realPath(adapterBase)}`;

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
	const isBase = (model: RecipeModel): boolean => needsBase && identityOf(model) === identityOf(baseModel!);
	const warnings = models
		.filter(model => isBase(model))
		.map(({path}) => `${path} is the base, so it has no update, and does not count among the models.`);
	const others = models.filter(model => !isBase(model));
	return {method, base: baseModel, models: others, parameters: constants({t}), warnings};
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
