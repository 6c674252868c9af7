// Reads one set of weights: a single file, or shards with their index.
import {corrupt, incomplete} from '../../core/errors.js';
import {limits, requireWithin} from '../../core/limits.js';
import {isSafetensors} from '../codecs/signatures.js';
import {readHead} from '../../storage/byte-source.js';
import * as path from '../../storage/location.js';
import type {Leaf, OpenOptions} from '../format.js';
import {leavesOf} from '../nested/leaves.js';
import {takeArchive, takeFile, takeSafetensors, wholeTensor, type TakenFile} from '../reading/add-files.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {namedFile} from '../reading/names.js';
import {reportUngathered} from '../dtensor/join.js';
import {withStateDicts} from '../nested/inner-tensors.js';
import {indexName, indexOfShard, shardName} from './files.js';
import {readIndex} from './read-index.js';

const noValue = () => null;

/** `entry` is the path of a single file, an index, or any one of shards that have no index. */
export function readWeightSet(builder: CheckpointBuilder, entry: string): Leaf[] {
	if (indexName.test(entry)) {
		return readIndexedShards(builder, entry);
	}

	if (shardName.test(path.basename(entry))) {
		return readShards(builder, listUnindexedShards(builder, entry)).leaves;
	}

	return builder.attempt(() => readWeightsFile(builder, entry)) ?? [];
}

/** A safetensors or torch.save file, whatever its extension. */
export function readWeightsFile(builder: CheckpointBuilder, filePath: string, options: OpenOptions = {}): Leaf[] {
	const file = takeFile(builder, {path: filePath});
	if (!filePath.endsWith('.safetensors') && !isSafetensors(readHead(file, 16))) {
		return readTorchLeaves(builder, file, options);
	}

	// Under the key `model`, every tensor counts as a weight, even one called `step`.
	const {tensors, unsupported} = takeSafetensors(builder, file);
	return [
		...tensors.map(stored =>
			({path: ['model', stored.name], value: noValue, tensor: wholeTensor(builder, stored)})),
		...unsupported.map(name => ({path: ['model', name], value: noValue, isUnsupported: true})),
	];
}

export function readTorchLeaves(builder: CheckpointBuilder, file: TakenFile, {unpacksModules}: OpenOptions): Leaf[] {
	const root = takeArchive(builder, file);
	const leaves = leavesOf(builder, unpacksModules ? withStateDicts(root) : root, file.path);
	if (!/rank[-_]?\d/.test(path.basename(file.path))) {
		reportUngathered(builder, leaves, file.path);
	}

	return leaves;
}

function readIndexedShards(builder: CheckpointBuilder, index: string): Leaf[] {
	builder.indexFiles.push(index);
	const tensorsByFile = readIndex(index);
	const directory = path.dirname(index);
	const files = [...tensorsByFile].map(([name, tensors]) => ({file: namedFile(directory, name, index), tensors}));
	const {leaves, fileOfTensor} = readShards(builder, files.map(({file}) => file).toSorted());

	const [misplaced] = files.flatMap(({file, tensors}) =>
		tensors.filter(tensor => fileOfTensor.get(tensor) !== file).map(tensor => ({file, tensor})));
	if (misplaced && builder.isSound) {
		const {file, tensor} = misplaced;
		builder.report(corrupt(file, `lacks ${tensor}, which ${path.basename(index)} puts there.`, tensor));
	}

	return leaves;
}

// A shard's name says how many there are, so they can be read without their index. But no library loads them so.
function listUnindexedShards(builder: CheckpointBuilder, shard: string): string[] {
	const directory = path.dirname(shard);
	const [name = '', prefix, , total = '', extension] = shardName.exec(path.basename(shard)) ?? [];
	requireWithin(shard, 'shards', Number(total), limits.worldSize);
	builder.report(incomplete(path.join(directory, indexOfShard(name)), 'is missing, so the save has not finished.'));
	return Array.from({length: Number(total)}, (_, index) => {
		const number = String(index + 1).padStart(total.length, '0');
		return path.join(directory, `${prefix}-${number}-of-${total}.${extension}`);
	});
}

function readShards(builder: CheckpointBuilder, files: string[]): {leaves: Leaf[]; fileOfTensor: Map<string, string>} {
	const fileOfTensor = new Map<string, string>();
	const readShard = (file: string): Leaf[] => {
		const leaves = readWeightsFile(builder, file);
		for (const leaf of leaves.filter(each => each.tensor ?? each.isUnsupported)) {
			const name = String(leaf.path.at(-1));
			const earlier = fileOfTensor.get(name);
			if (earlier !== undefined) {
				throw corrupt(file, `has ${name}, which ${path.basename(earlier)} has too.`, name);
			}

			fileOfTensor.set(name, file);
		}

		return leaves;
	};

	return {leaves: files.flatMap(file => builder.attempt(() => readShard(file)) ?? []), fileOfTensor};
}
