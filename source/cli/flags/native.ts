// The flags for Megatron and torchtitan, and for the format of a result.
import {type Command, Option} from 'commander';
import {UsageError} from '../../core/errors.js';
import {type Target, targets, writers} from '../../models/writers/index.js';

export type NativeFlags = {deriveConfig?: boolean; dropExpertBias?: boolean; to?: Target};

/** For the commands that read a trainer's own checkpoint as a transformers model. */
export function addNativeFlags(command: Command): Command {
	const deriveConfig = new Option('--derive-config', 'make config.json from the settings that Megatron saved')
		.conflicts(['config', 'raw']);
	return command
		.addOption(deriveConfig)
		.option('--drop-expert-bias', 'leave out the router bias of torchtitan\'s qwen3, which changes the routing');
}

export function addTargetFlag(command: Command): Command {
	return command
		.addOption(new Option('--to <format>', 'what to write (default: hf, for transformers)').choices(targets))
		.hook('preAction', () => {
			requireCompatible(command.opts());
		});
}

function requireCompatible({to = 'hf', raw, deriveConfig}: NativeFlags & {raw?: boolean}): void {
	const names = to === 'hf' ? undefined : writers[to].names;
	if (raw && names === 'transformers') {
		throw new UsageError(`--raw keeps the weights' names, but --to ${to} changes them. --to dcp keeps them.`);
	}

	if (deriveConfig && names === 'source') {
		throw new UsageError(`--to ${to} keeps Megatron's names and settings, so it needs no --derive-config.`);
	}
}
