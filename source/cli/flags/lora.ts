import {type Command, InvalidArgumentError, Option} from 'commander';
import {UsageError} from '../../core/errors.js';
import {findInHubCache} from '../../models/hub-cache.js';
import type {LoraOptions} from '../../models/lora/options.js';
import {exists} from '../../storage/files.js';
import {isUrl} from '../../storage/location.js';
import {number, path} from './common.js';

export type LoraFlags = LoraOptions;

/** A path or, if nothing is there, the id of a model in the Hugging Face cache. */
export function modelLocation(text: string): string {
	const location = path(text);
	return isUrl(location) || exists(location) ? location : findInHubCache(text) ?? location;
}

function alpha(text: string): number {
	if (number(text) <= 0) {
		throw new InvalidArgumentError('It must be more than 0.');
	}

	return number(text);
}

export function addMergeFlags(command: Command): Command {
	return command
		.option('--merge-lora', 'merge the LoRA adapter into its base model')
		.option('--base <model>', 'the adapter\'s base: a directory, or an id in the Hugging Face cache', modelLocation)
		.option('--lora-alpha <number>', 'the adapter\'s lora_alpha, where the checkpoint does not record it', alpha)
		.option('--adapter <name>', 'which adapter to take, where a training state has several')
		.option('--adapter-config <file>', 'the adapter_config.json of a training state that has none', path)
		.hook('preAction', () => {
			requireAction(command);
		});
}

export function addLoraFlags(command: Command): Command {
	const adapterOnly = new Option('--adapter-only', 'write only the adapter, as a directory that peft loads')
		.conflicts(['mergeLora', 'to']);
	return addMergeFlags(command).addOption(adapterOnly);
}

// Without this, a forgotten --merge-lora would give an unmerged export and exit 0.
function requireAction(command: Command): void {
	const {mergeLora, adapterOnly, base, loraAlpha, adapter, adapterConfig} = command.opts<LoraFlags>();
	const given = {'--base': base, '--lora-alpha': loraAlpha, '--adapter': adapter, '--adapter-config': adapterConfig};
	const [flag] = Object.entries(given).find(([, value]) => value !== undefined) ?? [];
	if (flag !== undefined && !mergeLora && !adapterOnly) {
		throw new UsageError(`${flag} has no effect without --merge-lora.`);
	}
}
