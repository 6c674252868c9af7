// The files that go with a model's weights: its config, tokenizer, code and whatever else is not training state.
import type {Checkpoint, SideFile} from '../core/checkpoint.js';
import {UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {type Config, configName, readConfig} from '../formats/hf/config.js';
import {isStandardName} from '../formats/hf/files.js';
import {isModelFile} from '../saves/side-files.js';
import {type FileRole, modelFilesOf, takeInventory} from '../saves/inventory.js';
import {enclosingSave} from '../saves/names.js';
import {isDirectory, isFile} from '../storage/files.js';
import {basename, dirname, join} from '../storage/location.js';
import type {Model} from './model.js';

const tokenizerConfigName = 'tokenizer_config.json';

type StoredModelFile = {name: string; path: string; role: FileRole | SideFile['role']};

/** A checkpoint's config and files. Those of `configSource`, the `config` option, take their place. */
export function readModelFiles(checkpoint: OpenCheckpoint, configSource?: string): Pick<Model, 'config' | 'files'> {
	const files = new Map(ownFiles(checkpoint).map(file => [file.name, file]));
	for (const file of configSource === undefined ? [] : filesOfConfigSource(configSource)) {
		// A module of sentence-transformers has trained weights, which a base's must not replace.
		const replaces = file.role === 'config' || file.role === 'tokenizer' || file.role === 'code';
		if (replaces || !files.has(file.name)) {
			files.set(file.name, file);
		}
	}

	const others = [...files.values()].filter(({name}) => name !== configName);
	return {config: configIn(files.get(configName)), files: others};
}

function configIn(file: StoredModelFile | undefined): Config | undefined {
	return file && readConfig([{...file, role: 'config'}]);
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
	return [...found, ...filesIn(directory, () => isModelDirectory)];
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
	return [...beside, {name: configName, path, role: 'config'}];
}

function filesIn(directory: string, takesStrangers: (files: StoredModelFile[]) => boolean): StoredModelFile[] {
	const inventory = takeInventory(enclosingSave(directory));
	const files = inventory ? modelFilesOf(inventory, directory) : [];
	return takesStrangers(files) ? files : files.filter(({role}) => role !== 'stranger');
}
