// A merged model with the config and files that go with it.
import {isDeepStrictEqual} from 'node:util';
import type {AllowOptions} from '../../../core/allow.js';
import {groupBy} from '../../../core/collections.js';
import type {FloatDtype} from '../../../core/dtypes.js';
import {mention} from '../../../core/mentions.js';
import {unlessRefused} from '../../../core/tolerate.js';
import type {Control} from '../../../engine/control.js';
import {asRecord, readJson} from '../../../formats/codecs/json.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import type {Config} from '../../../formats/hf/config.js';
import {isDirectory} from '../../../storage/files.js';
import {join} from '../../../storage/location.js';
import {withSetting} from '../../config.js';
import {readModelFiles} from '../../model-files.js';
import type {AccompanyingFile, EqualityTest, Model} from '../../model.js';
import {identifyFamily} from '../../transformers/index.js';
import type {Adapter} from '../adapter.js';
import {findRecordedBase, missingBase, requireUnquantised} from '../base.js';
import {checkUnknownWeights, isPartOfModel, isValueHead, readAdapterFiles, weightsBeside} from '../beside.js';
import {summaryOf} from '../describe.js';
import {requireMergeable} from '../settings.js';
import {holdsBase, peftPrefix, withModelName} from '../tensors.js';
import {withNewHead} from './new-head.js';
import {measureSurvival} from './survival.js';
import {type Merged, mergeAdapter} from './weights.js';

export type MergeOptions = AllowOptions & {
	base?: string;
	config?: string;
	loraScale?: number;
	/** The dtype that the result is written in, if that was asked for. */
	dtype?: FloatDtype | 'same';
	dryRun?: boolean;
};

export type MergeContext = MergeOptions & {
	openBase: (path: string) => OpenCheckpoint;
	areEqual: EqualityTest;
	control: Control;
};

export async function mergedModel(adapter: Adapter, context: MergeContext): Promise<Model> {
	const {checkpoint, tensors, settings} = adapter;
	const {areEqual, loraScale = 1} = context;
	const isWhole = holdsBase(tensors);
	requireMergeable(settings, isWhole);

	const base = isWhole ? baseForFiles(adapter, context) : baseForWeights(adapter, context);
	const own = readAdapterFiles(checkpoint, context.config);
	const ofBase = base ? readModelFiles(base) : {config: undefined, files: []};
	const {path, weights} = isWhole ? {path: checkpoint.path, weights: tensors.weights} : base!;
	// The weights are loaded by the config that lies with them, and the result gets the one that was trained.
	const loadsByOwn = isWhole || context.config !== undefined;
	const loadingConfig = loadsByOwn ? own.config ?? ofBase.config : ofBase.config ?? own.config;
	const config = own.config && !isLanguageModelOf(own.config, loadingConfig) ? own.config : loadingConfig;
	requireUnquantised(path, weights, isWhole ? config : ofBase.config);

	const saved = context.config === undefined ? own : readAdapterFiles(checkpoint);
	// Another PeftModel in the state, such as an EMA, is a copy of this one.
	const outside = tensors.outside.filter(tensor => !isValueHead(tensor) && !tensor.name.includes(peftPrefix));
	const lost = checkUnknownWeights(checkpoint, {files: saved.files, outside}, context);
	const beside = isWhole ? [] : weightsBeside(saved.files).map(tensor => withModelName(tensor, checkpoint.path));

	const identity = await identifyFamily(loadingConfig, weights.map(({name}) => name));
	const family = identity?.family;
	const request = {adapter: tensors, settings, config: loadingConfig, family, areEqual, beside, loraScale};
	const merged = await mergeAdapter({...request, base: isWhole ? undefined : weights});
	const survival = context.dryRun ? undefined : await measureSurvival(adapter, merged, context);
	const summary = {
		merged_into: path,
		scale: commonestScale(merged),
		lora_scale: loraScale,
		update_kept: survival?.kept ?? null,
		untied: merged.isUntied,
	};
	const model = {
		tensors: [...merged.tensors, ...tensors.outside.filter(tensor => isValueHead(tensor))],
		// No config turns T5's ties off: its tie_word_embeddings says whether the decoder's output is scaled.
		config: config && merged.isUntied && !family?.parts[0]!.entry.tiedAlways ? untied(config) : config,
		files: combinedFiles(own.files, ofBase.files),
		warnings: [...inputWarnings(adapter, base, context), ...lost, ...survival?.warnings ?? []],
		details: {lora: {...summaryOf(tensors, settings), ...summary}},
		base,
	};
	const isConfigGiven = context.config !== undefined || !isSameClass(config, ofBase.config);
	const change = {family, task: settings.task_type, baseConfig: ofBase.config, isConfigGiven};
	return withNewHead(model, merged.newHead, change);
}

function inputWarnings(adapter: Adapter, base: OpenCheckpoint | undefined, options: MergeOptions): string[] {
	const {checkpoint: {path}, tensors, warnings} = adapter;
	const unused = `${path} has the base's weights, so ${mention('base')} gives only names, config and tokenizer.`;
	const copies = tensors.outside.filter(({name}) => name.includes(peftPrefix));
	return [
		...warnings,
		...base?.warnings ?? [],
		...options.base !== undefined && holdsBase(tensors) ? [unused] : [],
		...copies.length > 0 ? [`Left out a second PeftModel in ${path}, which has ${copies[0]!.name}.`] : [],
	];
}

/** Whether an adapter's config describes only the language model of the multimodal base that it is merged into. */
const isLanguageModelOf = (own: Config, ofBase: Config | undefined): boolean =>
	own.family !== undefined && own.family === asRecord(ofBase?.values['text_config'])['model_type'];

const isSameClass = (a: Config | undefined, b: Config | undefined): boolean =>
	a?.family === b?.family && isDeepStrictEqual(a?.values['architectures'], b?.values['architectures']);

function commonestScale({updated}: Merged): number {
	const [commonest] = [...groupBy(updated, ({scale}) => scale)].toSorted(([, a], [, b]) => b.length - a.length);
	return Number(commonest![0].toPrecision(6));
}

function baseForWeights(adapter: Adapter, {base, openBase}: MergeContext): OpenCheckpoint {
	const path = base ?? findRecordedBase(adapter);
	if (path === undefined) {
		throw missingBase(adapter);
	}

	// A pipeline of diffusers has a folder for each of its models.
	const inPipeline = adapter.component === undefined ? path : join(path, adapter.component);
	return openBase(isDirectory(inPipeline) ? inPipeline : path);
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
const templateName = /^(?:additional_)?chat_template/;

/** What was saved with the adapter was trained, so no file of the base's may be loaded in its place. */
function combinedFiles(ofAdapter: AccompanyingFile[], ofBase: AccompanyingFile[]): AccompanyingFile[] {
	const trained = ofAdapter.filter(file => isPartOfModel(file));
	const tokenizerConfig = trained.find(({name}) => name === 'tokenizer_config.json');
	const hasTokenizer = tokenizerConfig !== undefined
		&& trained.some(({name}) => /^(?:tokenizer\.json|vocab\.\w+|.+\.(?:model|tiktoken))$/.test(name));
	const hasTemplate = trained.some(({name}) => templateName.test(name)) || holdsTemplate(tokenizerConfig);
	const hasModules = trained.some(({name}) => name === 'modules.json');
	const hasValueHead = trained.some(({name}) => name.startsWith('value_head.'));
	const isStale = (file: AccompanyingFile): boolean => (hasTokenizer && tokenizerOverrides.test(file.name))
		|| (hasTemplate && templateName.test(file.name))
		|| (hasModules && 'role' in file && file.role === 'module' && file.name.includes('/'))
		|| (hasValueHead && file.name.startsWith('value_head.'));
	const byName = new Map([...ofBase.filter(file => !isStale(file)), ...trained].map(file => [file.name, file]));
	return [...byName.values()].filter(({name}) => !/(?:^|\/)adapter_(?:config|model)\./.test(name));
}

const holdsTemplate = (file: AccompanyingFile | undefined): boolean =>
	file !== undefined && 'path' in file && Boolean(asRecord(readJson(file.path))['chat_template']);
