// Which files of a save go into an export. A file that ckptop does not know may still be part of the model, so it
// takes all that is not known to be something else.
import {isFile} from '../../storage/files.js';
import {basename, isWithin, relative} from '../../storage/location.js';
import {indexName, isStandardName, loneEntry, shardName, standardEntry} from '../../formats/hf/files.js';
import {companionRole, parseSaveName} from '../names.js';
import {isTrainingState} from '../../formats/roles.js';
import type {InventoryFile} from './roles.js';

export type ExportedFile = Pick<InventoryFile, 'name' | 'path' | 'role'>;

/** The files that go with the weights in `directory`, by the names that they get in an export. */
export function modelFilesOf({files}: {files: InventoryFile[]}, directory: string): ExportedFile[] {
	// In a save of verl, the config and the tokenizer are in a folder beside the weights.
	const nameOf = (path: string): string => relative(directory, path).replace(/^huggingface\//, '');
	const inside = files.filter(({path}) => isWithin(path, directory))
		.map(({path, role}) => ({name: nameOf(path), path, role}));

	const tensorFiles = inside.filter(({name, role}) =>
		role === 'weights' || role === 'optimizer' || (role === 'stranger' && isOtherWeights(name)));
	const foldersOfOtherModels = new Set(tensorFiles.flatMap(({name}) => folderOf(name) ?? []));
	// A file of any name is read as the model if it is the only candidate, even where it has no role.
	const topNames = inside.map(({name}) => name).filter(name => folderOf(name) === undefined);
	const hasWeights = inside.some(({role}) => role === 'weights') || standardEntry(topNames) !== undefined;
	const weightsFile = hasWeights ? undefined : loneEntry(topNames);

	return inside.filter(({name, path, role}) => {
		if (name === weightsFile || foldersOfOtherModels.has(folderOf(name) ?? '')) {
			return false;
		}

		if (role === 'stranger') {
			return mayBelongToModel(name) && isFile(path);
		}

		return role !== 'weights' && role !== 'receipt' && !isTrainingState(role);
	});
}

const folderOf = (name: string): string | undefined => name.includes('/') ? name.split('/')[0] : undefined;

const otherFormat = /\.(?:gguf|onnx|onnx_data|h5|msgpack|ot|tflite|distcp|ckpt)$/;
const wholeModel = /^(?:consolidated(?:\.\d+)?|model)\.(?:pt|pth|safetensors)$/;

/** Another copy of the weights would be stale beside the exported ones, and a loader might prefer it. */
function isOtherWeights(name: string): boolean {
	const file = basename(name);
	return isStandardName(file) || [shardName, indexName, otherFormat, wholeModel].some(pattern => pattern.test(file));
}

const hiddenOrLog = /(?:^|\/)(?:\.|__pycache__\/|events\.out\.tfevents\.)|^(?:wandb|lightning_logs)\//;

/** A trainer's output directory also holds its logs and its other saves. */
function mayBelongToModel(name: string): boolean {
	const isSave = parseSaveName(name.split('/')[0]!).isExact;
	const isState = companionRole(basename(name)) !== undefined && !name.endsWith('.json');
	return !isOtherWeights(name) && !hiddenOrLog.test(name) && !isSave && !isState;
}
