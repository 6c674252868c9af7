import {type Command, Option} from 'commander';
import {prepareReshard} from '../models/conversions/reshard.js';
import {
	type SourceFlags, type WriteFlags, addSourceFlags, addWriteFlags, number, path, positiveInteger,
} from './flags/common.js';
import {addSplitFlags} from './flags/parts.js';
import {describeReceipt} from './output/receipt.js';
import {runWriter} from './runners/write.js';

type Flags = SourceFlags & WriteFlags & {
	worldSize?: number;
	to?: 'sharded';
	dropOptimizer?: boolean;
	replicas?: number;
};

export const examples = [
	'ckptop reshard run/global_step_400 new-run/global_step_400 --world-size 16',
	'ckptop reshard deepspeed-run/global_step2000 universal',
	'ckptop reshard run/step_2000 sharded/step_2000 --to sharded --world-size 8',
];

export function define(command: Command): void {
	command
		.argument('<src>', 'a checkpoint', path)
		.argument('<dst>', 'the directory that the trainer will resume from', path)
		.option('--world-size <n>', 'the number of ranks; DeepSpeed needs none', number)
		.addOption(new Option('--to <format>', 'convert from any format that has weights').choices(['sharded']))
		.option('--drop-optimizer', 'leave the optimizer out, so that its moments start fresh')
		.option('--replicas <n>', 'the number of replicas in a replicate × shard mesh', positiveInteger);
	addSplitFlags(addWriteFlags(addSourceFlags(command))).action(reshard);
}

async function reshard(source: string, destination: string, flags: Flags): Promise<void> {
	const {worldSize, dropOptimizer = false, to} = flags;
	await runWriter({
		phase: 'reshard',
		sources: [source],
		destination,
		isJsonInPipe: true,
		prepare: () => prepareReshard(source, {...flags, worldSize, dropOptimizer, toSharded: to === 'sharded'}),
		describe: describeReceipt,
	}, flags);
}
