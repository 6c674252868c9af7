import type {Command} from 'commander';
import {openCheckpoint} from '../saves/open.js';
import {prepareConsolidation} from '../models/conversions/consolidate.js';
import {type WriteFlags, addWriteFlags, path} from './flags/common.js';
import {runWriter} from './runners/write.js';

export const examples = [
	'ckptop consolidate checkpoints/step_1000 consolidated',
	'ckptop consolidate checkpoints/step_1000 consolidated --overwrite',
];

export function define(command: Command): void {
	command
		.argument('<src>', 'a directory with sharding_meta.json', path)
		.argument('<dst>', 'the directory for model.safetensors, optimizer.safetensors and training_state.json', path);
	addWriteFlags(command).action(async (source: string, destination: string, flags: WriteFlags) => runWriter({
		phase: 'consolidate',
		sources: [source],
		destination,
		prepare: () => prepareConsolidation(openCheckpoint(source, {optimizer: true}), flags),
	}, flags));
}
