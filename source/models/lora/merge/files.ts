// The config and the files of a merged model. What was saved with the adapter was trained, and so wins over the base's.
import {isDeepStrictEqual} from 'node:util';
import {asRecord} from '../../../formats/codecs/json.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import type {Config} from '../../../formats/hf/config.js';
import {withSetting} from '../../config.js';
import {readModelFiles, withBaseFiles} from '../../model-files.js';
import type {AccompanyingFile, Model} from '../../model.js';
import type {Family} from '../../transformers/index.js';
import type {Adapter} from '../adapter.js';
import {isPartOfModel, readAdapterFiles} from '../beside.js';
import {holdsBase} from '../tensors.js';

export type MergeFiles = Pick<Model, 'config' | 'files'> & {
	/** The config that describes the base's weights as they are stored. */
	loadingConfig: Config | undefined;
	baseConfig: Config | undefined;
	/** Whether `config` is known to be that of the trained model's class. */
	isConfigGiven: boolean;
	/** All that lies with the adapter. */
	savedFiles: AccompanyingFile[];
};

export function chooseFiles(
	{checkpoint, tensors}: Adapter,
	base: OpenCheckpoint | undefined,
	{config: given}: {config?: string},
): MergeFiles {
	const saved = readAdapterFiles(checkpoint);
	const own = given === undefined ? saved : readAdapterFiles(checkpoint, given);
	const ofBase = base ? readModelFiles(base) : {config: undefined, files: []};
	const loadsByOwn = holdsBase(tensors) || given !== undefined;
	const loadingConfig = loadsByOwn ? own.config ?? ofBase.config : ofBase.config ?? own.config;
	const config = own.config && !isLanguageModelOf(own.config, loadingConfig) ? own.config : loadingConfig;
	return {
		config,
		files: combinedFiles(own.files, ofBase.files),
		loadingConfig,
		baseConfig: ofBase.config,
		isConfigGiven: given !== undefined || !isSameClass(config, ofBase.config),
		savedFiles: saved.files,
	};
}

/** Whether an adapter's config describes only the language model of the multimodal base that it is merged into. */
const isLanguageModelOf = (own: Config, whole: Config | undefined): boolean =>
	own.family !== undefined && own.family === asRecord(whole?.values['text_config'])['model_type'];

const isSameClass = (a: Config | undefined, b: Config | undefined): boolean =>
	a?.family === b?.family && isDeepStrictEqual(a?.values['architectures'], b?.values['architectures']);

export function untied(config: Config, family: Family | undefined): Config {
	// No config turns T5's ties off: its tie_word_embeddings says whether the decoder's output is scaled.
	if (family?.parts[0]!.entry.tiedAlways) {
		return config;
	}

	const key = 'tie_word_embeddings';
	const changed = withSetting(config, [key], false);
	return key in asRecord(config.values['text_config']) ? withSetting(changed, ['text_config', key], false) : changed;
}

/** A module of the base's is left out if a loader might take it in place of the trained one. */
function combinedFiles(ofAdapter: AccompanyingFile[], ofBase: AccompanyingFile[]): AccompanyingFile[] {
	const trained = ofAdapter.filter(file => isPartOfModel(file));
	const hasModules = trained.some(({name}) => name === 'modules.json');
	const hasValueHead = trained.some(({name}) => name.startsWith('value_head.'));
	const isStale = (file: AccompanyingFile): boolean => (hasValueHead && file.name.startsWith('value_head.'))
		|| (hasModules && 'role' in file && file.role === 'module' && file.name.includes('/'));
	return withBaseFiles(trained, ofBase.filter(file => !isStale(file)))
		.filter(({name}) => !/(?:^|\/)adapter_(?:config|model)\./.test(name));
}
