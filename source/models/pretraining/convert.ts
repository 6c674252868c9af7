// From Megatron's or torchtitan's names to transformers'. The rules are imported only for a checkpoint that needs them.
import type {AllowOptions} from '../../core/allow.js';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {EqualityTest, Model} from '../model.js';
import {type PretrainingFramework, frameworkOf} from './recognise.js';
import type {Converted} from './rules.js';

export type PretrainingOptions = AllowOptions & {
	/** A Megatron save's config is derived unless there is one. This derives it even then. */
	deriveConfig?: boolean;
	dropExpertBias?: boolean;
	areEqual: EqualityTest;
};

const refusalCodes = new Set(['config-mismatch', 'config-needed', 'unsupported-layout', 'unsupported-setting']);

/** The model under the names that save_pretrained gives it. A model of neither framework comes back as it is. */
export async function fromFrameworkNames(
	checkpoint: OpenCheckpoint,
	model: Model,
	options: PretrainingOptions,
): Promise<Model> {
	const framework = frameworkOf({weights: model.tensors});
	if (options.deriveConfig && framework !== 'megatron' && !model.config) {
		const message = `${mention('deriveConfig')} needs Megatron's record of the run, and ${checkpoint.path} `
			+ `has none. Give the model's config with ${mention('config')}.`;
		throw new UserError('config-needed', message, {path: checkpoint.path});
	}

	if (framework === undefined) {
		return model;
	}

	// A config.json without a model_type is not transformers', and says nothing about the names.
	const given = model.config?.family === undefined ? undefined : model.config;
	if (framework === 'megatron') {
		const {fromMegatron} = await import('./megatron/convert.js');
		const config = options.deriveConfig ? undefined : given;
		return confirmed(framework, async () => fromMegatron(checkpoint, model, config, options), options);
	}

	const {fromTorchtitan} = await import('./torchtitan/convert.js');
	return confirmed(framework, async () => fromTorchtitan(checkpoint, model, given, options), options);
}

/** Converts, and reads the tensors that must be equal. Any refusal also names the way around it. */
async function confirmed(
	framework: PretrainingFramework,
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

		return {...model, details: {...model.details, converted_from: framework}};
	} catch (error) {
		if (error instanceof UserError && refusalCodes.has(error.code)) {
			error.message += ` ${mention('raw')} keeps the weights as they are.`;
		}

		throw error;
	}
}
