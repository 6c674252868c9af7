// Reads what HuggingFaceStorageWriter saves: each rank's shards in safetensors files, with no index.
import * as v from 'valibot';
import {type Box, largest} from '../../core/box.js';
import {corrupt, incomplete} from '../../core/errors.js';
import {limits, requireShape, requireWithin} from '../../core/limits.js';
import type {Tensor} from '../../core/checkpoint.js';
import type {Location} from '../../core/pieces.js';
import {getOrInsert} from '../../core/collections.js';
import {parseJson} from '../codecs/json.js';
import type {TensorHeader} from '../codecs/safetensors.js';
import {conform, count, namedSchema} from '../codecs/schema.js';
import * as path from '../../storage/location.js';
import {takeFile, takeSafetensors} from '../reading/add-files.js';
import {type CheckpointBuilder, type RankFile, ranksOf} from '../reading/builder.js';
import {TensorSet, describeHeader} from '../reading/tensor-set.js';
import {shardFile} from './files.js';

const shardingInfo = namedSchema(v.object({saved_offsets: v.array(count)}));

/** The full shape is not recorded, so `shape` grows to hold each shard as it is found. */
type GrowingTensor = TensorHeader & {file: string; shards: Array<{box: Box; location: Location}>};

export function readShardFiles(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
): {weights: Tensor[]; worldSize: number} {
	const {files, worldSize} = listShardFiles(builder, directory, names);
	const found = new Map<string, GrowingTensor>();
	builder.attemptEach(files, file => {
		addShards(builder, file, found);
	});

	const tensors = new TensorSet();
	for (const tensor of found.values()) {
		requireShape(tensor.file, tensor.name, tensor.shape);
		const pieces = tensors.piecesOf(tensor, tensor.file);
		const earlierBoxes = new Set<string>();
		for (const {box, location} of tensor.shards) {
			const id = `${box.start.join(',')} ${box.size.join(',')}`;
			pieces.add(box, location, earlierBoxes.has(id));
			earlierBoxes.add(id);
		}
	}

	return {weights: tensors.finish(builder, 'incomplete'), worldSize};
}

const padded = (number: number | string): string => String(number).padStart(5, '0');

/** Every rank up to the highest must have some file, and so must every index up to the count in the names. */
function listShardFiles(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
): {files: RankFile[]; worldSize: number} {
	const files = names.filter(name => shardFile.test(name)).map(name => {
		const [shard, index, indexCount] = shardFile.exec(name)!.slice(1).map(Number) as [number, number, number];
		return {rank: Math.max(0, shard - 1), index, indexCount, path: path.join(directory, name)};
	});
	const ranks = new Set(files.map(({rank}) => rank));
	const indices = new Set(files.map(({index}) => index));
	const worldSize = largest(ranks) + 1;
	const indexCount = largest(files.map(file => file.indexCount));
	requireWithin(files.at(-1)!.path, 'ranks', worldSize, limits.worldSize);
	requireWithin(files.at(-1)!.path, 'files for each rank', indexCount, limits.worldSize);

	const pathOf = (rank: number, index: number): string =>
		path.join(directory, `shard-${padded(rank + 1)}-model-${padded(index)}-of-${padded(indexCount)}.safetensors`);
	const absentRanks = ranksOf(worldSize).filter(rank => !ranks.has(rank));
	const absentFiles = absentRanks.map(rank => ({rank, path: pathOf(rank, files[0]!.index)}));
	const absentIndex = ranksOf(indexCount).map(index => index + 1).find(index => !indices.has(index));
	if (absentIndex !== undefined) {
		builder.report(incomplete(pathOf(0, absentIndex), 'is missing, and no other rank has a file of that number.'));
	}

	return {files: builder.present([...files, ...absentFiles], worldSize), worldSize};
}

function addShards(builder: CheckpointBuilder, file: RankFile, found: Map<string, GrowingTensor>): void {
	const {tensors, metadata: {DCP_SHARDING_INFO: text}} = takeSafetensors(builder, takeFile(builder, file));
	const offsets = conform(shardingInfo, typeof text === 'string' ? parseJson(text, file.path) : {}, file.path);
	for (const stored of tensors) {
		const {name, dtype, shape: size, location} = stored;
		const start = offsets.get(name)?.saved_offsets;
		if (start?.length !== size.length) {
			throw corrupt(file.path, `does not say which part of ${name} it holds.`, name);
		}

		const empty = {name, dtype, shape: size.map(() => 0), file: file.path, shards: []};
		const tensor = getOrInsert(found, name, () => empty);
		if (tensor.dtype !== dtype || tensor.shape.length !== size.length) {
			const part = `a part of ${name} as ${describeHeader(stored)}`;
			throw corrupt(file.path, `has ${part}, which does not fit the other ranks' parts.`, name);
		}

		tensor.shape = tensor.shape.map((length, axis) => Math.max(length, start[axis]! + size[axis]!));
		tensor.shards.push({box: {start, size}, location});
	}
}
