import type {Command} from 'commander';
import {openCheckpoint} from '../trainers/open.js';
import {prepareSingleFile} from '../operations/export.js';
import {type WriteFlags, addWriteFlags, path} from './flags/common.js';
import {runWriter} from './runners/write.js';

export function define(command: Command): void {
	command
		.argument('<repo>', 'a forge repository, or one of its manifests', path)
		.argument('<file>', 'the safetensors file to write', path)
		.option('--manifest <name>', 'which version to take (default: the latest)');
	addWriteFlags(command).action(async (source: string, destination: string, flags: WriteFlags & {manifest?: string}) => runWriter({
		phase: 'convert', sources: [source], destination, prepare: () => prepareSingleFile(openCheckpoint(source, {manifest: flags.manifest}), {destination, verify: flags.verify}),
	}, flags));
}
