// Judges the weights by what from_pretrained would make of them, as far as their class is known.
import {codeOf, messageOf} from '../../core/errors.js';
import {type Model, withWarnings} from '../model.js';
import {isQuantisedWeight} from '../precision.js';
import type {Identity} from '../transformers/index.js';
import {namesOf, sampleOf} from '../transformers/names.js';
import {shortfalls} from '../weight-warnings.js';
import {type Fit, withMisfits} from './misfit.js';
import {predictionLayerTest} from './prediction-layers.js';
import {findTensorMisfits} from './tensors.js';
import {fitVocabulary, tokenEmbeddings} from './vocabulary.js';

/** `vocabulary` is the number of rows in the embedding, if that is known. */
export function fitWeights<Kind extends Model>(
	fit: Fit<Kind>,
	{family, isCustom}: Identity,
	{mayHaveOtherNames = false},
): {fit: Fit<Kind>; vocabulary?: number} {
	const isPredictionLayer = predictionLayerTest(fit.model.config!);
	const tensors = fit.model.tensors.filter(({name}) => !isPredictionLayer(name));
	// Packed weights have names and shapes of their own.
	if (!family || tensors.some(tensor => isQuantisedWeight(tensor)) || 'quantization_config' in fit.model.config!.values) {
		return {fit: withDoubts(fit)};
	}

	// The table lacks the modules that only some configs add, so a few unknown names mean nothing.
	const samples = sampleOf(namesOf(tensors).filter(name => /\.(?:weight|bias)$/.test(name)));
	const unknown = [...family.loadings(samples)].filter(([, {name}]) => !family.has(name)).map(([name]) => name);
	if (unknown.length > (mayHaveOtherNames ? 0.5 : 0.75) * samples.length) {
		const message = `${family.className} has no place for most of the weights, such as ${unknown[0]}. `
			+ 'The config may be of another family.';
		const isCertain = family.isComplete && !isCustom && !mayHaveOtherNames;
		return {fit: isCertain ? withMisfits(fit, {code: 'config-mismatch', message}) : withDoubts(fit)};
	}

	let stateDict;
	try {
		stateDict = family.toMemory(tensors);
	} catch (error) {
		const code = codeOf(error);
		if (code !== 'shape-mismatch' && code !== 'config-mismatch' && code !== 'unsupported-layout') {
			throw error;
		}

		const message = `transformers could not assemble the weights of ${family.className}: ${messageOf(error)}`;
		const isCertain = code === 'shape-mismatch' && !isCustom;
		return {fit: isCertain ? withMisfits(fit, {code: 'config-mismatch', message}) : withDoubts(fit)};
	}

	const resized = fitVocabulary(fit, family, stateDict);
	const misfits = findTensorMisfits(family, resized.model.config!.values, stateDict);
	const vocabulary = tokenEmbeddings(family, stateDict)[0]?.shape[0];
	return {fit: misfits && !isCustom ? withMisfits(resized, ...misfits) : withDoubts(resized), vocabulary};
}

function withDoubts<Kind extends Model>(fit: Fit<Kind>): Fit<Kind> {
	return {...fit, model: withWarnings(fit.model, shortfalls(fit.model.tensors, fit.model.config))};
}
