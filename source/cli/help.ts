// The order of the help and of the reference: commands by task, and each command's common options first.
import {type OptionDefinition, generalGroup} from '../api/define/command.js';
import type {CliCommand} from './command.js';

export const commandGroups: Record<string, string[]> = {
	'Watch a run': ['watch', 'demo', 'list', 'status', 'history', 'runs'],
	'Verify and resume': ['verify', 'latest', 'resume', 'reshard', 'inspect', 'diff'],
	'Make a model': ['export', 'average', 'merge'],
	'Keep and delete': ['pin', 'restore', 'prune', 'metric'],
	'Formats of boostr, forge and Energon': ['consolidate', 'to-safetensors', 'redist'],
	'Schedulers and shells': ['run-part', 'finish', 'completion'],
};

export const exitStatuses = 'Exit status: 0 done; 1 refused, damaged or different; 2 usage.';

export const closingHelp = `
Examples:
  To look around, on a simulated sweep:
    ckptop demo
  A fine-tune with transformers' Trainer:
    ckptop output
    ckptop export output model --best
  A LoRA or QLoRA, for llama.cpp or Ollama:
    ckptop export output/checkpoint-500 chat.gguf --merge-lora --quantize q4_k_m
  Pretraining or RL with FSDP, DeepSpeed, Megatron, torchtitan or verl:
    ckptop resume run --world-size 48
  A run that nobody is watching:
    ckptop run --auto-export models --pin-every 5000 --prune --keep-last 2

"ckptop COMMAND --help" lists a command's options.
${exitStatuses}`;

/** These belong to a group, but are so often wanted that they are listed with the command's main options. */
const commonOptions: Record<string, string[]> = {
	export: ['best', 'latest', 'mergeLora', 'base', 'config', 'quantize', 'dryRun', 'overwrite'],
	average: ['quantize', 'dryRun', 'overwrite'],
	merge: ['dryRun', 'overwrite'],
	reshard: ['dryRun'],
};

/** Groups that few users need come after the others, in this order. */
const rareGroups = [/^Export, with/, /^Resources/, /^Slurm/, new RegExp(`^${generalGroup}`)];

/** The options that are not arguments, in the order of the help. The main ones have no group. */
export function flagsOf({name: command, options, arguments: positional}: CliCommand) {
	const rankOf = ({group}: OptionDefinition): number =>
		group === undefined ? -2 : rareGroups.findIndex(pattern => pattern.test(group));
	return Object.entries(options)
		.filter(([name]) => !positional.includes(name))
		.map(([name, option]): [string, OptionDefinition] =>
			[name, commonOptions[command]?.includes(name) ? {...option, group: undefined} : option])
		.toSorted(([, a], [, b]) => rankOf(a) - rankOf(b));
}
