// Reshards per-rank DTensor files. Each new rank's file is rank 0's pickle, with other local tensors and another mesh.
import {sameNumbers} from '../../core/box.js';
import type {StoredFile} from '../../core/file-table.js';
import type {Tensor} from '../../core/checkpoint.js';
import {bytesOf} from '../../core/pieces.js';
import {readText, withMembers} from '../codecs/json.js';
import {
	type Instance, type Value, asDict, changedState, classOf, copyInstance, lookUp, withAttributes,
} from '../codecs/pickle/values.js';
import {readArchive} from '../codecs/torch/read.js';
import {archiveOutput, tensorValue} from '../codecs/torch/write.js';
import {copiedOutput, copyOf, textOutput} from '../../engine/plan.js';
import {withByteSource} from '../../storage/byte-source.js';
import {describeFile, isFile} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {Leaf, OpenCheckpoint, ReshardedFiles, ReshardTarget} from '../format.js';
import {ranksOf} from '../reading/builder.js';
import {cleanName, isLikelyBuffer} from '../reading/names.js';
import {requireWorldSize, tensorComponents, unsupportedOptimizer} from '../reshard-target.js';
import {fsdpConfigName, fileName} from './files.js';
import {type NewMesh, planMesh} from './new-mesh.js';
import {blankMesh, meshWithoutReplicateAxis, moveMesh, newDTensor, specWithoutReplicateAxis} from './pickle-mesh.js';
import {type Sharding, localBox, meshOfRank} from './placement.js';
import {type DTensor, readDTensor, readMesh} from './unpickle.js';

/** Rank 0's state dict, and its leaves with their full tensors. */
type JoinedState = {root: Value; leaves: Leaf[]};

/** `optim` is undefined if there is no optimizer, or it is to be dropped. */
export type JoinedStates = {model: JoinedState; optim: JoinedState | undefined};

/** A tensor of which each new rank gets its own shard. `original` is undefined if it was a plain tensor. */
type ShardedTensor = {tensor: Tensor; shardings: Sharding[]; original?: DTensor};

type Resharding = {
	mesh: NewMesh;
	/** By the value that stands for each in rank 0's state dicts. */
	tensors: Map<Value, ShardedTensor>;
	/** The mesh for tensors that were plain. */
	blank?: Instance;
	notes: string[];
};

export function layOutDTensor(checkpoint: OpenCheckpoint, target: ReshardTarget, states: JoinedStates): ReshardedFiles {
	const worldSize = requireWorldSize(target);
	const oldSize = checkpoint.worldSize!;
	const extraFiles = ranksOf(oldSize)
		.flatMap(rank => describeFile(path.join(checkpoint.path, fileName('extra_state', oldSize, rank))) ?? []);
	const resharding = planResharding(checkpoint, target, states, extraFiles[0]);
	const kinds = states.optim ? ['model', 'optim'] as const : ['model'] as const;
	const outputs = ranksOf(worldSize).flatMap(rank => kinds.map(kind =>
		archiveOutput(fileName(kind, worldSize, rank), states[kind]!.root, value => forRank(value, rank, resharding))));
	const components = tensorComponents(checkpoint.hasOptimizer, target);
	const {notes} = resharding;

	if (extraFiles.length > 0) {
		for (const rank of ranksOf(worldSize)) {
			outputs.push(copiedOutput(fileName('extra_state', worldSize, rank), extraFiles[rank % oldSize]!));
		}

		components.scheduler = 'exact';
		components.rng = worldSize === oldSize ? 'exact' : 'copied';
	}

	if (components.rng === 'copied') {
		notes.push(`The RNG state of new rank r is a copy of old rank r mod ${oldSize}'s, `
			+ 'so random draws do not continue exactly.');
	}

	if (!states.optim) {
		const contents = extraFiles.length > 0 ? '[model,extra]' : '[model]';
		notes.push(`Set checkpoint.load_contents=${contents}, or verl fails when it finds no optimizer files.`);
	}

	const config = path.join(checkpoint.path, fsdpConfigName);
	if (isFile(config)) {
		const changes = resharding.blank ? {world_size: worldSize, FSDP_version: 2} : {world_size: worldSize};
		outputs.push(textOutput(fsdpConfigName, withMembers(readText(config), changes)));
	}

	const shares = ranksOf(worldSize).map(rank => weightBytesOfRank(states.model.leaves, rank, resharding));
	const {shape, fsdpSize} = resharding.mesh;
	return {outputs, components, notes, warnings: [], shares, fsdpSize, details: {mesh: shape}};
}

function planResharding(
	checkpoint: OpenCheckpoint,
	target: ReshardTarget,
	states: JoinedStates,
	extraFile: StoredFile | undefined,
): Resharding {
	const sizes = {oldSize: checkpoint.worldSize!, worldSize: target.worldSize!, replicas: target.replicas};
	const dtensors = [...states.model.leaves, ...states.optim?.leaves ?? []].flatMap(({tensor, value}) => {
		const original = tensor && readDTensor(value(), checkpoint.path, tensor.name);
		return original ? [{value: value(), tensor, original}] : [];
	});
	const mesh = planMesh(dtensors.map(({original}) => original), sizes);
	if (dtensors.length > 0 || sizes.oldSize > 1 || sizes.worldSize === 1) {
		const tensors = new Map<Value, ShardedTensor>(dtensors.map(({value, tensor, original}) =>
			[value, {tensor, original, shardings: mesh.shardingsOf(original)}]));
		return {mesh, tensors, notes: [...mesh.notes]};
	}

	const device = deviceTypeOf(extraFile);
	const byRows = [{meshAxis: 0, axis: 0}];
	const tensors = new Map<Value, ShardedTensor>(plainParameters(checkpoint, states).map(leaf =>
		[leaf.value(), {tensor: leaf.tensor!, shardings: byRows}]));
	const note = 'The source holds plain tensors, so the new DTensors are for FSDP2 as torch 2.13 pickles it, '
		+ `on a ${device} mesh named fsdp.`;
	return {mesh, tensors, blank: blankMesh(device), notes: [note]};
}

// Tensors are saved from the CPU, so only the saved RNG state shows which accelerator the job used.
function deviceTypeOf(extraFile: StoredFile | undefined): string {
	const generators = extraFile && asDict(lookUp(withByteSource(extraFile, readArchive).root, 'rng'));
	return ['cuda', 'npu', 'xpu'].find(type => generators?.has(type)) ?? 'cpu';
}

/** On one rank nothing was sharded. These are the leaves that FSDP2 would shard: the parameters and their moments. */
function plainParameters({weights, optimizer}: OpenCheckpoint, {model, optim}: JoinedStates): Leaf[] {
	const trained = new Set(optimizer.map(({parameter}) => parameter));
	const areNamesKnown = weights.some(({name}) => trained.has(name));
	// A tensor without optimizer state is a buffer, unless its name suggests a frozen or tied parameter.
	const isBuffer = (name: string): boolean | undefined =>
		areNamesKnown && !/(?:weight|bias)$/.test(name) ? !trained.has(cleanName(name)) : undefined;
	const parameters = model.leaves
		.filter(({tensor}) => tensor && !isLikelyBuffer({...tensor, isBuffer: isBuffer(tensor.name)}));

	const moments = (optim?.leaves ?? []).filter(({tensor}) => tensor?.shape.length);
	const unmatched = moments
		.find(({tensor}) => !parameters.some(parameter => sameNumbers(parameter.tensor!.shape, tensor!.shape)));
	if (unmatched) {
		throw unsupportedOptimizer(`${unmatched.path.join('.')} is not shaped like any parameter`);
	}

	return [...parameters, ...moments];
}

function weightBytesOfRank(leaves: Leaf[], rank: number, {mesh, tensors}: Resharding): number {
	let bytes = 0;
	for (const {tensor, value} of leaves.filter(leaf => leaf.tensor)) {
		const box = localBox(meshOfRank(mesh.shape, rank), tensor!.shape, tensors.get(value())?.shardings ?? []);
		bytes += bytesOf({dtype: tensor!.dtype, shape: box.size});
	}

	return bytes;
}

/** What to pickle in place of one of rank 0's objects, or undefined to keep it. */
function forRank(value: Instance, rank: number, resharding: Resharding): Value | undefined {
	const {mesh, tensors} = resharding;
	if (tensors.has(value)) {
		return shardForRank(tensors.get(value)!, rank, resharding);
	}

	// A new rank's device index is not known. Without one, torch uses the current device.
	if (classOf(value) === 'device' && value.arguments.length === 2) {
		return copyInstance(value, {arguments: value.arguments.slice(0, 1)});
	}

	if (classOf(value) === 'DeviceMesh') {
		const axes = mesh.axesOf(readMesh(value, 'the mesh'));
		const original = mesh.dropsReplicateAxis ? meshWithoutReplicateAxis(value) : value;
		return moveMesh(original, {shape: mesh.shape, axes}, rank);
	}

	if (classOf(value) === 'DTensorSpec') {
		return withAttributes(mesh.dropsReplicateAxis ? specWithoutReplicateAxis(value) : value, {_hash: null});
	}

	return undefined;
}

function shardForRank({tensor, shardings, original}: ShardedTensor, rank: number, {mesh, blank}: Resharding): Value {
	const oldDevice = original?.local.storage.device;
	const device = typeof oldDevice === 'string' ? oldDevice.replace(/:\d+$/, '') : 'cpu';
	const box = localBox(meshOfRank(mesh.shape, rank), tensor.shape, shardings);
	const local = tensorValue(copyOf(tensor, box), {device});
	if (!original) {
		return newDTensor(tensor, local, blank!);
	}

	// The fourth argument of the call is the DTensor's state.
	const {call} = original;
	const state = changedState(call.arguments[3]!, {_local_tensor: local});
	return copyInstance(call, {arguments: call.arguments.with(3, state)});
}
