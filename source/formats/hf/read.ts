// The `hf` and `torch` formats: a model directory or a single file. Their files can be mixed, so they share a reader.
import type {Tensor} from '../../core/checkpoint.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {readConsolidatedState} from '../boostr/state.js';
import {readOptimizerDirectories} from '../dcp/directory.js';
import type {CheckpointContents, Format, OpenCheckpoint, OpenOptions, Leaf} from '../format.js';
import {tensorsUnder} from '../nested/leaves.js';
import {findOptimizer} from '../nested/optimizer.js';
import {firstStep, readState} from '../nested/state.js';
import {takeContainer, takeFile, takeSafetensors, wholeTensor} from '../reading/add-files.js';
import {CheckpointBuilder, rankFiles} from '../reading/builder.js';
import {slotOfDottedName} from '../reading/names.js';
import {largest} from '../../core/box.js';
import {limits, requireWithin, isCount} from '../../core/limits.js';
import {readRankStates} from '../dtensor/join.js';
import {chooseWeights, modelSubfolders} from './choose-weights.js';
import {indexName, loneEntry, optimizerName, shardName, standardEntry, rankInName, withoutRank} from './files.js';
import {readWeightSet, readWeightsFile, readTorchLeaves} from './read-weights.js';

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

	const state = readRanksOf(builder, source, options)
		?? readState(builder, readWeightsFile(builder, source, options), options);
	return builder.finish({format, path: source, ...state});
}

/** One rank's file must never pass for the whole model, so it is read with those of the others. */
function readRanksOf(builder: CheckpointBuilder, file: string, options: OpenOptions): CheckpointContents | undefined {
	const [directory, name] = [path.dirname(file), path.basename(file)];
	if (!rankInName.test(name)) {
		return undefined;
	}

	const ranks = [name, ...options.companions ?? listDirectory(directory)]
		.filter(other => withoutRank(other) === withoutRank(name))
		.flatMap(other => rankInName.exec(other)?.[1] ?? []);
	const worldSize = largest(ranks.map(Number)) + 1;
	requireWithin(file, 'ranks', worldSize, limits.worldSize);
	const width = Math.min(...ranks.map(digits => digits.length));
	const nameOf = (rank: number): string =>
		name.replace(rankInName, match => match.replace(/\d+/, String(rank).padStart(width, '0')));
	const filesOf = (size: number) => rankFiles(size, rank => path.join(directory, nameOf(rank)));
	const files = builder.present(filesOf(worldSize), worldSize);
	if (name.endsWith('.safetensors')) {
		const reason = 'it is one rank\'s file, and safetensors files do not say how their tensors were cut';
		builder.unconvertible = worldSize > 1 ? reason : undefined;
		return undefined;
	}

	if (files.length === 0) {
		return {weights: []};
	}

	const state = readRankStates(builder, files, options);
	const recorded = recordedWorldSize(state);
	// Under DDP a loop may save only on rank 0, and still record the world size.
	if (recorded !== undefined && recorded > worldSize && worldSize > 1) {
		requireWithin(file, 'ranks', recorded, limits.worldSize);
		builder.present(filesOf(recorded).slice(worldSize), recorded);
		return {...state, worldSize: recorded};
	}

	return {...state, worldSize, provesWorldSize: state.provesWorldSize ?? recorded === worldSize};
}

/** Undefined under model parallelism, where only some of the ranks may save. */
function recordedWorldSize({scalars}: CheckpointContents): number | undefined {
	const numbers = [...scalars?.() ?? []];
	const isModelParallel = numbers.some(([name, size]) => modelParallelSize.test(name) && size > 1);
	const recorded = numbers.find(([name]) => /(?:^|\.)world_size$/.test(name))?.[1];
	return isCount(recorded) && !isModelParallel ? recorded : undefined;
}

const modelParallelSize = /(?:^|\.)(?:(?:tp|pp|mp)(?:_size)?|(?:tensor|pipeline|model)\w*_parallel\w*)$/;

const weightsName = /\.(?:safetensors|h5|msgpack|gguf|onnx)$|model.*\.bin$/;

function readDirectory(builder: CheckpointBuilder, directory: string, options: OpenOptions): CheckpointContents {
	const names = listDirectory(directory);
	const {entry, otherModels, unused, key, warnings} = chooseWeights(directory, names, options);
	builder.warnings.push(...warnings);
	builder.indexFiles.push(...unused.filter(name => indexName.test(name)).map(name => path.join(directory, name)));

	const record = readConsolidatedState(builder, directory, names);
	// Safetensors files and indexes sort their tensors, so the state dict's order is lost.
	const isOrderLost = /\.(?:json|safetensors)$/.test(entry);
	const entryPath = path.join(directory, entry);
	const readEntry = (): Leaf[] => options.entry === undefined
		? readWeightSet(builder, entryPath)
		: builder.attempt(() => readWeightsFile(builder, entryPath)) ?? [];
	const state = readRanksOf(builder, entryPath, {...options, key, companions: names}) ?? readState(
		builder,
		[...readEntry(), ...readOptimizerDirectories(builder, directory, names, options)],
		{...options, key, isOrderLost},
	);
	const otherTensors = otherModels.flatMap(model =>
		tensorsUnder(model, builder.attempt(() => readWeightSet(builder, path.join(directory, model))) ?? []));

	const optimizerFile = names.find(name => optimizerName.test(name));
	const optimizer = optimizerFile === undefined
		? {}
		: readOptimizer(builder, path.join(directory, optimizerFile), isOrderLost ? [] : state.weights, options);

	return {
		...state,
		...optimizer,
		otherTensors: [...state.otherTensors ?? [], ...otherTensors, ...optimizer.otherTensors ?? []],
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

		const leaves = readTorchLeaves(builder, file, options);
		const {slots, steps, name} = findOptimizer(leaves, weights);
		const otherTensors = leaves.flatMap(leaf => leaf.innerTensors ?? []);
		return {optimizer: slots, nameOptimizer: name, step: firstStep(builder, steps), otherTensors};
	});
	return {...contents, hasOptimizer: true};
}
