// Whether a model's weights, config, tokenizer and generation config make a model together. It reads no tensor.
import type {OpenCheckpoint} from '../../formats/format.js';
import {statedClass, textSetting, withSetting} from '../config.js';
import {type Model, withWarnings} from '../model.js';
import {type Identity, identifyFamily} from '../transformers/index.js';
import {namesOf} from '../transformers/names.js';
import {describeUngathered, hasAdapterTensors, shortfalls} from '../weight-warnings.js';
import {fitAddedTokens} from './added-tokens.js';
import {type Fit, withMisfits, withRepair} from './misfit.js';
import {fitPredictionLayers} from './prediction-layers.js';
import {fitQuantisation} from './quantisation.js';
import {findTokenizerDamage} from './tokenizer.js';

export type FitOptions = {
	/** Set where nobody claims that transformers loads these names. If it does not, the tensors are not judged. */
	mayHaveOtherNames?: boolean;
	/** Set if the config was not saved with these weights. */
	isConfigBorrowed?: boolean;
	/** Set if the tokenizer was not saved with these weights. */
	isTokenizerBorrowed?: boolean;
	/** The model that training began with, if the result has its names. */
	openBase?: () => OpenCheckpoint | undefined;
};

/**
Makes the repairs that are certain, and lists the misfits that remain. What is only doubtful, as in a family that the
table lacks, becomes a warning of the model.
*/
export async function checkFit<Kind extends Model>(model: Kind, options: FitOptions): Promise<Fit<Kind>> {
	const {tensors, config, files} = model;
	let fit: Fit<Kind> = {model, repairs: [], misfits: findTokenizerDamage(files)};
	const ungathered = describeUngathered(tensors);
	if (ungathered !== undefined) {
		return withMisfits(fit, {code: 'missing-weight', message: ungathered});
	}

	// With adapters in it, a state dict is PEFT's and not transformers'.
	const identity = hasAdapterTensors(tensors) ? undefined : await identifyFamily(config, namesOf(tensors));
	if (!identity) {
		return {...fit, model: withWarnings(model, shortfalls(tensors, config))};
	}

	fit = withoutWrapperClass(fit, identity);
	const {fit: described, plain} = fitQuantisation(fit, identity);
	// These load the table of layouts, which is large.
	const [{fitWeights}, {fitSpecialTokens}] = await Promise.all([
		import('./weights.js'),
		import('./special-tokens.js'),
	]);
	const {fit: weighed, vocabulary} = fitWeights(described, plain, identity, options);
	fit = fitPredictionLayers(weighed, options.openBase);
	fit = fitSpecialTokens(fit, {...options, className: identity.family?.className, vocabulary});
	return fitAddedTokens(fit, {...options, vocabulary, statedVocabulary: textSetting(config, 'vocab_size')});
}

/** Servers look the class up by this name. */
function withoutWrapperClass<Kind extends Model>(fit: Fit<Kind>, {family}: Identity): Fit<Kind> {
	const config = fit.model.config!;
	const [written] = [config.values['architectures']].flat();
	const className = statedClass(config.values) ?? family?.className;
	if (typeof written !== 'string' || written === statedClass(config.values)) {
		return fit;
	}

	if (className === undefined) {
		const message = `config.json names the wrapper ${written} in architectures, and not the model's class.`;
		return withMisfits(fit, {code: 'config-mismatch', message});
	}

	const repair = `Set architectures to ${className}, from the wrapper ${written}.`;
	return withRepair(fit, {config: withSetting(config, ['architectures'], [className])}, repair);
}
