// Turns a recipe into the expression of each merged tensor.
import {createHash} from 'node:crypto';
import {UserError} from '../../../core/errors.js';
import {cast} from '../../../core/expression.js';
import {interpolate} from '../../../engine/operations/merge/interpolate.js';
import {taskVectors} from '../../../engine/operations/merge/task-vectors.js';
import {isMaskName} from '../../../formats/reading/names.js';
import type {Combine} from '../combine.js';
import {type ParameterName, mergeMethods, takes} from './methods.js';
import {type Outline, valueFor} from './parameters.js';
import type {Recipe, RecipeModel} from './recipe.js';

export function combinerOf(recipe: Recipe, layout: Outline, seed: number): Combine {
	const {method, models} = recipe;
	const {defaults, thinning, elects = false} = mergeMethods[method];
	return (tensors, asked) => {
		const {name} = tensors[0]!;
		// Nobody trains a mask, and its -Inf less itself would be NaN.
		if (isMaskName(name)) {
			return cast(tensors[0]!, asked);
		}

		const valueOf = (parameter: ParameterName, model?: RecipeModel): number => {
			const rules = [...model?.parameters[parameter] ?? [], ...recipe.parameters[parameter] ?? []];
			const value = valueFor(name, rules, recipe, layout) ?? defaults[parameter];
			if (value === undefined) {
				const subject = model ? `${name} of ${model.path}` : name;
				const message = `The recipe ${recipe.file} gives no ${parameter} for ${subject}.`;
				throw new UserError('invalid-recipe', message, {path: recipe.file, tensor: name, parameter});
			}

			return value;
		};

		const isOn = (parameter: ParameterName): boolean => takes(method, parameter) && valueOf(parameter) !== 0;
		const dtype = asked === 'F64' ? 'F32' : asked;
		if (thinning) {
			const terms = models.map((model, position) => ({
				weight: valueOf('weight', model),
				density: takes(method, 'density') ? checkedDensity(valueOf('density', model), model) : 1,
				keys: thinning === 'random' ? keysOf(seed, position, name) : [0, 0] as [number, number],
			}));
			const settings = {normalizes: isOn('normalize'), rescales: isOn('rescale'), lambda: valueOf('lambda')};
			return cast(taskVectors(tensors, dtype, {thinning, models: terms, elects, ...settings}), asked);
		}

		if (method === 'linear') {
			const [weights, normalizes] = [models.map(model => valueOf('weight', model)), isOn('normalize')];
			if (normalizes && Math.abs(weights.reduce((sum, weight) => sum + weight, 0)) < 1e-8) {
				const message = `The weights of ${name} sum to zero, so they cannot be normalised.`;
				throw new UserError('invalid-weights', message, {tensor: name, weights});
			}

			return cast(interpolate(tensors, dtype, {method, weights, normalizes}), asked);
		}

		const settings = method === 'slerp'
			? {method, t: valueOf('t')}
			: {method: 'model-stock' as const, byRow: isOn('filter_wise')};
		return cast(interpolate(tensors, dtype, settings), asked);
	};
}

function checkedDensity(density: number, {path}: RecipeModel): number {
	// A gradient between two ones may come out a little above.
	if (density < 0 || density > 1 + 1e-9) {
		const message = `The density of ${path} is the share that is kept, from 0 to 1, and not ${density}.`;
		throw new UserError('invalid-weights', message, {density});
	}

	return Math.min(density, 1);
}

/** Each tensor of each model has draws of its own. */
function keysOf(seed: number, position: number, tensor: string): [number, number] {
	const digest = createHash('sha256').update(`${seed} ${position} ${tensor}`).digest();
	return [digest.readInt32LE(0), digest.readInt32LE(4)];
}
