// The `dcp` format: a directory that torch.distributed.checkpoint saved, or accelerate's set of such directories.
import {op} from '../codecs/pickle/opcodes.js';
import {readHead} from '../../storage/byte-source.js';
import {describeFile, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {CheckpointContents, Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {indexName, standardEntry} from '../hf/files.js';
import {readWeightSet} from '../hf/read-weights.js';
import {tensorsUnder} from '../nested/leaves.js';
import {selectOptimizerLeaves} from '../nested/optimizer-leaves.js';
import {readState} from '../nested/state.js';
import {unknownKey} from '../nested/weights.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {mention} from '../../core/mentions.js';
import {readDcpDirectory, readDcpLeaves, readOptimizerDirectories} from './directory.js';
import {isDcpFile, metadataName, rankMetadataFile, shardFile} from './files.js';
import {backendFile, megatronFiles} from './megatron.js';

const accelerateModel = /^pytorch_model_fsdp_(\d+)$/;
const accelerateOptimizer = /^optimizer_\d+$/;

export const dcp: Format = {
	name: 'dcp',
	claims: (names, directory) => names.some(name => isSignOfDcp(name, directory)),
	parts: new RegExp(String.raw`^\.metadata$|\.distcp$|${rankMetadataFile.source}|${shardFile.source}`),
	layout: {
		signature: /^(?:__\d+_\d+\.distcp|shard-\d+-model-\d+-of-\d+\.safetensors)$/,
		files: [[/^(?:__\d+_\d+\.distcp|shard-\d+-model-\d+-of-\d+\.safetensors|(?:__\d+)?\.metadata)$/, 'weights']],
		indexedFiles: megatronFiles,
		markers: [metadataName],
	},
	hasKeys: true,
	open,
};

function isSignOfDcp(name: string, directory: string): boolean {
	if (name !== metadataName) {
		return isDcpFile(name) || accelerateModel.test(name);
	}

	// Other tools, such as Flutter, also keep a file called .metadata in their projects. Theirs is not a pickle.
	const file = describeFile(path.join(directory, name));
	return file !== undefined && (file.size === 0 || readHead(file, 1)[0] === op.PROTO);
}

function isData(name: string): boolean {
	return isDcpFile(name) || name === backendFile || indexName.test(name) || /\.safetensors$|model.*\.bin$/.test(name);
}

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const names = listDirectory(directory);
	const read = names.some(name => isDcpFile(name)) ? readPlainSave : readAccelerateSave;
	return builder.finish({format: 'dcp', path: directory, ...read(builder, directory, names, options), isData});
}

function readPlainSave(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
	options: OpenOptions,
): CheckpointContents {
	const {leaves, ...save} = readDcpDirectory(builder, directory, options);
	// If DCP saved only the optimizer here, the model is what `save_pretrained` wrote beside it.
	const entry = standardEntry(names.filter(name => !isDcpFile(name)));
	const isOptimizerOnly = entry !== undefined && selectOptimizerLeaves(leaves).size === leaves.length;
	const model = isOptimizerOnly ? readWeightSet(builder, path.join(directory, entry)) : [];
	const all = [...model, ...leaves, ...readOptimizerDirectories(builder, directory, names, options)];
	const isOrderLost = isOptimizerOnly || save.hasInferredShapes;
	return {...save, ...readState(builder, all, {...options, isOrderLost})};
}

// Accelerate saves each model and each optimizer as a DCP checkpoint of its own, side by side.
function readAccelerateSave(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
	options: OpenOptions,
): CheckpointContents {
	const {key} = options;
	const models = names.filter(name => accelerateModel.test(name));
	const chosen = key === undefined || key === 'model' ? models[0] : models.find(name => name === key);
	if (chosen === undefined) {
		throw unknownKey(key!, models);
	}

	if (key === undefined && models.length > 1) {
		const others = models.slice(1).join(', ');
		const warning = `Took the weights in ${chosen}. There are others in ${others}, which ${mention('key')} picks.`;
		builder.warnings.push(warning);
	}

	const {leaves, ...save} = readDcpDirectory(builder, path.join(directory, chosen), options);
	const rest = new Map(names
		.filter(name => name !== chosen && (accelerateModel.test(name) || accelerateOptimizer.test(name)))
		.map(name => [name, readDcpLeaves(builder, path.join(directory, name), options)]));

	const ownOptimizer = `optimizer_${accelerateModel.exec(chosen)![1]}`;
	const ownLeaves = [...leaves, ...rest.get(ownOptimizer) ?? []];
	const state = readState(builder, ownLeaves, {stepByName: options.stepByName});
	rest.delete(ownOptimizer);
	const otherTensors = [...rest].flatMap(([name, otherLeaves]) => tensorsUnder(name, otherLeaves));
	return {...save, ...state, otherTensors: [...state.otherTensors, ...otherTensors]};
}
