// The `hf` and `torch` formats: a model directory or a single file. Their files can be mixed, so they share a reader.
import type {SideFile, Tensor} from '../../core/checkpoint.js';
import {isDirectory, isFile, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {readConsolidatedState} from '../boostr/state.js';
import {readOptimizerDirectories} from '../dcp/directory.js';
import type {CheckpointContents, Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {leavesOf, tensorsUnder} from '../nested/leaves.js';
import {findOptimizer} from '../nested/optimizer.js';
import {firstStep, readState} from '../nested/state.js';
import {takeArchive, takeContainer, takeFile, takeSafetensors, wholeTensor} from '../reading/add-files.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {slotOfDottedName} from '../reading/names.js';
import {listModelFiles, takeSideFiles} from '../reading/side-files.js';
import {isTrainerName, readTrainerState} from '../reading/trainer-state.js';
import {stepFromDirectory, stepFromFile, stepFromName} from '../step.js';
import {chooseWeights, modelSubfolders} from './choose-weights.js';
import {configIn, configName} from './config.js';
import {indexName, isStandardName, loneEntry, optimizerName, shardName, standardEntry} from './files.js';
import {readWeightSet, readWeightsFile} from './read-weights.js';

const isStepDirectory = (directory: string): boolean => stepFromName(path.basename(directory)) !== undefined;

export const hf: Format = {
	name: 'hf',
	claims: isModelDirectory,
	parts: new RegExp(`${indexName.source}|${shardName.source}`),
	open: (source, options) => open('hf', source, options),
};

export const torch: Format = {
	name: 'torch',
	claims: (names, directory) => isStepDirectory(directory) && loneEntry(names) !== undefined,
	open: (source, options) => open('torch', source, options),
};

function isModelDirectory(names: string[], directory: string): boolean {
	if (standardEntry(names) !== undefined || modelSubfolders(directory, names).length > 0) {
		return true;
	}

	const entry = loneEntry(names);
	if (entry === undefined) {
		// The Trainer writes the config before the weights.
		return isTrainerName(path.basename(directory)) && names.includes(configName);
	}

	return isStepDirectory(directory) && entry.endsWith('.safetensors');
}

function open(format: 'hf' | 'torch', source: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	if (isDirectory(source)) {
		return builder.finish({format, path: source, ...readDirectory(builder, source, options)});
	}

	const leaves = readWeightsFile(builder, source);
	const state = readState(builder, leaves, {key: options.key, stepByName: stepFromFile(source)});
	return builder.finish({format, path: source, ...state, sideFiles: modelFilesBeside(source)});
}

/** The config and tokenizer files beside a single file, if they describe it. */
function modelFilesBeside(file: string): SideFile[] {
	const directory = path.dirname(file);
	if (isStandardName(path.basename(file))) {
		return listModelFiles(directory);
	}

	// A config.json may also be a training script's settings, or belong to the directory's own model.safetensors.
	const values = configIn(directory)?.values ?? {};
	const isModelConfig = ['model_type', 'architectures', '_class_name'].some(key => key in values);
	const hasConfig = isModelConfig || isFile(path.join(directory, 'adapter_config.json'));
	return hasConfig && standardEntry(listDirectory(directory)) === undefined ? listModelFiles(directory) : [];
}

const weightsName = /\.(?:safetensors|h5|msgpack|gguf|onnx)$|model.*\.bin$/;

function readDirectory(builder: CheckpointBuilder, directory: string, options: OpenOptions): CheckpointContents {
	const names = listDirectory(directory);
	const {entry, otherModels, unused, key, warnings} = chooseWeights(directory, names, options);
	builder.warnings.push(...warnings);
	builder.indexFiles.push(...unused.filter(name => indexName.test(name)).map(name => path.join(directory, name)));

	const record = {
		...readConsolidatedState(builder, directory, names),
		...readTrainerState(builder, directory, names),
	};
	// Safetensors files and indexes sort their tensors, so the state dict's order is lost.
	const isOrderLost = /\.(?:json|safetensors)$/.test(entry);
	const leaves = [
		...readWeightSet(builder, path.join(directory, entry)),
		...readOptimizerDirectories(builder, directory, names, options),
	];
	const state = readState(builder, leaves, {key, isOrderLost, stepByName: stepFromDirectory(directory)});
	const otherTensors = otherModels.flatMap(model =>
		tensorsUnder(model, builder.attempt(() => readWeightSet(builder, path.join(directory, model))) ?? []));

	const optimizerFile = names.find(name => optimizerName.test(name));
	const optimizer = optimizerFile === undefined
		? {}
		: readOptimizer(builder, path.join(directory, optimizerFile), isOrderLost ? [] : state.weights, options);

	const isData = (name: string): boolean =>
		name === entry || [optimizerName, indexName, weightsName].some(pattern => pattern.test(name));
	const subfolderFiles = entry.includes('/') ? listModelFiles(path.dirname(path.join(directory, entry))) : [];
	const ownFiles = takeSideFiles(builder, directory, {isData})
		.filter(file => !subfolderFiles.some(({name}) => name === file.name));
	return {
		...state,
		...optimizer,
		otherTensors: [...state.otherTensors, ...otherTensors, ...optimizer.otherTensors ?? []],
		weightsFile: entry,
		step: record.step ?? state.step ?? optimizer.step,
		loss: record.loss ?? state.loss,
		sideFiles: [...subfolderFiles, ...ownFiles],
	};
}

function readOptimizer(
	builder: CheckpointBuilder,
	filePath: string,
	weights: Tensor[],
	options: OpenOptions,
): Partial<OpenCheckpoint> {
	const contents = builder.attempt((): Partial<OpenCheckpoint> => {
		const file = takeFile(builder, {path: filePath});
		if (filePath.endsWith('.safetensors')) {
			const tensors = takeSafetensors(builder, file).tensors.map(stored => wholeTensor(builder, stored));
			return {optimizer: tensors.map(tensor => slotOfDottedName(tensor)), nameOptimizer: undefined};
		}

		// Unpickling is needed only for the tensors, or for the step where the directory's name does not give it.
		if (!options.optimizer && stepFromDirectory(path.dirname(filePath)) !== undefined) {
			takeContainer(builder, file);
			return {};
		}

		const leaves = leavesOf(builder, takeArchive(builder, file), filePath);
		const {slots, steps, name} = findOptimizer(leaves, weights);
		const otherTensors = leaves.flatMap(leaf => leaf.innerTensors ?? []);
		return {optimizer: slots, nameOptimizer: name, step: firstStep(builder, steps), otherTensors};
	});
	return {...contents, hasOptimizer: true};
}
