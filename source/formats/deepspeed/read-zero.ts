// Reads a save from ZeRO stages 1 to 3. Its weights are the optimizer's fp32 master weights.
import * as path from '../../storage/location.js';
import type {CheckpointContents} from '../format.js';
import {takeArchive, takeFile} from '../reading/add-files.js';
import {type CheckpointBuilder, rankFiles} from '../reading/builder.js';
import {slotOf} from '../reading/names.js';
import {type Tag, hasModelFilePerRank, rankModelName} from './files.js';
import {completeWeights, joinFrozenParameters} from './model-files.js';
import type {Parameter} from './partitions.js';
import {stageOf} from './settings.js';
import {layOutUniversal} from './write-universal.js';
import {ZeroOptimizer} from './zero-optimizer.js';

export function readZero(
	builder: CheckpointBuilder,
	tag: Tag,
	flatGroups: Parameter[][],
	worldSize: number,
): CheckpointContents {
	const prefix = tag.names.some(name => name.startsWith('bf16_zero_pp_rank_')) ? 'bf16_' : '';
	const optimizerFiles = rankFiles(worldSize, rank =>
		path.join(tag.directory, `${prefix}zero_pp_rank_${rank}_mp_rank_00_optim_states.pt`));
	const modelFiles = rankFiles(hasModelFilePerRank(tag) ? worldSize : 0, rank =>
		path.join(tag.directory, rankModelName(rank)));
	const present = new Set(builder.present([...optimizerFiles, ...modelFiles], worldSize));

	const optimizer = new ZeroOptimizer(builder, flatGroups, worldSize);
	builder.attemptEach(optimizerFiles.filter(file => present.has(file)), file => {
		optimizer.add(file, takeArchive(builder, takeFile(builder, file)));
	});

	const frozen = joinFrozenParameters(builder, tag, modelFiles.filter(file => present.has(file)), worldSize);
	const masters = optimizer.finish();
	const weights = completeWeights(builder, tag, [...masters, ...frozen]);
	const slots = [...optimizer.state].flatMap(([name, values]) =>
		[...values].flatMap(([slot, {tensor}]) => tensor ? [slotOf(name, slot, tensor)] : []));
	return {
		worldSize,
		weights,
		hasOptimizer: true,
		optimizer: slots,
		otherTensors: optimizer.unjoinedTensors,
		details: {zero_stage: optimizer.first === undefined ? null : stageOf(optimizer.first)},
		nameOptimizer: () => optimizer.named(),
		reshard: target => layOutUniversal(target, {tag, optimizer, masters, weights}),
	};
}
