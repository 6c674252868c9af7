// Judges the weights by what from_pretrained would make of them, as far as their class is known.
import {codeOf, messageOf} from '../../core/errors.js';
import type {Expression, Header} from '../../core/expression.js';
import {statedClass, withSetting} from '../config.js';
import {type Model, withWarnings} from '../model.js';
import type {Family, Identity} from '../transformers/index.js';
import {namesOf, sampleOf} from '../transformers/names.js';
import {shortfalls} from '../weight-warnings.js';
import {fitLabels} from './labels.js';
import {type Fit, withMisfits, withRepair} from './misfit.js';
import {predictionLayerTest} from './prediction-layers.js';
import {findTensorMisfits} from './tensors.js';
import {fitVocabulary, tokenEmbeddings} from './vocabulary.js';

/**
`plain` has the model's tensors, decoded if they are quantised. Without it, little can be judged.
`vocabulary` is the number of rows in the embedding, if that is known.
*/
export function fitWeights<Kind extends Model>(
	fit: Fit<Kind>,
	plain: Expression[] | undefined,
	{family, candidates, isCustom}: Identity,
	{mayHaveOtherNames = false, isConfigBorrowed = false},
): {fit: Fit<Kind>; vocabulary?: number} {
	if (!family || !plain) {
		return {fit: withDoubts(fit)};
	}

	const isPredictionLayer = predictionLayerTest(fit.model.config!);
	const tensors = plain.filter(({name}) => !isPredictionLayer(name));
	// The table lacks the modules that only some configs add, so a few unknown names mean nothing.
	const samples = sampleOf(namesOf(tensors).filter(name => /\.(?:weight|bias)$/.test(name)));
	const unknown = [...family.loadings(samples)].filter(([, {name}]) => !family.has(name)).map(([name]) => name);
	if (unknown.length > (mayHaveOtherNames ? 0.5 : 0.75) * samples.length) {
		const message = `${family.className} has no place for most of the weights, such as ${unknown[0]}. `
			+ 'The config may be of another family.';
		const isCertain = family.isComplete && !isCustom && !mayHaveOtherNames;
		return {fit: isCertain ? withMisfits(fit, {code: 'config-mismatch', message}) : withDoubts(fit)};
	}

	// Quantisers take only Linear layers, so some make one of each expert. Loaders do the same to the model first.
	if (plain !== fit.model.tensors && unknown.some(name => name.includes('experts.'))) {
		return {fit: withDoubts(fit)};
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
	const vocabulary = tokenEmbeddings(family, stateDict)[0]?.shape[0];
	const context = {family, candidates, stateDict, isConfigBorrowed};
	return {fit: isCustom ? withDoubts(resized) : fitClass(resized, context), vocabulary};
}

type ClassContext = {
	family: Family;
	candidates: Identity['candidates'];
	stateDict: Header[];
	isConfigBorrowed: boolean;
};

/** Settles on the class and labels that the weights fit, or else reports how they differ from `family`. */
function fitClass<Kind extends Model>(fit: Fit<Kind>, context: ClassContext): Fit<Kind> {
	const {family, candidates, stateDict} = context;
	const labelledAs = (each: Family) => fitLabels(fit, each, context);
	const misfitsAs = (each: Family) => findTensorMisfits(each, labelledAs(each).model.config!.values, stateDict);
	// Heads of different classes may have the same names, and differ only in a bias or a size.
	const fitting = candidates?.filter(each => (misfitsAs(each) ?? []).length === 0) ?? [];
	if (fitting.length > 0) {
		const labelled = fitting.map(each => labelledAs(each)).find(each => each !== fit);
		return withClassOf(narrowedByPooler(fitting, stateDict), labelled ?? fit);
	}

	const misfits = misfitsAs(family);
	return misfits ? withMisfits(labelledAs(family), ...misfits) : withDoubts(labelledAs(family));
}

/** A token classifier has the head of a sequence classifier, but is built without a pooler. */
function narrowedByPooler(fitting: Family[], stateDict: Header[]): Family[] {
	const hasPooler = stateDict.some(({name}) => name.includes('.pooler.'));
	const pooling = fitting.filter(({className}) => !className.endsWith('ForTokenClassification'));
	return hasPooler && pooling.length > 0 ? pooling : fitting;
}

/** A base's config names the base's class, though the fine-tune may have another head. */
function withClassOf<Kind extends Model>(fitting: Family[], fit: Fit<Kind>): Fit<Kind> {
	const config = fit.model.config!;
	const stated = statedClass(config.values);
	const names = fitting.map(({className}) => className);
	if (stated === undefined || names.includes(stated)) {
		return fit;
	}

	if (names.length > 1) {
		const warning = `config.json names ${stated}, but the weights are those of ${names.join(' or ')}. `
			+ 'Set its architectures to the right one.';
		return {...fit, model: withWarnings(fit.model, [warning])};
	}

	const repair = `Set architectures to ${names[0]}, which the weights fit, from ${stated}.`;
	return withRepair(fit, {config: withSetting(config, ['architectures'], names)}, repair);
}

function withDoubts<Kind extends Model>(fit: Fit<Kind>): Fit<Kind> {
	return {...fit, model: withWarnings(fit.model, shortfalls(fit.model.tensors, fit.model.config))};
}
