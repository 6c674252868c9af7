import path from 'node:path';
import {sameNumbers, volume} from '../../checkpoint/box.js';
import {UserError, corrupt} from '../../checkpoint/errors.js';
import {limits, requireWithin} from '../../checkpoint/limits.js';
import {formatShape} from '../../text/format.js';
import {isRecord, readJson} from '../../codecs/json.js';
import {listDirectory} from '../../storage/files.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {findOptimizer} from '../nested/optimizer.js';
import {type ShardLocator, RankJoiner, replicatedShard} from '../nested/rank-joiner.js';
import {firstStep} from '../nested/state.js';
import {findWeights} from '../nested/weights.js';
import {stepFromDirectory} from '../step.js';
import {CheckpointBuilder, rankFiles} from '../reading/builder.js';
import {unsupportedOptimizer} from '../reshard-target.js';
import {slotOf} from '../reading/names.js';
import {takeSideFiles} from '../reading/side-files.js';
import {takeArchive, takeContainer, takeFile} from '../reading/add-files.js';
import {
	type Kind, configName, fileName, rankFile,
} from './files.js';
import {boxOn, isReplicaOn} from './placement.js';
import {readDTensor} from './value.js';
import {layOutDTensor} from './write.js';

export const dtensor: Format = {
	name: 'dtensor', claims: names => names.some(name => rankFile.test(name)), parts: new RegExp(String.raw`${rankFile.source}|^fsdp_config\.json$`), open,
};

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const names = listDirectory(directory);
	const worldSize = findWorldSize(builder, directory, names);
	const has = (kind: Kind): boolean => kind === 'model' || names.some(name => name.startsWith(`${kind}_world_size_${worldSize}_`));
	const files = builder.present((['model', 'optim', 'extra_state'] as const).filter(kind => has(kind))
		.flatMap(kind => rankFiles(worldSize, rank => path.join(directory, fileName(kind, worldSize, rank))).map(file => ({...file, kind}))), worldSize);
	const join = (kind: Kind, joiner: RankJoiner | undefined): void => {
		for (const file of files.filter(each => each.kind === kind)) {
			builder.attempt(() => {
				const taken = takeFile(builder, file);
				if (joiner) {
					joiner.add(file, takeArchive(builder, taken));
				} else {
					takeContainer(builder, taken);
				}
			}, file.rank);
		}
	};

	const distributed = new Set<string>();
	const model = new RankJoiner(builder, placer(worldSize, distributed, () => true));
	join('model', model);
	const modelLeaves = model.finish();
	const found = findWeights(modelLeaves, undefined);
	const weights = found.weights.map(tensor => distributed.size > 0 ? {...tensor, isBuffer: distributed.has(tensor.name) ? false : undefined} : tensor);

	// FSDP1 saves plain slices of flattened parameters, which must not pass for replicas of anything.
	const plain = weights.filter(({name}) => !distributed.has(name));
	const moments = new RankJoiner(builder, placer(worldSize, new Set(), shape => shape.length === 0 || plain.some(tensor => sameNumbers(tensor.shape, shape))));
	const stepByName = stepFromDirectory(directory);
	join('optim', options.optimizer === true || stepByName === undefined ? moments : undefined);
	join('extra_state', undefined);
	const optimizerLeaves = moments.finish();
	const optimizer = findOptimizer(optimizerLeaves, weights);
	const requireRecuttable = (): void => {
		if (moments.conflict !== undefined) {
			throw unsupportedOptimizer(`${moments.conflict}${moments.rankLocalTensors[0]?.shape.length === 1 ? ' (FSDP1 saves flat slices like this, with no names or shapes)' : ''}`);
		}
	};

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
		sideFiles: takeSideFiles(builder, directory, {isDeep: true, isData: name => rankFile.test(name) || name === configName}),
		nameOptimizer() {
			requireRecuttable();
			return optimizer.name();
		},
		reshard(request) {
			if (!request.dropOptimizer) {
				requireRecuttable();
			}

			return layOutDTensor(checkpoint, request, {model: {root: model.root!, leaves: modelLeaves}, optim: moments.root === undefined ? undefined : {root: moments.root, leaves: optimizerLeaves}});
		},
	});
	return checkpoint;
}

// Files of several world sizes may lie together, and then the config says which are current.
function findWorldSize(builder: CheckpointBuilder, directory: string, names: string[]): number {
	const sizes = [...new Set(names.flatMap(name => rankFile.test(name) ? [Number(rankFile.exec(name)![2])] : []))];
	const file = path.join(directory, configName);
	const config = names.includes(configName) ? builder.attempt(() => readJson(file)) : undefined;
	const stated = isRecord(config) ? config['world_size'] : undefined;
	const worldSize = sizes.find(size => size === stated) ?? sizes[0] ?? 0;
	if (sizes.length > 1 && worldSize !== stated) {
		throw new UserError('uncoded', `${directory} holds files for the world sizes ${sizes.join(' and ')}, and no ${configName} says which to use. Keep each size in a directory of its own.`);
	}

	if (worldSize === 0) {
		throw corrupt(directory, 'has files for a world size of 0.');
	}

	if (typeof stated === 'number' && stated !== worldSize) {
		builder.report(corrupt(file, `has a world_size of ${stated}, but the files are for ${worldSize} ranks.`));
	}

	requireWithin(directory, 'ranks', worldSize, limits.worldSize);
	return worldSize;
}

/** Adds the names of DTensors to `distributed`. A plain tensor is a replica if `isReplicated` says so of its shape. */
function placer(worldSize: number, distributed: Set<string>, isReplicated: (shape: number[]) => boolean): ShardLocator {
	const seen = new Set<string>();
	return ({path: keys, value}, view, file) => {
		if (view) {
			return isReplicated(view.shape) ? replicatedShard(view, file.rank) : undefined;
		}

		const name = keys.join('.');
		const {shape, local, mesh, cuts} = readDTensor(value, file.path, name) ?? {};
		if (!cuts) {
			return undefined;
		}

		const box = boxOn(mesh!, shape!, cuts);
		if (!sameNumbers(box.size, local!.shape) && volume(box.size) + volume(local!.shape) > 0) {
			throw corrupt(file.path, `has ${formatShape(local!.shape)} of ${name}, but its place in the mesh calls for ${formatShape(box.size)}.`, name);
		}

		// A mesh smaller than the world is there once for each group of ranks.
		const place = volume(mesh!.shape) < worldSize ? `${mesh!.coordinate.join(',')} ${name}` : undefined;
		const isRepeat = place !== undefined && seen.size === seen.add(place).size;
		distributed.add(String(keys.at(-1)));
		return {
			shape: shape!, box, view: local!, isReplica: isRepeat || isReplicaOn(mesh!, cuts),
		};
	};
}
