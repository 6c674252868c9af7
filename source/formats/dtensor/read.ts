// The `dtensor` format: each rank has saved its own state dicts of DTensors with torch.save, as verl does under FSDP.
import {largest, sameNumbers} from '../../core/box.js';
import {UserError, corrupt} from '../../core/errors.js';
import {limits, requireWithin} from '../../core/limits.js';
import {asRecord, readJson} from '../codecs/json.js';
import {listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {findOptimizer} from '../nested/optimizer.js';
import {RankJoiner} from '../nested/rank-joiner.js';
import {firstStep} from '../nested/state.js';
import {findWeights} from '../nested/weights.js';
import {CheckpointBuilder, type RankFile, rankFiles, ranksOf} from '../reading/builder.js';
import {slotOf} from '../reading/names.js';
import {unsupportedOptimizer} from '../reshard-target.js';
import {type FileKind, fsdpConfigName, dataloaderFile, fileName, rankFile} from './files.js';
import {layOutDTensor} from './write.js';
import {shardLocator, takeFiles} from './join.js';

export const dtensor: Format = {
	name: 'dtensor',
	claims: names => names.some(name => rankFile.test(name)),
	parts: new RegExp(String.raw`${rankFile.source}|^fsdp_config\.json$`),
	layout: {
		signature: rankFile,
		files: [
			[/^(?:model_world_size_\d+_rank_\d+\.pt|fsdp_config\.json)$/, 'weights'],
			[/^optim_world_size_\d+_rank_\d+\.pt$/, 'optimizer'],
			[/^extra_state_world_size_\d+_rank_\d+\.pt$/, 'scheduler'],
		],
	},
	ownsFolders: true,
	open,
};

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const names = listDirectory(directory);
	const worldSize = findWorldSize(builder, directory, names);
	const {files, has} = listRankFiles(builder, directory, names, worldSize);

	const dtensorNames = new Set<string>();
	const model = new RankJoiner(builder, shardLocator(worldSize, dtensorNames, () => true));
	takeFiles(builder, files('model'), model);
	const modelLeaves = model.finish();
	const found = findWeights(modelLeaves, undefined);
	// FSDP2 shards every parameter and no buffer.
	const weights = found.weights.map(tensor => dtensorNames.has(tensor.name) ? {...tensor, isBuffer: false} : tensor);

	// FSDP1 saves plain slices of flattened parameters, which must not be taken for replicas.
	const plainShapes = [[], ...weights.filter(({name}) => !dtensorNames.has(name)).map(({shape}) => shape)];
	const isReplicated = (shape: number[]): boolean => plainShapes.some(plain => sameNumbers(plain, shape));
	const moments = new RankJoiner(builder, shardLocator(worldSize, new Set(), isReplicated));
	const {stepByName} = options;
	takeFiles(builder, files('optim'), options.optimizer === true || stepByName === undefined ? moments : undefined);
	takeFiles(builder, files('extra_state'));
	const optimizerLeaves = moments.finish();
	const optimizer = findOptimizer(optimizerLeaves, weights);

	const isData = (name: string): boolean => rankFile.test(name) || name === fsdpConfigName;
	const checkpoint = builder.finish({
		format: 'dtensor',
		path: directory,
		step: stepByName ?? firstStep(builder, optimizer.steps),
		worldSize,
		weights,
		unconvertible: found.unconvertible,
		hasOptimizer: has('optim'),
		optimizer: [...optimizer.slots, ...moments.rankLocalTensors.map(tensor => slotOf(tensor.name, '', tensor))],
		embedded: has('extra_state') ? ['scheduler', 'rng'] : [],
		isData,
		nameOptimizer() {
			requireJoined(moments);
			return optimizer.name();
		},
		reshard(target) {
			const keepsOptimizer = moments.root !== undefined && !target.dropOptimizer;
			if (keepsOptimizer) {
				requireJoined(moments);
			}

			return layOutDTensor(checkpoint, target, {
				model: {root: model.root!, leaves: modelLeaves},
				optim: keepsOptimizer ? {root: moments.root!, leaves: optimizerLeaves} : undefined,
			});
		},
	});
	return checkpoint;
}

function requireJoined({conflict, rankLocalTensors}: RankJoiner): void {
	if (conflict !== undefined) {
		const isFlat = rankLocalTensors[0]?.shape.length === 1;
		const hint = isFlat ? ' (FSDP1 saves flat slices like this, with no names or shapes)' : '';
		throw unsupportedOptimizer(`${conflict}${hint}`);
	}
}

// Files of several world sizes may lie together, and then the config says which are current.
function findWorldSize(builder: CheckpointBuilder, directory: string, names: string[]): number {
	const sizes = [...new Set(names.flatMap(name => rankFile.exec(name)?.[2] ?? []).map(Number))];
	const config = path.join(directory, fsdpConfigName);
	let stated: unknown;
	if (names.includes(fsdpConfigName)) {
		builder.indexFiles.push(config);
		stated = asRecord(builder.attempt(() => readJson(config)))['world_size'];
	}

	const worldSize = sizes.find(size => size === stated) ?? sizes[0] ?? 0;
	if (sizes.length > 1 && worldSize !== stated) {
		const message = `${directory} holds files for the world sizes ${sizes.join(' and ')}, `
			+ `and no ${fsdpConfigName} says which to use. Keep each size in a directory of its own.`;
		throw new UserError('ambiguous-world-size', message, {path: directory, world_sizes: sizes});
	}

	if (worldSize === 0) {
		throw corrupt(directory, 'has files for a world size of 0.');
	}

	if (typeof stated === 'number' && stated !== worldSize) {
		builder.report(corrupt(config, `has a world_size of ${stated}, but the files are for ${worldSize} ranks.`));
	}

	requireWithin(directory, 'ranks', worldSize, limits.worldSize);
	return worldSize;
}

type RankFiles = {has: (kind: FileKind) => boolean; files: (kind: FileKind) => RankFile[]};

/** Every rank must have a model file, and any other kind of file that some rank has. */
function listRankFiles(builder: CheckpointBuilder, directory: string, names: string[], worldSize: number): RankFiles {
	const kinds = (['model', 'optim', 'extra_state'] as const)
		.filter(kind => kind === 'model' || names.some(name => name.startsWith(`${kind}_world_size_${worldSize}_`)));
	const wanted = kinds.flatMap(kind =>
		ranksOf(worldSize).map(rank => ({kind, rank, path: path.join(directory, fileName(kind, worldSize, rank))})));
	const dataloaders = rankFiles(countDataloaders(names, worldSize), rank => path.join(directory, `data_${rank}.pt`));
	const present = new Set(builder.present([...wanted, ...dataloaders], worldSize));
	return {
		has: kind => kinds.includes(kind),
		files: kind => wanted.filter(file => file.kind === kind && present.has(file)),
	};
}

/** Under sequence parallelism several ranks share a dataloader, so the count may be any divisor of the world size. */
function countDataloaders(names: string[], worldSize: number): number {
	const ranks = names.flatMap(name => dataloaderFile.exec(name)?.[1] ?? []).map(Number);
	let count = largest(ranks.filter(rank => rank < worldSize).map(rank => rank + 1));
	while (count > 0 && worldSize % count !== 0) {
		count++;
	}

	return count;
}
