import type {Command} from 'commander';
import {openCheckpoint} from '../saves/open.js';
import {prepareSingleFile} from '../models/conversions/export.js';
import {type WriteFlags, addWriteFlags, path} from './flags/common.js';
import {runWriter} from './runners/write.js';

type Flags = WriteFlags & {manifest?: string};

export const examples = [
	'ckptop to-safetensors repo model.safetensors',
	'ckptop to-safetensors repo step-500.safetensors --manifest manifest-000500.json',
];

export function define(command: Command): void {
	command
		.argument('<repo>', 'a forge repository, or one of its manifests', path)
		.argument('<file>', 'the safetensors file to write', path)
		.option('--manifest <name>', 'which version to take (default: the latest)');
	addWriteFlags(command).action(convert);
}

async function convert(source: string, destination: string, flags: Flags): Promise<void> {
	const {manifest, verify} = flags;
	await runWriter({
		phase: 'convert',
		sources: [source],
		destination,
		prepare: () => prepareSingleFile(openCheckpoint(source, {manifest}), {destination, verify}),
	}, flags);
}
