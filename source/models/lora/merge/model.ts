// A merged model with the config and files that go with it.
import {mention} from '../../../core/mentions.js';
import {unlessRefused} from '../../../core/tolerate.js';
import {asRecord} from '../../../formats/codecs/json.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import type {Config} from '../../../formats/hf/config.js';
import {withSetting} from '../../config.js';
import {readModelFiles} from '../../model-files.js';
import type {AccompanyingFile, EqualityTest, Model} from '../../model.js';
import {identifyFamily} from '../../transformers/index.js';
import type {Adapter} from '../adapter.js';
import {findRecordedBase, missingBase, requireUnquantised} from '../base.js';
import {summaryOf} from '../describe.js';
import {requireMergeable} from '../settings.js';
import {holdsBase} from '../tensors.js';
import {withNewHead} from './new-head.js';
import {mergeAdapter} from './weights.js';

export type MergeContext = {
	base?: string;
	config?: string;
	openBase: (path: string) => OpenCheckpoint;
	areEqual: EqualityTest;
};

export async function mergedModel(adapter: Adapter, context: MergeContext): Promise<Model> {
	const {checkpoint, tensors, settings} = adapter;
	const isWhole = holdsBase(tensors);
	requireMergeable(settings, isWhole);

	const base = isWhole ? baseForFiles(adapter, context) : baseForWeights(adapter, context);
	const own = readModelFiles(checkpoint, context.config);
	const ofBase = base ? readModelFiles(base) : {config: undefined, files: []};
	const prefersOwnConfig = isWhole || context.config !== undefined;
	const config = prefersOwnConfig ? own.config ?? ofBase.config : ofBase.config ?? own.config;
	const {path, weights} = isWhole ? {path: checkpoint.path, weights: tensors.weights} : base!;
	requireUnquantised(path, weights, config);

	const identity = await identifyFamily(config, weights.map(({name}) => name));
	const family = identity?.family;
	const request = {adapter: tensors, settings, config, family, areEqual: context.areEqual};
	const merged = await mergeAdapter({...request, base: isWhole ? undefined : weights});
	const warnings = [...adapter.warnings, ...base?.warnings ?? [], ...merged.warnings];
	if (isWhole && context.base !== undefined) {
		warnings.push(`${path} has the base's weights, so ${mention('base')} gives only names, config and tokenizer.`);
	}

	const model = {
		tensors: merged.tensors,
		config: config && merged.isUntied ? untied(config) : config,
		files: combinedFiles(own.files, ofBase.files),
		warnings,
		details: {lora: {...summaryOf(tensors, settings), merged_into: path}},
		base,
	};
	const change = {family, task: settings.task_type, baseConfig: ofBase.config};
	return withNewHead(model, merged.newHead, {...change, isConfigGiven: context.config !== undefined});
}

function baseForWeights(adapter: Adapter, {base, openBase}: MergeContext): OpenCheckpoint {
	const path = base ?? findRecordedBase(adapter);
	if (path === undefined) {
		throw missingBase(adapter);
	}

	return openBase(path);
}

// A whole state dict takes only names, config and tokenizer from its base, and can do without.
function baseForFiles(adapter: Adapter, {base, openBase}: MergeContext): OpenCheckpoint | undefined {
	if (base !== undefined) {
		return openBase(base);
	}

	const recorded = findRecordedBase(adapter);
	return recorded === undefined ? undefined : unlessRefused(() => openBase(recorded));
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
function combinedFiles(ofAdapter: AccompanyingFile[], ofBase: AccompanyingFile[]): AccompanyingFile[] {
	const trained = ofAdapter.filter(file => 'role' in file && trainedRoles.has(file.role ?? ''));
	const hasTokenizer = trained.some(({name}) => name === 'tokenizer_config.json')
		&& trained.some(({name}) => /^(?:tokenizer\.json|vocab\.\w+|.+\.(?:model|tiktoken))$/.test(name));
	const inherited = ofBase.filter(({name}) => !(hasTokenizer && tokenizerOverrides.test(name)));
	const byName = new Map([...inherited, ...trained].map(file => [file.name, file]));
	return [...byName.values()].filter(({name}) => !/(?:^|\/)adapter_(?:config|model)\./.test(name));
}
