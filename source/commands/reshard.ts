import {type Command, Option} from 'commander';
import {prepareReshard} from '../operations/reshard.js';
import {
	type SourceFlags, type WriteFlags, addSourceFlags, addWriteFlags, number, path, positiveInteger,
} from './flags/common.js';
import {describeReceipt} from './output/receipt.js';
import {addSplitFlags} from './flags/parts.js';
import {runWriter} from './runners/write.js';

type Flags = SourceFlags & WriteFlags & {worldSize?: number; to?: 'sharded'; dropOptimizer?: boolean; replicas?: number};

export function define(command: Command): void {
	command
		.argument('<src>', 'a checkpoint', path)
		.argument('<dst>', 'the directory that the trainer will resume from', path)
		.option('--world-size <n>', 'the number of ranks; DeepSpeed needs none', number)
		.addOption(new Option('--to <format>', 'convert from any format that has weights').choices(['sharded']))
		.option('--drop-optimizer', 'leave the optimizer out, so that its moments start fresh')
		.option('--replicas <n>', 'the replicas of a replicate × shard mesh (default: as many as before)', positiveInteger);
	addSplitFlags(addWriteFlags(addSourceFlags(command))).action(async (source: string, destination: string, flags: Flags) => runWriter({
		phase: 'reshard',
		sources: [source],
		destination,
		isJsonInPipe: true,
		prepare: () => prepareReshard(source, {
			...flags, worldSize: flags.worldSize, dropOptimizer: flags.dropOptimizer ?? false, toSharded: flags.to === 'sharded',
		}),
		describe: describeReceipt,
	}, flags));
}
