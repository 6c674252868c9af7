import type {Command} from 'commander';
import type {FloatDtype} from '../core/dtypes.js';
import {prepareExport} from '../models/conversions/export.js';
import {openCheckpoint} from '../saves/open.js';
import {type SourceFlags, type WriteFlags, addSourceFlags, addWriteFlags, path} from './flags/common.js';
import {type ModelFlags, addModelFlags, floatDtype} from './flags/model.js';
import {addSplitFlags} from './flags/parts.js';
import {runWriter} from './runners/write.js';

type Flags = SourceFlags & WriteFlags & ModelFlags & {dtype?: FloatDtype};

export const examples = [
	'ckptop export run/step_2000 model',
	'ckptop export run/step_2000 model --config base --dtype bfloat16',
	'ckptop export run/step_2000 weights.safetensors --raw',
];

export function define(command: Command): void {
	command
		.argument('<src>', 'a checkpoint in any format', path)
		.argument('<dst>', 'a directory, or one file that ends in .safetensors', path)
		.option('--dtype <name>', 'cast floating tensors to bfloat16, float16 or float32', floatDtype);
	addSplitFlags(addWriteFlags(addSourceFlags(addModelFlags(command)))).action(exportModel);
}

async function exportModel(source: string, destination: string, flags: Flags): Promise<void> {
	const {key, manifest} = flags;
	await runWriter({
		phase: 'export',
		sources: [source],
		destination,
		isJsonInPipe: true,
		async prepare(control) {
			return prepareExport(openCheckpoint(source, {key, manifest}), {...flags, destination}, control);
		},
	}, flags);
}
