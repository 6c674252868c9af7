// Which of a recipe's values a tensor gets: by its slice, by the filters that match its names, and by its layer.
import {UserError} from '../../../core/errors.js';
import {plural} from '../../../core/text.js';
import {textSetting} from '../../config.js';
import type {SavedModel} from '../../model.js';
import {namesOf} from '../../transformers/names.js';
import {type Recipe, type Rule, unsupported} from './recipe.js';

export type Outline = {
	/** The number of layers in each stack, such as `model.layers`. A multimodal model has several. */
	layers: Map<string, number>;
	/** What transformers calls a saved tensor once it is loaded. One that it splits has several names. */
	memoryNames: (tensor: string) => string[];
};

const layerName = /^(?<stack>(?:.*?\.)??(?:layers?|h|blocks?))\.(?<layer>\d+)\./;
const beforeLayers = /embed(?!_out)|\bw[pt]e\b/;

export function layoutOf({tensors, family}: SavedModel): Outline {
	const names = namesOf(tensors);
	const layers = new Map<string, number>();
	for (const {stack, layer} of names.map(name => layerName.exec(name)?.groups).filter(each => each !== undefined)) {
		layers.set(stack!, Math.max(layers.get(stack!) ?? 0, Number(layer) + 1));
	}

	const loadings = family?.loadings(names);
	const memoryNames = (tensor: string): string[] => {
		const {name = tensor, converter} = loadings?.get(tensor) ?? {};
		return converter?.rule.load.to.map((output, _, [first]) => name.replace(first!, () => output)) ?? [name];
	};

	return {layers, memoryNames};
}

export function assertAllLayers({file, layerRanges = []}: Recipe, {config}: SavedModel, {layers}: Outline): void {
	const count = Number(textSetting(config, 'num_hidden_layers') ?? Math.max(0, ...layers.values()));
	const end = layerRanges.at(-1)?.[1] ?? count;
	if (end !== count) {
		const reason = `has a layer_range that ends at ${end}, but the models have ${plural(count, 'layer')}. `
			+ 'ckptop does not stack or drop layers.';
		throw unsupported(file!, 'layer_range', reason);
	}

	if (layerRanges.length > 1 && layers.size !== 1) {
		const reason = `has several slices, but the models have ${plural(layers.size, 'stack')} of layers.`;
		throw unsupported(file!, 'slices', reason);
	}
}

/**
As in mergekit, a gradient runs over each slice anew. A tensor outside the layers takes its first value, in the first
slice if it is an embedding, and otherwise in the last.
*/
function placeOf(tensor: string, {layerRanges = []}: Recipe, {layers}: Outline): {slice: number; depth: number} {
	const {stack = '', layer} = layerName.exec(tensor)?.groups ?? {};
	const count = layers.get(stack);
	if (count === undefined) {
		return {slice: beforeLayers.test(tensor) ? 0 : layerRanges.length - 1, depth: 0};
	}

	const ranges = layerRanges.length > 1 ? layerRanges : [[0, count] as const];
	// A layer that the config does not count, such as one that predicts further tokens, goes with the last.
	const index = Math.min(Number(layer), ranges.at(-1)![1] - 1);
	const slice = ranges.findIndex(([, end]) => index < end);
	const [start, end] = ranges[slice]!;
	return {slice, depth: end - start === 1 ? 1 : (index - start) / (end - start - 1)};
}

const matches = (names: string[], filter = '*'): boolean => filter === '*' || names.some(name => name.includes(filter));

/** Filters match memory names in mergekit today, and recipes for its older releases have on-disk names. */
export function valueFor(tensor: string, rules: Rule[], recipe: Recipe, layout: Outline): number | undefined {
	const {slice, depth} = placeOf(tensor, recipe, layout);
	const names = layout.memoryNames(tensor);
	const [rule, ...others] = names.map(name =>
		rules.find(each => (each.slice ?? slice) === slice && matches([tensor, name], each.filter)));
	if (others.some(other => String(other?.value) !== String(rule?.value))) {
		const reason = `has filters that give different values to ${names.join(', ')}, which are saved as one tensor, `
			+ `${tensor}. ckptop merges that as a whole.`;
		throw unsupported(recipe.file!, 'filter', reason);
	}

	if (!rule) {
		return undefined;
	}

	const place = depth * (rule.value.length - 1);
	const before = Math.floor(place);
	return ((1 - (place - before)) * rule.value[before]!) + ((place - before) * (rule.value[before + 1] ?? 0));
}

/** Recipes are copied between families, so a filter that matches nothing gets a warning, unless it is a likely typo. */
export async function checkFilters(recipe: Recipe, tensors: string[], layout: Outline): Promise<string[]> {
	const {file, models} = recipe;
	const rules = [recipe, ...models].flatMap(({parameters}) => Object.values(parameters).flat());
	const names = tensors.flatMap(tensor => [tensor, ...layout.memoryNames(tensor)]);
	const unmatched = [...new Set(rules.flatMap(({filter}) => filter ?? []))].filter(each => !matches(names, each));
	if (unmatched.length === 0) {
		return [];
	}

	const {isInTable} = await import('../../transformers/table.js');
	const {closestMatch} = await import('leven');
	const wordsOf = (name: string): string[] => name.split('.').filter(word => /[a-z]{2}/i.test(word));
	const lettersOf = (word: string): string => [...word.toLowerCase()].toSorted().join('');
	const known = [...new Set(names.flatMap(name => wordsOf(name)))];
	const meantBy = (word: string): string | undefined => known.find(each => lettersOf(each) === lettersOf(word))
		?? closestMatch(word, known, {maxDistance: word.length > 5 ? 2 : 1});
	return unmatched.map(filter => {
		// A word that any family has is no typo, however near `q_proj` is to `o_proj`.
		const suggestion = filter.split('.')
			.map(word => wordsOf(word).length === 0 || isInTable(word) ? word : meantBy(word) ?? word)
			.join('.');
		const fact = `The filter ${filter} in ${file} matches no tensor`;
		if (matches(names, suggestion)) {
			const message = `${fact}. Did you mean ${suggestion}? If not, remove it.`;
			throw new UserError('invalid-recipe', message, {path: file, filter, suggestion});
		}

		return `${fact}, so it has no effect.`;
	});
}
