// One directory that torch.distributed.checkpoint has saved into, with either of its writers or with both.
import {isDirectory, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {Leaf, OpenOptions} from '../format.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {type Distcp, readDistcp} from './distcp.js';
import {isDcpFile, isDistcpFile, shardFile} from './files.js';
import {checkMegatronFiles, withoutBucketPadding} from './megatron.js';
import {checkForOverwrite} from './overwrite.js';
import {readShardFiles} from './safetensors.js';

export type DcpDirectory = Distcp & {hasInferredShapes: boolean};

export function readDcpDirectory(builder: CheckpointBuilder, directory: string, options: OpenOptions): DcpDirectory {
	const names = listDirectory(directory);
	if (!names.some(name => shardFile.test(name))) {
		return {...readCheckedDistcp(builder, directory, names, options), hasInferredShapes: false};
	}

	// Transformers saves the model as safetensors shards, and may then save the optimizer into the same directory.
	const {weights, worldSize} = readShardFiles(builder, directory, names);
	const rest = names.some(name => isDistcpFile(name))
		? builder.attempt(() => readCheckedDistcp(builder, directory, names, options))
		: undefined;
	const isSecondModel = rest?.leaves.some(leaf => leaf.path[0] === 'model') ?? false;
	const key = isSecondModel ? 'shards' : 'model';
	const model = weights.map(tensor => ({path: [key, tensor.name], tensor, value: () => null}));
	return {
		leaves: [...model, ...rest?.leaves ?? []],
		objects: rest?.objects ?? new Map<string, never>(),
		worldSize: Math.max(worldSize, rest?.worldSize ?? 0),
		hasInferredShapes: !isSecondModel,
	};
}

function readCheckedDistcp(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
	options: OpenOptions,
): Distcp {
	const earlierFiles = builder.fileTable.files.length;
	const save = readDistcp(builder, directory, names, options);
	const files = builder.fileTable.files.slice(earlierFiles).map(file => file.path);
	const dataFiles = files.filter(file => file.endsWith('.distcp'));
	checkMegatronFiles(builder, directory, names, [...save.objects.keys()]);

	if (builder.isSound) {
		builder.attempt(() => {
			checkForOverwrite(builder, {directory, names, leaves: save.leaves, dataFiles}, options);
		});
	}

	return {...save, leaves: save.leaves.map(leaf => withoutBucketPadding(leaf))};
}

/** The leaves of one of several DCP directories in a save. If it is damaged, that is recorded and there are none. */
export function readDcpLeaves(builder: CheckpointBuilder, directory: string, options: OpenOptions): Leaf[] {
	return builder.attempt(() => readDcpDirectory(builder, directory, options))?.leaves ?? [];
}

/** The leaves of an optimizer that was saved as a DCP checkpoint of its own, in a directory below the model's. */
export function readOptimizerDirectories(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
	options: OpenOptions,
): Leaf[] {
	return names
		.filter(name => name === 'optimizer' || name === 'optim')
		.map(name => path.join(directory, name))
		.filter(child => isDirectory(child) && listDirectory(child).some(name => isDcpFile(name)))
		.flatMap(child => readDcpLeaves(builder, child, options))
		.map(leaf => leaf.path[0] === 'optimizer' ? leaf : {...leaf, path: ['optimizer', ...leaf.path]});
}
