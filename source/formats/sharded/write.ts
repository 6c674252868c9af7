import {Buffer} from 'node:buffer';
import {sameNumbers} from '../../core/box.js';
import type {Tensor} from '../../core/checkpoint.js';
import {formatMembers, membersOf} from '../codecs/json.js';
import {type Dict, type Value, asDict} from '../codecs/pickle/values.js';
import {safetensorsOutput} from '../codecs/safetensors.js';
import {archiveOutput, tensorValue} from '../codecs/torch/write.js';
import {type CopySegment, type Deferred, type Output, copyOf, outputBytes, segmentBytes} from '../../engine/plan.js';
import {formatShape} from '../../core/text.js';
import type {NamedOptimizer, OpenCheckpoint, ReshardedFiles, ReshardTarget} from '../format.js';
import {familyOf} from '../hf/config.js';
import {ranksOf} from '../reading/builder.js';
import {isLikelyBuffer} from '../reading/names.js';
import {requireWorldSize, tensorComponents, unsupportedOptimizer} from '../reshard-target.js';
import {boxOfRank, manifestName, manifestVersion} from './manifest.js';

/** From a source that is `sharded` already: its manifest's text and rank 0's optimizer, whose other keys are kept. */
type Original = {manifest?: string; optimizer?: Value};

/** Plans a `sharded` checkpoint from a checkpoint of any format. */
export function layOutSharded(
	checkpoint: OpenCheckpoint,
	target: ReshardTarget,
	original: Original = {},
): ReshardedFiles {
	const worldSize = requireWorldSize(target);
	const optimizer = checkpoint.hasOptimizer && !target.dropOptimizer ? nameOptimizer(checkpoint) : undefined;
	const replicated = findBuffers(checkpoint.weights, optimizer);
	const shardOf = (tensor: Tensor, parameter: string, rank: number): CopySegment =>
		copyOf(tensor, boxOfRank({shape: tensor.shape, isReplicated: replicated.has(parameter)}, rank, worldSize));

	const weightFiles = ranksOf(worldSize).map(rank => {
		const tensors = checkpoint.weights.map(tensor => {
			const segment = shardOf(tensor, tensor.name, rank);
			return {name: tensor.name, shape: segment.box.size, segment};
		});
		return safetensorsOutput(`weights_rank${rank}.safetensors`, tensors);
	});
	const optimizerFiles = ranksOf(optimizer ? worldSize : 0).map(rank => {
		const state = stateOfRank(optimizer!, (tensor, parameter) => shardOf(tensor, parameter, rank));
		const root = new Map(asDict(original.optimizer)).set('state', state).set('param_groups', optimizer!.groups);
		return archiveOutput(`optimizer_rank${rank}.pt`, root);
	});

	const members = manifestMembers(checkpoint, worldSize, replicated, original.manifest);
	return {
		outputs: [...weightFiles, ...optimizerFiles, manifestOutput(members, weightFiles, optimizerFiles)],
		components: tensorComponents(checkpoint.hasOptimizer, target),
		notes: optimizer?.notes ?? [],
		warnings: [],
		// The first segment is the header.
		shares: weightFiles.map(file => outputBytes(file) - segmentBytes(file.segments[0]!)),
	};
}

/** FSDP2 shards parameters by rows, and leaves buffers whole. A tensor with optimizer state is a parameter. */
function findBuffers(weights: Tensor[], optimizer: NamedOptimizer | undefined): Set<string> {
	const buffers = weights.filter(tensor => {
		const isTrained = optimizer?.state.has(tensor.name) === true;
		return isLikelyBuffer(isTrained ? {...tensor, isBuffer: tensor.isBuffer ?? false} : tensor);
	});
	return new Set(buffers.map(({name}) => name));
}

function stateOfRank({state}: NamedOptimizer, shardOf: (tensor: Tensor, parameter: string) => CopySegment): Dict {
	const result: Dict = new Map();
	for (const [parameter, slots] of state) {
		const values = [...slots].map(([slot, {tensor, value}]): [Value, Value] =>
			[slot, tensor ? tensorValue(shardOf(tensor, parameter)) : value()]);
		result.set(parameter, new Map(values));
	}

	return result;
}

function nameOptimizer(checkpoint: OpenCheckpoint): NamedOptimizer {
	if (!checkpoint.nameOptimizer) {
		throw unsupportedOptimizer(`${checkpoint.format} does not record its settings`);
	}

	const optimizer = checkpoint.nameOptimizer();
	const shapes = new Map(checkpoint.weights.map(({name, shape}) => [name, shape]));
	for (const [name, slots] of optimizer.state) {
		const shape = shapes.get(name);
		if (!shape) {
			throw unsupportedOptimizer(`it has state for ${name}, which is not among the weights`);
		}

		for (const [slot, {tensor}] of slots) {
			if (tensor && tensor.shape.length > 0 && !sameNumbers(tensor.shape, shape)) {
				const found = `${slot} of ${name} is ${formatShape(tensor.shape)}`;
				throw unsupportedOptimizer(`${found}, but the parameter is ${formatShape(shape)}`);
			}
		}
	}

	return optimizer;
}

/** The manifest's members as JSON text, except for the lists of files. */
function manifestMembers(
	checkpoint: OpenCheckpoint,
	worldSize: number,
	replicated: Set<string>,
	original: string | undefined,
): Map<string, string> {
	const members = membersOf(original ?? newManifest(checkpoint, worldSize));
	const oldEntries = membersOf(members.get('tensors') ?? '{}');
	const entries = checkpoint.weights.map(({name, dtype, shape}): [string, string] => {
		const placement = replicated.has(name) ? 'replicated' : 'rows';
		return [name, oldEntries.get(name) ?? JSON.stringify({dtype, shape, placement})];
	});
	members.delete('files');
	members.delete('optimizer_files');
	return members
		.set('world_size', String(worldSize))
		.set('resharded_from', JSON.stringify({path: checkpoint.path, world_size: checkpoint.worldSize ?? null}))
		.set('tensors', formatMembers(entries, '  '));
}

function newManifest(checkpoint: OpenCheckpoint, worldSize: number): string {
	const {step, loss} = checkpoint;
	const family = familyOf(checkpoint);
	return JSON.stringify({
		format: 'sharded',
		version: manifestVersion,
		step: step ?? null,
		world_size: worldSize,
		export: family === undefined ? null : {family},
		metrics: loss === undefined ? null : {loss},
	});
}

/** Holds the place of a file's SHA-256, which the engine fills in once it has written that file. */
const placeholder = '?'.repeat(64);

function manifestOutput(members: Map<string, string>, weightFiles: Output[], optimizerFiles: Output[]): Output {
	const entryOf = (output: Output, rank: number): [string, string] =>
		[output.name, JSON.stringify({rank, bytes: outputBytes(output), sha256: placeholder})];
	const list = (files: Output[]): string => formatMembers(files.map((file, rank) => entryOf(file, rank)), '  ');
	const text = formatMembers([
		...members,
		['files', list(weightFiles)],
		['optimizer_files', optimizerFiles.length > 0 ? list(optimizerFiles) : 'null'],
	]);
	const data = Buffer.from(`${text}\n`);

	// The lists come last and are searched from the end, so the user's own text is never taken for a placeholder.
	const deferred: Deferred[] = [];
	let at = data.length;
	for (const {name} of [...weightFiles, ...optimizerFiles].toReversed()) {
		at = data.lastIndexOf(placeholder, at - 1);
		deferred.push({at, sha256: name});
	}

	return {name: manifestName, segments: [{kind: 'bytes', data, deferred}]};
}
