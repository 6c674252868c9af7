// The options of the commands that read a checkpoint as a model, or write one.
import {UsageError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {writerNames, writers} from '../../models/writers/index.js';
import {type Resolved, optionGroup} from '../define/command.js';
import {types} from '../define/types.js';
import {loraOptions} from './lora-options.js';
import {modelLocation} from './model-location.js';

/** For the commands that map each input to the names of transformers. */
export const mappingOptions = optionGroup('Names and config', {
	config: {
		type: modelLocation,
		help: 'take the base\'s names from here, and any config or tokenizer that is lacking',
	},
	raw: {type: types.switch, help: 'keep every weight under its own name: nothing is renamed, split or dropped'},
	stripPrefix: {
		type: types.text,
		placeholder: 'text',
		help: 'take only the weights under this prefix, such as model., and remove it',
	},
	deriveConfig: {
		type: types.switch,
		conflicts: ['config', 'raw'],
		help: 'make config.json from the settings that Megatron saved, even if the save has one',
	},
	dropExpertBias: {
		type: types.switch, help: 'leave out the router bias of torchtitan\'s qwen3, which changes the routing',
	},
});

export const modelDestination = {
	type: types.path,
	isRequired: true,
	placeholder: 'dst',
	label: 'Destination',
	help: 'a directory, or one file that ends in .safetensors',
} as const;

/** For the commands whose result is a model. */
export const modelOptions = {
	to: {
		type: types.choice(writerNames),
		placeholder: 'format',
		label: 'Format',
		help: 'what to write (default: hf, for transformers)',
	},
	maxShardSize: {
		type: types.positiveSize,
		help: 'split the weights into files of at most this size (default: 50GB; in parts, 5GB or less)',
	},
	...mappingOptions,
	...loraOptions,
};

export function assertNamesSuitFormat({to = 'hf', raw, deriveConfig}: Resolved<typeof modelOptions>): void {
	const {names} = writers[to];
	const format = mention('to', to);
	if (raw && names === 'transformers') {
		const advice = `${mention('to', 'dcp')} keeps them.`;
		throw new UsageError(`${mention('raw')} keeps the weights' names, but ${format} changes them. ${advice}`);
	}

	if (deriveConfig && names === 'source') {
		const option = mention('deriveConfig');
		throw new UsageError(`${format} keeps Megatron's names and settings, so it needs no ${option}.`);
	}
}
