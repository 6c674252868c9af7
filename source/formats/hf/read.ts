// A model directory or a single file: `hf`, and `torch` too, since either may hold the other's files.
import path from 'node:path';
import {corrupt, incomplete} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import {isSafetensors} from '../../codecs/signatures.js';
import {readHead} from '../../storage/byte-source.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {type Leaf, leavesOf} from '../nested/leaves.js';
import {findOptimizer} from '../nested/optimizer.js';
import {firstStep, readState} from '../nested/state.js';
import {stepFromDirectory, stepFromFile, stepFromName} from '../step.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {listModelFiles, takeSideFiles} from '../reading/side-files.js';
import {
	type TakenFile, takeArchive, takeContainer, takeFile, takeSafetensors, wholeTensor,
} from '../reading/add-files.js';
import {isTrainerName, readTrainerState} from '../reading/trainer-state.js';
import {readConsolidatedState} from '../boostr/state.js';
import {
	type WeightFiles, isStandardName, listWeightFiles, loneEntry, optimizerName, standardEntry,
} from './files.js';

const isStepDirectory = (directory: string): boolean => stepFromName(path.basename(directory)) !== undefined;

export const hf: Format = {
	name: 'hf',
	claims: (names, directory) => standardEntry(names) !== undefined
		|| (isStepDirectory(directory) && (loneEntry(names)?.endsWith('.safetensors') ?? (isTrainerName(path.basename(directory)) && names.includes('config.json')))),
	parts: /\.index\.json$|-\d{5,6}-of-\d{5,6}\.(?:safetensors|bin)$/,
	open: (source, options) => open('hf', source, options),
};

export const torch: Format = {
	name: 'torch',
	claims: (names, directory) => isStepDirectory(directory) && loneEntry(names) !== undefined,
	open: (source, options) => open('torch', source, options),
};

function open(format: 'hf' | 'torch', source: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	if (isDirectory(source)) {
		return builder.finish({format, path: source, ...readDirectory(builder, source, options)});
	}

	const state = readState(builder, readLeaves(builder, takeFile(builder, {path: source})), {key: options.key, stepByName: stepFromFile(source)});
	// A config.json beside a file of any other name may be anything.
	const sideFiles = isStandardName(path.basename(source)) ? listModelFiles(path.dirname(source)) : [];
	return builder.finish({
		format, path: source, ...state, sideFiles,
	});
}

function readDirectory(builder: CheckpointBuilder, directory: string, options: OpenOptions): Pick<OpenCheckpoint, 'weights'> & Partial<OpenCheckpoint> {
	const names = listDirectory(directory);
	const entry = standardEntry(names) ?? loneEntry(names);
	if (entry === undefined) {
		throw incomplete(path.join(directory, 'model.safetensors'), 'is missing, and no other file holds the weights.');
	}

	const record = {...readConsolidatedState(builder, directory, names), ...readTrainerState(builder, directory, names)};
	const state = readState(builder, readShards(builder, listWeightFiles(builder, directory, entry)), {key: options.key, stepByName: stepFromDirectory(directory)});
	const optimizerFile = names.find(name => optimizerName.test(name));
	// A safetensors file sorts its tensors, which loses the order that would name an optimizer's numbered parameters.
	const optimizer = optimizerFile === undefined ? {} : readOptimizer(builder, path.join(directory, optimizerFile), /\.(?:json|safetensors)$/.test(entry) ? [] : state.weights, options);
	const step = record.step ?? state.step ?? optimizer.step;
	return {
		...state,
		...optimizer,
		step,
		loss: record.loss ?? state.loss,
		sideFiles: takeSideFiles(builder, directory, {isData: name => name === entry || optimizerName.test(name) || /\.(?:safetensors|index\.json|h5|msgpack|gguf|onnx)$|model.*\.bin$/.test(name)}),
	};
}

function readLeaves(builder: CheckpointBuilder, file: TakenFile): Leaf[] {
	const head = readHead(file, 16);
	if (!file.path.endsWith('.safetensors') && !(head.length > 8 && isSafetensors(head))) {
		return leavesOf(builder, takeArchive(builder, file), file.path);
	}

	// Every tensor of such a file is a weight, even one called `step`.
	return takeSafetensors(builder, file).tensors.map(stored => ({path: ['model', stored.name], tensor: wholeTensor(builder, stored), value: () => null}));
}

function readShards(builder: CheckpointBuilder, {files, index}: WeightFiles): Leaf[] {
	const found = new Map<string, string>();
	const leaves = files.flatMap(file => builder.attempt(() => {
		const inFile = readLeaves(builder, takeFile(builder, {path: file}));
		for (const name of files.length > 1 || index ? inFile.filter(leaf => leaf.tensor ?? leaf.isOpaque).map(leaf => String(leaf.path.at(-1))) : []) {
			if (found.has(name)) {
				throw corrupt(file, `has ${name}, which ${path.basename(found.get(name)!)} has too.`, name);
			}

			found.set(name, file);
		}

		return inFile;
	}) ?? []);

	const misplaced = builder.isSound && [...index?.places ?? []].find(([name, file]) => found.get(name) !== file);
	if (misplaced) {
		builder.report(corrupt(misplaced[1], `lacks ${misplaced[0]}, which ${path.basename(index!.path)} puts there.`, misplaced[0]));
	}

	return leaves;
}

function readOptimizer(builder: CheckpointBuilder, file: string, weights: Tensor[], options: OpenOptions): Partial<OpenCheckpoint> {
	const found = builder.attempt((): Partial<OpenCheckpoint> => {
		const taken = takeFile(builder, {path: file});
		if (file.endsWith('.safetensors')) {
			const tensors = takeSafetensors(builder, taken).tensors.map(stored => wholeTensor(builder, stored));
			return {optimizer: tensors.map(tensor => ({parameter: tensor.name.replace(/\.[^.]*$/, ''), slot: tensor.name.replace(/^.*\./, ''), tensor})), nameOptimizer: undefined};
		}

		if (!options.optimizer && stepFromDirectory(path.dirname(file)) !== undefined) {
			takeContainer(builder, taken);
			return {};
		}

		const {slots, steps, name} = findOptimizer(leavesOf(builder, takeArchive(builder, taken), file), weights);
		return {optimizer: slots, nameOptimizer: name, step: firstStep(builder, steps)};
	});
	return {...found, hasOptimizer: true};
}
