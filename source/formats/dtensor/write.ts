import path from 'node:path';
import {sameNumbers} from '../../checkpoint/box.js';
import type {Tensor} from '../../checkpoint/model.js';
import {bytesOf} from '../../checkpoint/pieces.js';
import {readText, withMembers} from '../../codecs/json.js';
import {
	type Instance, type Value, asDict, changedState, classOf, copyInstance, lookUp, withAttributes,
} from '../../codecs/pickle/values.js';
import {readArchive} from '../../codecs/torch/read.js';
import {archiveOutput, tensorValue} from '../../codecs/torch/write.js';
import {withByteSource} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';
import {
	type Output, copiedOutput, copyOf, textOutput,
} from '../../engine/plan.js';
import type {ReshardedFiles, ReshardTarget, OpenCheckpoint} from '../format.js';
import type {Leaf} from '../format.js';
import {ranksOf} from '../reading/builder.js';
import {unsupportedOptimizer, tensorComponents, requireWorldSize} from '../reshard-target.js';
import {cleanName, isLikelyBuffer} from '../reading/names.js';
import {configName, fileName} from './files.js';
import {blankMesh, movedMesh, newDTensor} from './mesh.js';
import {type NewMesh, planMesh} from './new-mesh.js';
import {
	type Cut, boxOn, meshOfRank,
} from './placement.js';
import {type DTensor, readDTensor, readMesh} from './value.js';

/** Rank 0's graph, and the whole tensors that its values are parts of. */
export type Joined = {root: Value; leaves: Leaf[]};

/** A value of the graph that each new rank gets its own part of. Without `old` it was a plain tensor. */
type Recut = {tensor: Tensor; cuts: Cut[]; old?: DTensor};

export function layOutDTensor(checkpoint: OpenCheckpoint, request: ReshardTarget, joined: {model: Joined; optim?: Joined}): ReshardedFiles {
	const worldSize = requireWorldSize(request);
	const oldSize = checkpoint.worldSize!;
	const kinds = (['model', 'optim'] as const).filter(kind => kind === 'model' || (joined.optim && !request.dropOptimizer));
	const distributed = kinds.flatMap(kind => joined[kind]!.leaves).flatMap(({tensor, value}) => {
		const old = tensor && readDTensor(value(), checkpoint.path, tensor.name);
		return old ? [{value: value(), tensor, old}] : [];
	});
	const world = planMesh(distributed.map(({old}) => old), {oldSize, worldSize, replicas: request.replicas});
	const {shape} = world;
	const recuts = new Map<Value, Recut>(distributed.map(({value, tensor, old}) => [value, {tensor, old, cuts: world.cutsOf(old)}]));
	const extraFiles = ranksOf(oldSize).flatMap(rank => describeFile(path.join(checkpoint.path, fileName('extra_state', oldSize, rank))) ?? []);
	const notes = shape.length > 1 ? [`The new mesh is ${shape.join(' × ')}. The job must build the same one, before any other process group.`] : [];

	let blank: Instance | undefined;
	if (recuts.size === 0 && oldSize === 1 && worldSize > 1) {
		const generators = extraFiles[0] && asDict(lookUp(withByteSource(extraFiles[0], readArchive).root, 'rng'));
		const device = generators ? ['cuda', 'npu', 'xpu'].find(type => generators.has(type)) ?? 'cpu' : 'cpu';
		blank = blankMesh(device);
		addPlainParameters(recuts, checkpoint, joined.model, kinds.includes('optim') ? joined.optim : undefined);
		notes.push(`The source holds plain tensors, so the new DTensors are for FSDP2 as torch 2.13 pickles it, on a ${device} mesh named fsdp.`);
	}

	const outputs: Output[] = ranksOf(worldSize).flatMap(rank => kinds.map(kind =>
		archiveOutput(fileName(kind, worldSize, rank), joined[kind]!.root, value => rewrite(value, {
			recuts, world, rank, blank,
		}))));

	const components = tensorComponents(checkpoint.hasOptimizer, request);
	if (extraFiles.length > 0) {
		outputs.push(...ranksOf(worldSize).map(rank => copiedOutput(fileName('extra_state', worldSize, rank), extraFiles[rank % oldSize]!)));
		Object.assign(components, {scheduler: 'exact', rng: worldSize === oldSize ? 'exact' : 'copied'});
		notes.push(...(worldSize === oldSize ? [] : [`The RNG state of new rank r is a copy of old rank r mod ${oldSize}'s, so random draws do not continue exactly.`]));
	}

	const config = describeFile(path.join(checkpoint.path, configName));
	const weights = joined.model.leaves.filter(leaf => leaf.tensor).map(leaf => recuts.get(leaf.value()) ?? {tensor: leaf.tensor!, cuts: []});
	return {
		outputs: config ? [...outputs, textOutput(configName, withMembers(readText(config.path), {world_size: worldSize, ...(blank && {FSDP_version: 2})}))] : outputs,
		components,
		notes,
		warnings: [],
		shares: ranksOf(worldSize).map(rank => weights.reduce((sum, {tensor, cuts}) => sum + bytesOf({...tensor, shape: boxOn(meshOfRank(shape, rank), tensor.shape, cuts).size}), 0)),
		details: {mesh: shape},
	};
}

// At world size 1 nothing was cut, so cut what FSDP2 would: the parameters and their moments.
function addPlainParameters(recuts: Map<Value, Recut>, {weights, optimizer}: OpenCheckpoint, model: Joined, optim: Joined | undefined): void {
	const trained = new Set(optimizer.map(({parameter}) => parameter));
	// Where the optimizer's parameters have names, the rest are buffers, unless they are named as frozen and tied parameters are.
	const isNamed = weights.some(({name}) => trained.has(name));
	const isBuffer = (name: string): boolean | undefined => isNamed && !/(?:weight|bias)$/.test(name) ? !trained.has(cleanName(name)) : undefined;
	const parameters = model.leaves.filter(({tensor}) => tensor && !isLikelyBuffer({...tensor, isBuffer: isBuffer(tensor.name)}));
	const moments = (optim?.leaves ?? []).filter(({tensor}) => tensor?.shape.length);
	const odd = moments.find(({tensor}) => !parameters.some(parameter => sameNumbers(parameter.tensor!.shape, tensor!.shape)));
	if (odd) {
		throw unsupportedOptimizer(`${odd.path.join('.')} is not shaped like any parameter`);
	}

	for (const {tensor, value} of [...parameters, ...moments]) {
		recuts.set(value(), {tensor: tensor!, cuts: [{meshAxis: 0, axis: 0}]});
	}
}

function rewrite(value: Instance, {recuts, world, rank, blank}: {recuts: Map<Value, Recut>; world: NewMesh; rank: number; blank?: Instance}): Value | undefined {
	const recut = recuts.get(value);
	if (recut) {
		const {tensor, cuts, old} = recut;
		// A new rank's device number is not known, and without one torch uses the current device.
		const device = typeof old?.local.storage.device === 'string' ? old.local.storage.device.replace(/:\d+$/, '') : 'cpu';
		const local = tensorValue(copyOf(tensor, boxOn(meshOfRank(world.shape, rank), tensor.shape, cuts)), {device});
		return old ? copyInstance(old.call, {arguments: old.call.arguments.with(3, changedState(old.call.arguments[3]!, {_local_tensor: local}))}) : newDTensor(tensor, local, blank!);
	}

	if (classOf(value) === 'device' && value.arguments.length === 2) {
		return copyInstance(value, {arguments: value.arguments.slice(0, 1)});
	}

	if (classOf(value) === 'DeviceMesh') {
		return movedMesh(value, {shape: world.shape, axes: world.axesOf(readMesh(value, 'the mesh'))}, rank);
	}

	return classOf(value) === 'DTensorSpec' ? withAttributes(value, {_hash: null}) : undefined;
}
