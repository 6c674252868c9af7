// The files that go with a model's weights: its config, tokenizer, code and whatever else is not training state.
import {isDeepStrictEqual} from 'node:util';
import type {Checkpoint, SideFile} from '../core/checkpoint.js';
import {firstOfEach, getOrInsert} from '../core/collections.js';
import {UserError, unlessDamaged} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {asRecord, parseJson, readText, withMembers} from '../formats/codecs/json.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {type Config, configName, readConfig} from '../formats/hf/config.js';
import {isStandardName, standardEntry} from '../formats/hf/files.js';
import {type FileRole, modelFilesOf, takeInventory} from '../saves/inventory.js';
import {enclosingSave} from '../saves/names.js';
import {isModelFile, listModelFiles} from '../saves/side-files.js';
import {isDirectory, isFile, namesIn, realPath} from '../storage/files.js';
import {basename, dirname, isWithin, join} from '../storage/location.js';
import {textSetting, tokenIds, withTextSetting} from './config.js';
import {hubCacheDirectory} from './hub-cache.js';
import type {AccompanyingFile, Model} from './model.js';

export const tokenizerConfigName = 'tokenizer_config.json';
export const generationConfigName = 'generation_config.json';

type StoredModelFile = {name: string; path: string; role: FileRole | SideFile['role']; isForeign?: boolean};

/** A checkpoint's config and files, with what it lacks from `configSource`, the `config` option. */
export function readModelFiles(checkpoint: OpenCheckpoint, configSource?: string): Pick<Model, 'config' | 'files'> {
	const [own, given] = [ownFiles(checkpoint), configSource === undefined ? [] : filesOfConfigSource(configSource)];
	const withoutConfig = (files: StoredModelFile[]) => files.filter(({name}) => name !== configName);
	if (configSource === undefined) {
		return {config: configIn(own), files: withoutConfig(own)};
	}

	const [trained, other] = [unlessDamaged(() => configIn(own)), configIn(given)!];
	// A base is given for its names and files. A config that comes without weights is given for its own sake.
	const isBase = isDirectory(configSource) && standardEntry(namesIn(configSource)) !== undefined;
	const keepsOwn = isBase && trained?.family !== undefined && trained.family === other.family;
	const isReplaced = ({name, role}: StoredModelFile): boolean =>
		!keepsOwn && name.endsWith('.py') && role !== 'stranger' && given.some(file => file.name === name);
	const files = withBaseFiles(withoutConfig(own).filter(file => !isReplaced(file)), withoutConfig(given));
	const hasGenerationConfig = own.some(({name}) => name === generationConfigName);
	return {
		config: keepsOwn ? trained : withTokensOf(trained, other),
		files: hasGenerationConfig ? files : files.map(file => withStopTokensOf(trained, file)),
	};
}

/** The model with the stop tokens of `source`, the `config` option, and with its tokenizer if it has one. */
export function withTokenizerOf<Kind extends Model>(model: Kind, source: string): Kind {
	const given = filesOfConfigSource(source);
	const hasTokenizer = given.some(({role}) => role === 'tokenizer');
	const isReplaced = ({name, role}: AccompanyingFile): boolean =>
		name === generationConfigName || (hasTokenizer && role === 'tokenizer');
	return {
		...model,
		config: model.config && withTokensOf(configIn(given), model.config),
		files: [...given.filter(file => isReplaced(file)), ...model.files.filter(file => !isReplaced(file))],
	};
}

const templateFile = /^(?:additional_)?chat_template/;
const vocabularyFile = /^(?:tokenizer\.json|tekken\.json|vocab[.-].+|.+\.(?:model|tiktoken|spm)(?:\.v\d)?)$/;
const tokenListFile = /^(?:added_tokens|special_tokens_map)\.json$/;

/** The trained files, and those of a base that would not override them when they are loaded together. */
export function withBaseFiles(trained: AccompanyingFile[], ofBase: AccompanyingFile[]): AccompanyingFile[] {
	const has = (pattern: RegExp): boolean => trained.some(({name}) => pattern.test(name));
	const tokenizerConfig = trained.find(({name}) => name === tokenizerConfigName);
	const hasTemplate = has(templateFile) || Boolean(valuesIn(tokenizerConfig)['chat_template']);
	const overrides = (name: string): boolean => (hasTemplate && templateFile.test(name))
		|| (tokenizerConfig !== undefined && tokenListFile.test(name))
		|| (has(vocabularyFile) && (vocabularyFile.test(name) || tokenListFile.test(name) || name === 'merges.txt'));
	return firstOfEach([...trained, ...ofBase.filter(({name}) => !overrides(name))], ({name}) => name);
}

export const textOf = (file: AccompanyingFile): string => 'text' in file ? file.text : readText(file.path);

// A tokenizer's config may take a megabyte, and is asked for one setting at a time.
const tokenizerConfigs = new WeakMap<AccompanyingFile, Record<string, unknown>>();

/** The members of a JSON file, or none if it is absent or damaged. */
export function valuesIn(file: AccompanyingFile | undefined): Record<string, unknown> {
	const parse = () => asRecord(file && unlessDamaged(() => parseJson(textOf(file), file.name)));
	return file?.name === tokenizerConfigName ? getOrInsert(tokenizerConfigs, file, parse) : parse();
}

function withTokensOf(trained: Config | undefined, config: Config): Config {
	let changed = config;
	for (const key of trained?.family === config.family ? ['eos_token_id', 'pad_token_id'] : []) {
		const ids = textSetting(trained, key) ?? undefined;
		if (ids !== undefined && !isDeepStrictEqual(ids, textSetting(config, key))) {
			changed = withTextSetting(changed, key, ids);
		}
	}

	return changed;
}

/** A base's generation config takes the place of the save's config.json in saying where to stop. */
function withStopTokensOf(trained: Config | undefined, file: AccompanyingFile): AccompanyingFile {
	const values = file.name === generationConfigName ? valuesIn(file) : {};
	const stops = tokenIds(values['eos_token_id']);
	const lacking = tokenIds(textSetting(trained, 'eos_token_id')).filter(id => !stops.includes(id));
	return Object.keys(values).length > 0 && lacking.length > 0
		? {name: file.name, role: file.role, text: withMembers(textOf(file), {eos_token_id: [...lacking, ...stops]})}
		: file;
}

function configIn(files: StoredModelFile[]): Config | undefined {
	return readConfig(files.filter(({name}) => name === configName).map(file => ({...file, role: 'config'})));
}

/** The config and tokenizer files that the checkpoint's reader found, named as in a model directory. */
export function configAndTokenizerOf({sideFiles}: Checkpoint): SideFile[] {
	return sideFiles
		.filter(file => isModelFile(file))
		.map(file => ({...file, name: file.name.replace(/^huggingface\//, '')}))
		.filter(({name}) => /^(?:additional_chat_templates\/)?[^/]+$/.test(name));
}

function ownFiles(checkpoint: OpenCheckpoint): StoredModelFile[] {
	const found = configAndTokenizerOf(checkpoint);
	const config = found.find(({name}) => name === configName);
	const isInDirectory = isDirectory(checkpoint.path);
	if (!config && !isInDirectory) {
		return found;
	}

	// A file with a name of its own may lie among anything at all.
	const isModelDirectory = isInDirectory || isStandardName(basename(checkpoint.path));
	const directory = dirname(config?.path ?? join(checkpoint.path, checkpoint.weightsFile ?? configName));
	const files = [...filesIn(directory, () => isModelDirectory), ...found];
	return firstOfEach([...files, ...tokenizerOfSave(checkpoint, files)], ({name}) => name);
}

/** NeMo-RL keeps the tokenizer in a folder of its own, beside or above the weights. */
function tokenizerOfSave({path}: OpenCheckpoint, found: StoredModelFile[]): StoredModelFile[] {
	const save = enclosingSave(path);
	if (found.some(({name}) => name === tokenizerConfigName)) {
		return [];
	}

	for (let directory = path; directory !== save && isWithin(directory, save); directory = dirname(directory)) {
		const folder = join(dirname(directory), 'tokenizer');
		if (isFile(join(folder, tokenizerConfigName))) {
			return listModelFiles(folder).filter(({role}) => role === 'tokenizer');
		}
	}

	return [];
}

function filesOfConfigSource(source: string): StoredModelFile[] {
	const path = isDirectory(source) ? join(source, configName) : source;
	if (!isFile(path)) {
		const message = `${mention('config')} needs a directory with a ${configName}, but there is no ${path}.`;
		throw new UserError('not-found', message, {path});
	}

	// Files that ckptop does not know may belong to a tokenizer. Without one, the directory may be a whole project.
	const hasTokenizer = (files: StoredModelFile[]): boolean => files.some(({name}) => name === tokenizerConfigName);
	const beside = basename(path) === configName ? filesIn(dirname(path), hasTokenizer) : [];
	return [{name: configName, path, role: 'config'}, ...beside];
}

function filesIn(directory: string, takesStrangers: (files: StoredModelFile[]) => boolean): StoredModelFile[] {
	const inventory = takeInventory(enclosingSave(directory));
	const files = inventory ? withoutOtherRuntimes(modelFilesOf(inventory, directory)) : [];
	const taken = takesStrangers(files) ? files : files.filter(({role}) => role !== 'stranger');
	const hasRole = ({name, role}: StoredModelFile): boolean =>
		role !== 'stranger' && role !== 'carried' && basename(name) !== 'README.md';
	return taken.map(file => ({...file, isForeign: !hasRole(file) && leadsOutside(file.path, inventory!.base)}));
}

// The Hub's copies of a model for other runtimes hold the weights from before the training.
const otherRuntimePaths = [
	/^(?:onnx|openvino|coreml|tflite|gguf|original)\//,
	/(?:^|\/)openvino_\w+\.(?:bin|xml)$/,
	/\.(?:mlpackage|mlmodelc)\//,
	/\.(?:keras|mlmodel|pte|engine|nemo|onnx[._]data(?:_\d+)?)$/,
];
const isForOtherRuntime = (name: string): boolean => otherRuntimePaths.some(pattern => pattern.test(name));

function withoutOtherRuntimes(files: StoredModelFile[]): StoredModelFile[] {
	return files.filter(({name, role}) => !((role === 'stranger' || role === 'carried') && isForOtherRuntime(name)));
}

/** In the Hugging Face cache, each file of `snapshots/COMMIT` is a link into the `blobs` of its repository. */
function leadsOutside(file: string, save: string): boolean {
	const target = realPath(file);
	const isCached = /\/models--[^/]+\/blobs\/[^/]+$/.test(target) || isWithin(target, realPath(hubCacheDirectory()));
	return !isCached && !isWithin(target, realPath(save));
}
