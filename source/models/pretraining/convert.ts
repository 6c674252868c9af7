// Megatron and torchtitan, to transformers and back. The rules are imported only for a checkpoint that needs them.
import {UserError} from '../../core/errors.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {grouped} from '../../core/text.js';
import {storedRows, withRows} from './megatron/vocabulary.js';
import type {EqualityTest, Model} from '../model.js';
import {type PretrainingFramework, frameworkTitles, frameworkOf} from './recognise.js';
import type {Converted} from './rules.js';

export type PretrainingOptions = {
	deriveConfig?: boolean;
	dropExpertBias?: boolean;
	areEqual: EqualityTest;
};

const configAdvice: Record<PretrainingFramework, string> = {
	megatron: 'Add --derive-config or --config DIR',
	torchtitan: 'Add --config DIR, with the model\'s config.json,',
};

const refusalCodes = new Set(['config-mismatch', 'unsupported-layout', 'unsupported-setting']);

/** The model under the names that save_pretrained gives it. One that is neither trainer's comes back as it is. */
export async function fromFrameworkNames(
	checkpoint: OpenCheckpoint,
	model: Model,
	options: PretrainingOptions,
): Promise<Model> {
	const trainer = frameworkOf({weights: model.tensors});
	if (options.deriveConfig && trainer !== 'megatron' && !model.config) {
		const message = `--derive-config needs Megatron's record of the run, and ${checkpoint.path} has none. `
			+ 'Give the model\'s config with --config DIR.';
		throw new UserError('config-needed', message, {path: checkpoint.path});
	}

	if (trainer === undefined) {
		return model;
	}

	// A config.json without a model_type is not transformers', and says nothing about the names.
	const given = model.config?.family === undefined ? undefined : model.config;
	if (trainer === 'megatron' && (given ?? options.deriveConfig)) {
		const {fromMegatron} = await import('./megatron/convert.js');
		const config = options.deriveConfig ? undefined : given;
		return confirmed(trainer, async () => fromMegatron(checkpoint, model, config), options);
	}

	if (trainer === 'torchtitan' && given) {
		const {fromTorchtitan} = await import('./torchtitan/convert.js');
		return confirmed(trainer, async () => fromTorchtitan(model, given, options), options);
	}

	const warning = `The weights keep ${frameworkTitles[trainer]}'s own names, which transformers cannot load. `
		+ `${configAdvice[trainer]} to convert them.`;
	return {...model, warnings: [...model.warnings, warning]};
}

/** Converts, and reads the tensors that must be equal. Any refusal also names the way around it. */
async function confirmed(
	trainer: PretrainingFramework,
	convert: () => Promise<Converted>,
	{areEqual}: PretrainingOptions,
): Promise<Model> {
	try {
		const {model, equalities} = await convert();
		const results = equalities.length > 0 ? await areEqual(equalities.map(({pair}) => pair)) : [];
		const broken = equalities.find((_, index) => !results[index]);
		if (broken) {
			throw broken.refusal;
		}

		return {...model, details: {...model.details, converted_from: trainer}};
	} catch (error) {
		if (error instanceof UserError && refusalCodes.has(error.code)) {
			error.message += ' --raw keeps the weights as they are.';
		}

		throw error;
	}
}

/** Megatron saves of one run at different TP differ in their padding. This cuts each to the shortest. */
export function withCommonVocabulary(models: Model[]): Model[] {
	const rows = Math.min(...models.map(({tensors}) => storedRows(tensors)));
	const warning = `The inputs' vocabularies differ in length. The rows past ${grouped(rows)} are taken for padding.`;
	return models.map(model => rows > 0 && storedRows(model.tensors) > rows
		? {...model, tensors: withRows(model.tensors, rows), warnings: [...model.warnings, warning]}
		: model);
}
