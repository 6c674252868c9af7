// A model whose weights all keep their own names, for --raw, --to dcp and --to torch.
import {named} from '../../core/expression.js';
import {isLikelyBuffer} from '../../formats/reading/names.js';
import {fitConfig} from '../fit.js';
import {type Model, type SavedModel, withWarnings} from '../model.js';
import {isQuantisedWeight} from '../precision.js';
import {identifyFamily} from '../transformers/index.js';
import {inNaturalOrder, namesOf} from '../transformers/names.js';
import {hasAdapterTensors, shortfalls} from '../weight-warnings.js';
import {countElements} from './saved-form.js';

/** The config stays as it is. */
export function asRaw(model: Model): SavedModel {
	return {
		...withWarnings(model, shortfalls(model.tensors, model.config)),
		shardGroups: inNaturalOrder(model.tensors).map(({name}) => [name]),
		parameters: countElements(model.tensors.filter(tensor => !isLikelyBuffer(tensor))),
	};
}

/** The config is fitted to the weights, and the family is noted so that a cast knows what stays in float32. */
export async function asStateDict(model: Model): Promise<SavedModel> {
	const {tensors, config} = model;
	const identity = hasAdapterTensors(tensors) ? undefined : await identifyFamily(config, namesOf(tensors));
	const family = identity?.family;
	if (!family || tensors.some(tensor => isQuantisedWeight(tensor))) {
		return asRaw(model);
	}

	const loadings = family.loadings(namesOf(tensors));
	const stateDict = tensors.flatMap(tensor => {
		const {name, converter} = loadings.get(tensor.name)!;
		return converter ? [] : [named(tensor, name)];
	});
	return {...asRaw(model), ...fitConfig(model, family, stateDict), family};
}
