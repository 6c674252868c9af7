// A classifier is trained on the body of a language model, so the merged model is of another class than its base.
import {UserError} from '../../../core/errors.js';
import type {Expression} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import {listSome} from '../../../core/text.js';
import type {Config} from '../../../formats/hf/config.js';
import {withLabels, withSetting} from '../../config.js';
import type {Model} from '../../model.js';
import {type Family, identifyFamily} from '../../transformers/index.js';

export type HeadChange = {
	family: Family | undefined;
	/** The adapter's `task_type`. */
	task: string | null | undefined;
	baseConfig: Config | undefined;
	/** Whether the model's config is that of the trained model, and not the base's. */
	isConfigGiven: boolean;
};

const classSuffixes = new Map([
	['SEQ_CLS', 'ForSequenceClassification'],
	['TOKEN_CLS', 'ForTokenClassification'],
	['QUESTION_ANS', 'ForQuestionAnswering'],
]);

const headModules = new Map([
	['SEQ_CLS', ['classifier', 'score']],
	['TOKEN_CLS', ['classifier', 'score']],
	['QUESTION_ANS', ['qa_outputs']],
]);

/** The modules that peft saves for a task. Its older releases leave them out of `modules_to_save`. */
export const impliedHeadModules = (task: HeadChange['task']): string[] => headModules.get(task ?? '') ?? [];

/** Drops the base's head, and names the new class and its labels in the config. `head` may be empty. */
export async function withNewHead(model: Model, head: Expression[], change: HeadChange): Promise<Model> {
	const {family, task, baseConfig, isConfigGiven} = change;
	const names = head.map(({name}) => name);
	const suffix = classSuffixes.get(task ?? '');
	if (head.length === 0) {
		return model;
	}

	if (!family || !model.config || suffix === undefined) {
		if (isConfigGiven) {
			return model;
		}

		const message = `The base has no place for ${listSome(names)}, so the merged model would load without them. `
			+ `Give the trained model's config with ${mention('config')}.`;
		throw new UserError('no-target', message, {tensor: names[0], target: names[0]});
	}

	const className = family.className.replace(/(?:For[A-Z]\w*|LMHeadModel|Model)$/, '') + suffix;
	// A head may have a hidden layer before the one that gives the labels.
	const last = head.find(({name}) => !/(?:^|\.)(?:dense|pre_classifier|\w*norm)\./i.test(name)) ?? head[0]!;
	const config = withLabels(withSetting(model.config, ['architectures'], [className]), last.shape[0] ?? 1);

	// The new class may share a part of the base's head, as ModernBERT's does.
	const identity = await identifyFamily(config, []);
	const newFamily = identity?.family?.className === className ? identity.family : undefined;
	const isInBody = ({name}: Expression): boolean => name.startsWith(`${family.parts[0]!.entry.prefix ?? ''}.`);
	const isUsed = (tensor: Expression): boolean =>
		isInBody(tensor) || names.includes(tensor.name) || (newFamily?.has(tensor.name) ?? false);
	const baseClasses = JSON.stringify(baseConfig?.values['architectures'] ?? []);
	const hasOtherHead = !baseClasses.includes(suffix) && model.tensors.some(tensor => isInBody(tensor));
	return {...model, config, tensors: model.tensors.filter(tensor => !hasOtherHead || isUsed(tensor))};
}
