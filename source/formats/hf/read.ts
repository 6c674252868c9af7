// The `hf` and `torch` formats: a model directory or a single file. Their files can be mixed, so they share a reader.
import type {Tensor} from '../../core/checkpoint.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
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
import {chooseWeights, modelSubfolders} from './choose-weights.js';
import {indexName, loneEntry, optimizerName, shardName, standardEntry} from './files.js';
import {readWeightSet, readWeightsFile} from './read-weights.js';

export const hf: Format = {
	name: 'hf',
	claims: isModelDirectory,
	parts: new RegExp(`${indexName.source}|${shardName.source}`),
	hasKeys: true,
	open: (source, options) => open('hf', source, options),
};

export const torch: Format = {
	name: 'torch',
	claims: (names, _, isNamedAsSave) => isNamedAsSave && loneEntry(names) !== undefined,
	hasKeys: true,
	open: (source, options) => open('torch', source, options),
};

function isModelDirectory(names: string[], directory: string, isNamedAsSave: boolean): boolean {
	return standardEntry(names) !== undefined
		|| modelSubfolders(directory, names).length > 0
		|| (isNamedAsSave && loneEntry(names)?.endsWith('.safetensors') === true);
}

function open(format: 'hf' | 'torch', source: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	if (isDirectory(source)) {
		return builder.finish({format, path: source, ...readDirectory(builder, source, options)});
	}

	return builder.finish({format, path: source, ...readState(builder, readWeightsFile(builder, source), options)});
}

const weightsName = /\.(?:safetensors|h5|msgpack|gguf|onnx)$|model.*\.bin$/;

function readDirectory(builder: CheckpointBuilder, directory: string, options: OpenOptions): CheckpointContents {
	const names = listDirectory(directory);
	const {entry, otherModels, unused, key, warnings} = chooseWeights(directory, names, options);
	builder.warnings.push(...warnings);
	builder.indexFiles.push(...unused.filter(name => indexName.test(name)).map(name => path.join(directory, name)));

	const record = readConsolidatedState(builder, directory, names);
	// Safetensors files and indexes sort their tensors, so the state dict's order is lost.
	const isOrderLost = /\.(?:json|safetensors)$/.test(entry);
	const leaves = [
		...readWeightSet(builder, path.join(directory, entry)),
		...readOptimizerDirectories(builder, directory, names, options),
	];
	const state = readState(builder, leaves, {key, isOrderLost, stepByName: options.stepByName});
	const otherTensors = otherModels.flatMap(model =>
		tensorsUnder(model, builder.attempt(() => readWeightSet(builder, path.join(directory, model))) ?? []));

	const optimizerFile = names.find(name => optimizerName.test(name));
	const optimizer = optimizerFile === undefined
		? {}
		: readOptimizer(builder, path.join(directory, optimizerFile), isOrderLost ? [] : state.weights, options);

	return {
		...state,
		...optimizer,
		otherTensors: [...state.otherTensors, ...otherTensors, ...optimizer.otherTensors ?? []],
		weightsFile: entry,
		step: record.step ?? state.step ?? optimizer.step,
		loss: record.loss ?? state.loss,
		isData: name => name === entry || [optimizerName, indexName, weightsName].some(pattern => pattern.test(name)),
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
		if (!options.optimizer && options.stepByName !== undefined) {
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
