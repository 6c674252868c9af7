// Verifies a save whose tensors ckptop cannot put together: that every file is there, whole, and free of NaN.
import {incomplete} from '../../core/errors.js';
import {isCount, limits, requireWithin} from '../../core/limits.js';
import type {Tensor} from '../../core/checkpoint.js';
import {type Value, asIntegers, lookUp, asDict} from '../codecs/pickle/values.js';
import * as path from '../../storage/location.js';
import type {CheckpointContents, OpenOptions} from '../format.js';
import {leavesOf, tensorsUnder} from '../nested/leaves.js';
import {takeArchive, takeContainer, takeFile} from '../reading/add-files.js';
import {type CheckpointBuilder, type RankFile, rankFiles, ranksOf} from '../reading/builder.js';
import {type Tag, hasModelFilePerRank, modelFile, optimizerFile, stateFile, layerFile} from './files.js';
import {checkSwapFiles, usesNvme} from './nvme.js';
import {countModelParallelRanks, usesAutoEp} from './settings.js';
import {Pipeline} from './pipeline.js';

export function readUnconvertible(
	builder: CheckpointBuilder,
	tag: Tag,
	worldSize: number,
	options: OpenOptions,
): CheckpointContents {
	const names = tag.names.filter(name => stateFile.test(name));
	const present = builder.present(expectedFiles(tag, worldSize), worldSize);
	const ranks = new Map(present.map(file => [file.path, file.rank]));
	reportMissingExperts(builder, tag);

	const pipeline = names.some(name => layerFile.test(name)) ? new Pipeline(builder, tag) : undefined;
	const otherTensors: Tensor[][] = [];
	const files = names.map(name => path.join(tag.directory, name)).map(file => ({path: file, rank: ranks.get(file)}));
	builder.attemptEach(files, file => {
		const isFirst = file.path === tag.modelFile.path;
		const isOfPipeline = pipeline !== undefined && file.path.endsWith('model_states.pt');
		if (!isFirst && !options.optimizer && !usesNvme(tag) && !isOfPipeline) {
			takeContainer(builder, takeFile(builder, file));
			return;
		}

		const root = isFirst ? tag.model : takeArchive(builder, takeFile(builder, file));
		if (!pipeline?.add(file.path, root)) {
			otherTensors.push(scannableTensors(builder, tag, root, file.path));
		}

		if (usesNvme(tag) && file.rank !== undefined) {
			checkSwapFiles(builder, tag, {root, rank: file.rank, worldSize});
		}
	});

	const hasOptimizer = names.some(name => name.endsWith('optim_states.pt'))
		// Without ZeRO, the optimizer's state is in the model file.
		|| asDict(lookUp(tag.model, 'optimizer')) !== undefined;
	return {weights: [], ...pipeline?.finish(), otherTensors: otherTensors.flat(), worldSize, hasOptimizer};
}

// Stage 3 pads its partitions with uninitialised memory, so of such a save only the module's buffers are scanned.
function scannableTensors(builder: CheckpointBuilder, tag: Tag, root: Value, file: string): Tensor[] {
	const leaves = leavesOf(builder, root, file).filter(leaf => !hasModelFilePerRank(tag) || leaf.path[0] === 'module');
	return tensorsUnder(path.basename(file), leaves);
}

/** Whatever kind of file one rank has, every data-parallel and every model-parallel rank must have. */
function expectedFiles(tag: Tag, worldSize: number): RankFile[] {
	const names = tag.names.filter(name => optimizerFile.test(name) || modelFile.test(name));
	const usesZero = (lookUp(tag.model, 'param_shapes') ?? null) !== null;
	if (usesZero && !names.some(name => optimizerFile.test(name))) {
		names.push('zero_pp_rank_0_mp_rank_00_optim_states.pt');
	}

	const modelRanks = ranksOf(countModelParallelRanks(tag.model)).map(rank => String(rank).padStart(2, '0'));
	const onEveryModelRank = (name: string): string[] =>
		[name, ...modelRanks.map(rank => name.replace(/mp_rank_\d+/, `mp_rank_${rank}`))];
	// In these patterns, `#` stands for the data-parallel rank.
	const kinds = new Set(names.map(name => name.replace(/zero_pp_rank_\d+/, 'zero_pp_rank_#')));
	const patterns = new Set([...kinds].flatMap(kind => onEveryModelRank(kind)));
	return [...patterns].flatMap(pattern => {
		const pathOf = (rank: number): string => path.join(tag.directory, pattern.replace('#', String(rank)));
		return rankFiles(pattern.includes('#') ? worldSize : 1, pathOf);
	});
}

/** Each expert of each MoE layer has a file, except under stage 3, where AutoEP keeps them in the partitions. */
function reportMissingExperts(builder: CheckpointBuilder, tag: Tag): void {
	const isInPartitions = usesAutoEp(tag.model) && hasModelFilePerRank(tag);
	// Each pipeline stage numbers its own layers, so their counts cannot be checked from one model file.
	if (isInPartitions || countModelParallelRanks(tag.model) > 1) {
		return;
	}

	const names = new Set(tag.names);
	for (const [layer, experts] of (asIntegers(lookUp(tag.model, 'num_experts')) ?? []).entries()) {
		requireWithin(tag.modelFile.path, 'experts', experts, limits.worldSize);
		const missing = ranksOf(isCount(experts) ? experts : 0)
			.map(expert => `layer_${layer}_expert_${expert}_mp_rank_00_model_states.pt`)
			.find(name => !names.has(name));
		if (missing !== undefined) {
			builder.report(incomplete(path.join(tag.directory, missing), 'is missing.'));
		}
	}
}
