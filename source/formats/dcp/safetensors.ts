// The flavour that HuggingFaceStorageWriter saves: each rank's parts in safetensors files, with no index.
import path from 'node:path';
import * as v from 'valibot';
import {type Box, largest} from '../../checkpoint/box.js';
import {corrupt} from '../../checkpoint/errors.js';
import {limits, requireShape, requireWithin} from '../../checkpoint/limits.js';
import type {Tensor} from '../../checkpoint/model.js';
import type {Location} from '../../checkpoint/pieces.js';
import {parseJson} from '../../codecs/json.js';
import type {TensorHeader} from '../../codecs/safetensors.js';
import {conform, count, named} from '../../codecs/schema.js';
import {type CheckpointBuilder, type RankFile, ranksOf} from '../reading/builder.js';
import {takeFile, takeSafetensors} from '../reading/add-files.js';
import {TensorSet, describeHeader} from '../reading/tensor-set.js';

export const shardFile = /^shard-(\d+)-model-\d+-of-\d+\.safetensors$/;

const shardingInfo = named(v.object({saved_offsets: v.array(count)}));

type Found = TensorHeader & {file: string; parts: Array<{box: Box; location: Location}>};

export function readShardFiles(builder: CheckpointBuilder, directory: string, names: string[]): {weights: Tensor[]; worldSize: number} {
	const listed = names.filter(name => shardFile.test(name));
	const files = listed.map(name => ({rank: Math.max(0, Number(shardFile.exec(name)![1]) - 1), path: path.join(directory, name)}));
	const ranks = new Set(files.map(({rank}) => rank));
	const worldSize = largest(ranks) + 1;
	requireWithin(files.at(-1)!.path, 'ranks', worldSize, limits.worldSize);
	const absent = ranksOf(worldSize).filter(rank => !ranks.has(rank))
		.map(rank => ({rank, path: path.join(directory, listed[0]!.replace(/\d+/, String(rank + 1).padStart(5, '0')))}));

	const found = new Map<string, Found>();
	for (const file of builder.present([...files, ...absent], worldSize)) {
		builder.attempt(() => {
			addFile(builder, file, found);
		}, file.rank);
	}

	const tensors = new TensorSet();
	for (const tensor of found.values()) {
		requireShape(tensor.file, tensor.name, tensor.shape);
		const pieces = tensors.piecesOf(tensor, tensor.file);
		const seen = new Set<string>();
		for (const {box, location} of tensor.parts) {
			const place = `${box.start.join(',')} ${box.size.join(',')}`;
			pieces.add(box, location, seen.has(place));
			seen.add(place);
		}
	}

	return {weights: tensors.seal(builder, 'incomplete'), worldSize};
}

function addFile(builder: CheckpointBuilder, file: RankFile, found: Map<string, Found>): void {
	const {tensors, metadata: {DCP_SHARDING_INFO: text}} = takeSafetensors(builder, takeFile(builder, file));
	const offsets = conform(shardingInfo, typeof text === 'string' ? parseJson(text, file.path) : {}, file.path);
	for (const stored of tensors) {
		const {name, dtype, shape: size, location} = stored;
		const start = offsets.get(name)?.saved_offsets;
		const tensor = found.get(name) ?? {
			name, dtype, shape: size.map(() => 0), file: file.path, parts: [],
		};
		if (start?.length !== size.length) {
			throw corrupt(file.path, `does not say which part of ${name} it holds.`, name);
		}

		if (tensor.dtype !== dtype || tensor.shape.length !== size.length) {
			throw corrupt(file.path, `has a part of ${name} as ${describeHeader(stored)}, which does not fit the other ranks' parts.`, name);
		}

		tensor.shape = tensor.shape.map((length, axis) => Math.max(length, start[axis]! + size[axis]!));
		tensor.parts.push({box: {start, size}, location});
		found.set(name, tensor);
	}
}
