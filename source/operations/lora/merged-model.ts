// A merged model with the config and files that go with it.
import type {Expression} from '../../checkpoint/expression.js';
import {asRecord} from '../../codecs/json.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {Config} from '../../formats/hf/config.js';
import {mergeAdapter} from '../../mappings/lora/merge.js';
import {requireMergeable} from '../../mappings/lora/settings.js';
import {holdsBase} from '../../mappings/lora/tensors.js';
import type {Model, ModelFile} from '../../mappings/model.js';
import {type Family, identifyFamily} from '../../mappings/transformers/index.js';
import {listSome} from '../../text/format.js';
import {withSetting} from '../model/config-text.js';
import {readModelFiles} from '../model/files.js';
import type {EqualityTest} from '../model/ties.js';
import {findRecordedBase, missingBase, requireUnquantised} from './base.js';
import {summaryOf} from './describe.js';
import type {Adapter} from './open-adapter.js';

export type MergeContext = {
	/** What --base and --config name. */
	base?: string;
	config?: string;
	openBase: (path: string) => OpenCheckpoint;
	areEqual: EqualityTest;
};

export async function mergedModel(adapter: Adapter, context: MergeContext): Promise<Model> {
	const {checkpoint, tensors, settings} = adapter;
	const isWhole = holdsBase(tensors);
	requireMergeable(settings, isWhole);

	// A whole state dict needs the base only for its config and tokenizer.
	const own = readModelFiles(checkpoint, context.config);
	const basePath = context.base ?? (isWhole && own.config ? undefined : findRecordedBase(adapter));
	if (basePath === undefined && !isWhole) {
		throw missingBase(adapter);
	}

	const base = basePath === undefined ? undefined : context.openBase(basePath);
	const ofBase = base && readModelFiles(base);
	const prefersOwnConfig = isWhole || context.config !== undefined;
	const config = prefersOwnConfig ? own.config ?? ofBase?.config : ofBase!.config ?? own.config;
	const weights = isWhole ? tensors.weights : base!.weights;
	requireUnquantised(isWhole ? checkpoint.path : base!.path, weights, config);

	const identity = await identifyFamily(config, weights.map(({name}) => name));
	const family = identity?.family;
	const request = {adapter: tensors, settings, config, family, areEqual: context.areEqual};
	const merged = await mergeAdapter({...request, base: isWhole ? undefined : weights});
	const warnings = [...adapter.warnings, ...base?.warnings ?? [], ...merged.warnings];
	if (isWhole && context.base !== undefined) {
		warnings.push(`${checkpoint.path} has the base's weights, so --base gives only names, config and tokenizer.`);
	}

	const model = {
		tensors: merged.tensors,
		config: config && merged.isUntied ? untied(config) : config,
		files: combinedFiles(own.files, ofBase?.files ?? []),
		warnings,
		details: {lora: {...summaryOf(tensors, settings), merged_into: isWhole ? checkpoint.path : base!.path}},
		base,
	};
	if (merged.newHead.length === 0) {
		return model;
	}

	const suffix = classSuffixes.get(settings.task_type ?? '');
	if (family && config && suffix !== undefined) {
		return withNewHead(model, merged.newHead, {family, suffix, baseConfig: ofBase?.config});
	}

	if (context.config === undefined) {
		const names = listSome(merged.newHead.map(({name}) => name));
		warnings.push(`The base's config has no place for ${names}. Give the trained model's config with --config.`);
	}

	return model;
}

function untied(config: Config): Config {
	const key = 'tie_word_embeddings';
	const changed = withSetting(config, [key], false);
	return key in asRecord(config.values['text_config']) ? withSetting(changed, ['text_config', key], false) : changed;
}

// A newer tokenizer may not write these, and the base's would then override what it does write.
const tokenizerOverrides = /^(?:(?:additional_)?chat_template|(?:added_tokens|special_tokens_map|tokenizer)\.json$)/;
const trainedRoles = new Set(['config', 'tokenizer', 'code']);

/** The tokenizer that was saved with the adapter is the trained one. Its README and the like describe the adapter. */
function combinedFiles(ofAdapter: ModelFile[], ofBase: ModelFile[]): ModelFile[] {
	const trained = ofAdapter.filter(file => 'role' in file && trainedRoles.has(file.role ?? ''));
	const hasTokenizer = trained.some(({name}) => name === 'tokenizer_config.json')
		&& trained.some(({name}) => /^(?:tokenizer\.json|vocab\.\w+|.+\.(?:model|tiktoken))$/.test(name));
	const inherited = ofBase.filter(({name}) => !(hasTokenizer && tokenizerOverrides.test(name)));
	const byName = new Map([...inherited, ...trained].map(file => [file.name, file]));
	return [...byName.values()].filter(({name}) => !/(?:^|\/)adapter_(?:config|model)\./.test(name));
}

const classSuffixes = new Map([
	['SEQ_CLS', 'ForSequenceClassification'],
	['TOKEN_CLS', 'ForTokenClassification'],
	['QUESTION_ANS', 'ForQuestionAnswering'],
]);

type HeadChange = {family: Family; suffix: string; baseConfig: Config | undefined};

/** A classifier is trained on the body of a language model, so the result is of another class than the base. */
function withNewHead(model: Model, newHead: Expression[], {family, suffix, baseConfig}: HeadChange): Model {
	const names = new Set(newHead.map(({name}) => name));
	const className = family.className.replace(/(?:For[A-Z]\w*|LMHeadModel|Model)$/, '') + suffix;
	let config = withSetting(model.config!, ['architectures'], [className]);
	const labels = labelCount(newHead);
	if (labels !== (Object.keys(asRecord(config.values['id2label'])).length || 2)) {
		const entries = Array.from({length: labels}, (_, index) => [index, `LABEL_${index}`] as const);
		config = withSetting(config, ['id2label'], Object.fromEntries(entries));
		config = withSetting(config, ['label2id'], Object.fromEntries(entries.map(([index, label]) => [label, index])));
	}

	const body = `${family.parts[0]!.entry.prefix ?? ''}.`;
	const baseClass = JSON.stringify(baseConfig?.values['architectures'] ?? []);
	const hasOldHead = !baseClass.includes(suffix) && model.tensors.some(({name}) => name.startsWith(body));
	const tensors = model.tensors.filter(({name}) => !hasOldHead || name.startsWith(body) || names.has(name));
	return {...model, config, tensors};
}

// A head may have a hidden layer before its last one, which is the narrowest.
const labelCount = (head: Expression[]): number => Math.min(...head.map(({shape}) => shape[0] ?? 1));
