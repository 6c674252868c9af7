// One directory that torch.distributed.checkpoint has saved into, with either of its writers or with both.
import {isDirectory, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {Leaf, OpenOptions} from '../format.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {type Distcp, readDistcp} from './distcp.js';
import {isDcpFile, isDistcpFile, metadataName, shardFile} from './files.js';
import {checkMegatronFiles, withoutBucketPadding} from './megatron.js';
import {findInterruptedOverwrite} from './overwrite.js';
import {readShardFiles} from './safetensors.js';

export type DcpDirectory = Distcp & {hasInferredShapes: boolean};

export function readDcpDirectory(builder: CheckpointBuilder, directory: string, options: OpenOptions): DcpDirectory {
	const names = listDirectory(directory);
	if (!names.some(name => shardFile.test(name))) {
		return {...readCheckedDistcp(builder, directory, names, options), hasInferredShapes: false};
	}

	// Transformers saves the model as safetensors shards, and may then save the optimizer into the same directory.
	const {weights, worldSize} = readShardFiles(builder, directory, names);
	const model = weights.map(tensor => ({path: ['model', tensor.name], tensor, value: () => null}));
	const rest = names.some(name => isDistcpFile(name))
		? builder.attempt(() => readCheckedDistcp(builder, directory, names, options))
		: undefined;
	const hasOwnModel = rest?.leaves.some(leaf => leaf.path[0] === 'model') ?? false;
	return {
		leaves: [...model.map(leaf => hasOwnModel ? {...leaf, path: ['shards', leaf.path[1]!]} : leaf), ...rest?.leaves ?? []],
		objects: rest?.objects ?? new Map<string, never>(),
		worldSize: Math.max(worldSize, rest?.worldSize ?? 0),
		hasInferredShapes: !hasOwnModel,
	};
}

function readCheckedDistcp(builder: CheckpointBuilder, directory: string, names: string[], options: OpenOptions): Distcp {
	const firstFile = builder.fileTable.files.length;
	const save = readDistcp(builder, directory, names);
	const dataFiles = builder.fileTable.files.slice(firstFile).map(file => file.path).filter(file => file.endsWith('.distcp'));
	checkMegatronFiles(builder, directory, names, [...save.objects.keys()]);

	const overwrite = builder.isSound && (names.includes(metadataName) || dataFiles.length > 1)
		? builder.attempt(() => findInterruptedOverwrite({directory, names, leaves: save.leaves, dataFiles}, options))
		: undefined;
	if (overwrite) {
		builder.report(overwrite);
	}

	return {...save, leaves: save.leaves.map(leaf => withoutBucketPadding(leaf))};
}

const optimizerDirectory = /^optim(?:izer)?$/;

/** The leaves of an optimizer that was saved as a DCP checkpoint of its own, in a directory below the model's. */
export function readOptimizerDirectories(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
	options: OpenOptions,
): Leaf[] {
	const holdsDcp = (child: string): boolean => isDirectory(child) && listDirectory(child).some(name => isDcpFile(name));
	return names
		.filter(name => optimizerDirectory.test(name) && holdsDcp(path.join(directory, name)))
		.flatMap(name => builder.attempt(() => readDcpDirectory(builder, path.join(directory, name), options))?.leaves ?? [])
		.map(leaf => leaf.path[0] === 'optimizer' ? leaf : {...leaf, path: ['optimizer', ...leaf.path]});
}
