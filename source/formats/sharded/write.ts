import {Buffer} from 'node:buffer';
import {
	type Box, sameNumbers, share, wholeBox,
} from '../../checkpoint/box.js';
import type {Tensor} from '../../checkpoint/model.js';
import {formatShape} from '../../text/format.js';
import {formatMembers, membersOf} from '../../codecs/json.js';
import {type Value, asDict} from '../../codecs/pickle/values.js';
import {safetensorsOutput} from '../../codecs/safetensors.js';
import {archiveOutput, tensorValue} from '../../codecs/torch/write.js';
import {
	type Deferred, type Output, copyOf, outputBytes, segmentBytes,
} from '../../engine/plan.js';
import type {
	ReshardedFiles, ReshardTarget, NamedOptimizer, OpenCheckpoint,
} from '../format.js';
import {familyOf} from '../hf/config.js';
import {ranksOf} from '../reading/builder.js';
import {unsupportedOptimizer, tensorComponents, requireWorldSize} from '../reshard-target.js';
import {isLikelyBuffer} from '../reading/names.js';
import {manifestName, manifestVersion} from './manifest.js';

/** What a `sharded` source holds beyond the model, so that keys that we do not know are kept. */
type Original = {manifest?: string; optimizer?: Value};

/** Lays any checkpoint that has weights out as `sharded`. */
export function layOutSharded(checkpoint: OpenCheckpoint, request: ReshardTarget, original: Original = {}): ReshardedFiles {
	const worldSize = requireWorldSize(request);
	const optimizer = checkpoint.hasOptimizer && !request.dropOptimizer ? nameOptimizer(checkpoint) : undefined;
	const isReplicated = (tensor: Tensor): boolean => isLikelyBuffer({...tensor, isBuffer: tensor.isBuffer ?? (optimizer?.state.has(tensor.name) ? false : undefined)});
	const replicated = new Set(checkpoint.weights.filter(tensor => isReplicated(tensor)).map(({name}) => name));
	const boxOf = (name: string, shape: number[], rank: number): Box => replicated.has(name) || shape.length === 0 ? wholeBox(shape) : share(wholeBox(shape), 0, rank, worldSize);

	const weights = ranksOf(worldSize).map(rank => safetensorsOutput(`weights_rank${rank}.safetensors`, checkpoint.weights.map(tensor => {
		const box = boxOf(tensor.name, tensor.shape, rank);
		return {name: tensor.name, shape: box.size, segment: copyOf(tensor, box)};
	})));

	const moments = ranksOf(optimizer ? worldSize : 0).map(rank => {
		const state = new Map([...optimizer!.state].map(([name, slots]): [Value, Value] => [
			name,
			new Map([...slots].map(([slot, {tensor, value}]): [Value, Value] => [slot, tensor ? tensorValue(copyOf(tensor, boxOf(name, tensor.shape, rank))) : value()])),
		]));
		return archiveOutput(`optimizer_rank${rank}.pt`, new Map(asDict(original.optimizer)).set('state', state).set('param_groups', optimizer!.groups));
	});

	const members = describe(checkpoint, worldSize, replicated, original.manifest);
	return {
		outputs: [...weights, ...moments, manifestOutput(members, weights, moments)],
		components: tensorComponents(checkpoint.hasOptimizer, request),
		notes: optimizer?.notes ?? [],
		warnings: [],
		shares: weights.map(({segments}) => segments.slice(1).reduce((sum, segment) => sum + segmentBytes(segment), 0)),
	};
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
				throw unsupportedOptimizer(`${slot} of ${name} is ${formatShape(tensor.shape)}, but the parameter is ${formatShape(shape)}`);
			}
		}
	}

	return optimizer;
}

function describe(checkpoint: OpenCheckpoint, worldSize: number, replicated: Set<string>, original: string | undefined): Map<string, string> {
	const {step, loss, weights, path} = checkpoint;
	const family = original === undefined ? familyOf(checkpoint) : undefined;
	const members = membersOf(original ?? JSON.stringify({
		format: 'sharded', version: manifestVersion, step: step ?? null, world_size: worldSize, export: family === undefined ? null : {family}, metrics: loss === undefined ? null : {loss},
	}));
	const entries = membersOf(members.get('tensors') ?? '{}');
	return members
		.set('world_size', String(worldSize))
		.set('resharded_from', JSON.stringify({path, world_size: checkpoint.worldSize ?? null}))
		.set('tensors', formatMembers(weights.map(({name, dtype, shape}) => [
			name, entries.get(name) ?? JSON.stringify({dtype, shape, placement: replicated.has(name) ? 'replicated' : 'rows'}),
		]), '  '));
}

const blank = '?'.repeat(64);

function manifestOutput(members: Map<string, string>, weights: Output[], moments: Output[]): Output {
	const list = (outputs: Output[]): string => formatMembers(outputs.map((output, rank) => [output.name, JSON.stringify({rank, bytes: outputBytes(output), sha256: blank})]), '  ');
	members.delete('files');
	members.delete('optimizer_files');
	const data = Buffer.from(`${formatMembers([...members, ['files', list(weights)], ['optimizer_files', moments.length > 0 ? list(moments) : 'null']])}\n`);

	// The lists come last and are searched from the end, so nothing that users wrote can pass for a blank.
	const deferred: Deferred[] = [];
	let at = data.length;
	for (const {name} of [...weights, ...moments].toReversed()) {
		at = data.lastIndexOf(blank, at - 1);
		deferred.push({at, sha256: name});
	}

	return {name: manifestName, segments: [{kind: 'bytes', data, deferred}]};
}
