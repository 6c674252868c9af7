// A classifier is trained on the body of a language model, so the merged model is of another class than its base.
import type {Expression} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import {listSome} from '../../../core/text.js';
import {asRecord} from '../../../formats/codecs/json.js';
import type {Config} from '../../../formats/hf/config.js';
import {withSetting} from '../../config.js';
import {type Model, withWarnings} from '../../model.js';
import type {Family} from '../../transformers/index.js';

export type HeadChange = {
	family: Family | undefined;
	/** The adapter's `task_type`. */
	task: string | null | undefined;
	baseConfig: Config | undefined;
	/** Whether the model's config is one that the user gave. */
	isConfigGiven: boolean;
};

const classSuffixes = new Map([
	['SEQ_CLS', 'ForSequenceClassification'],
	['TOKEN_CLS', 'ForTokenClassification'],
	['QUESTION_ANS', 'ForQuestionAnswering'],
]);

/** Drops the base's head, and names the new class and its labels in the config. `head` may be empty. */
export function withNewHead(model: Model, head: Expression[], change: HeadChange): Model {
	const {family, task, baseConfig, isConfigGiven} = change;
	const names = head.map(({name}) => name);
	const suffix = classSuffixes.get(task ?? '');
	if (head.length === 0) {
		return model;
	}

	if (!family || !model.config || suffix === undefined) {
		const warning = `The base has no place for ${listSome(names)}. `
			+ `Give the trained model's config with ${mention('config')}.`;
		return isConfigGiven ? model : withWarnings(model, [warning]);
	}

	const className = family.className.replace(/(?:For[A-Z]\w*|LMHeadModel|Model)$/, '') + suffix;
	// A head may have a hidden layer before its last one, which is the narrowest.
	const labels = Math.min(...head.map(({shape}) => shape[0] ?? 1));
	const config = withLabels(withSetting(model.config, ['architectures'], [className]), labels);

	const isInBody = ({name}: Expression): boolean => name.startsWith(`${family.parts[0]!.entry.prefix ?? ''}.`);
	const baseClasses = JSON.stringify(baseConfig?.values['architectures'] ?? []);
	const hasOtherHead = !baseClasses.includes(suffix) && model.tensors.some(tensor => isInBody(tensor));
	const tensors = model.tensors.filter(tensor => !hasOtherHead || isInBody(tensor) || names.includes(tensor.name));
	return {...model, config, tensors};
}

// Transformers counts the labels in `id2label`, and has two without it.
function withLabels(config: Config, count: number): Config {
	if (count === (Object.keys(asRecord(config.values['id2label'])).length || 2)) {
		return config;
	}

	const labels = Array.from({length: count}, (_, index) => `LABEL_${index}`);
	const withNames = withSetting(config, ['id2label'], Object.fromEntries(labels.entries()));
	return withSetting(withNames, ['label2id'], Object.fromEntries(labels.map((label, index) => [label, index])));
}
