// The options of the commands that read a checkpoint as a model, or write one.
import {UsageError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {quantisationsOf, writerNames, writers} from '../../models/writers/index.js';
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
	help: 'a directory, or one file that ends in .safetensors or .gguf',
} as const;

/** For the commands whose result is a model. */
export const modelOptions = {
	to: {
		type: types.choice(writerNames),
		placeholder: 'format',
		label: 'Format',
		help: 'what to write (default: hf, for transformers; gguf if the destination ends in .gguf)',
	},
	quantize: {
		type: types.choice(writerNames.flatMap(name => quantisationsOf(name))),
		placeholder: 'scheme',
		conflicts: ['raw', 'adapterOnly'],
		help: 'quantise the linear layers. A quantised input is decoded first',
	},
	dequantize: {
		type: types.switch,
		conflicts: ['adapterOnly'],
		help: 'decode FP8, compressed-tensors, MXFP4 or bitsandbytes weights to plain floats',
	},
	maxShardSize: {
		type: types.positiveSize,
		help: 'split the weights into files of at most this size (default: 50GB; in parts, 5GB or less)',
	},
	...mappingOptions,
	...loraOptions,
};

type ModelOptions = Resolved<typeof modelOptions> & {dtype?: string};

/** Refuses options that do not suit the output's format. A destination that ends in .gguf stands for that format. */
export function withFormatSettled<Options extends ModelOptions>(given: Options, destination: string): Options {
	const isGguf = given.to === undefined && writers.gguf.filePattern.test(destination);
	const options = isGguf ? {...given, to: 'gguf'} : given;
	assertOptionsSuitFormat(options);
	return options;
}

function assertOptionsSuitFormat({to = 'hf', raw, deriveConfig, quantize, dtype}: ModelOptions): void {
	const {names} = writers[to];
	const format = mention('to', to);
	if (quantize !== undefined && !quantisationsOf(to).includes(quantize)) {
		const owner = mention('to', writerNames.find(name => quantisationsOf(name).includes(quantize)));
		throw new UsageError(`${mention('quantize', quantize)} belongs to ${owner}, and not to ${format}.`);
	}

	if (to === 'gguf' && dtype !== undefined && (quantize !== undefined || dtype === 'F64')) {
		const choices = `float32, bfloat16 or float16 for ${mention('dtype')}, or else ${mention('quantize')}`;
		throw new UsageError(`${format} takes ${choices}.`);
	}

	if (raw && names === 'transformers') {
		const advice = `${mention('to', 'dcp')} keeps them.`;
		throw new UsageError(`${mention('raw')} keeps the weights' names, but ${format} changes them. ${advice}`);
	}

	if (deriveConfig && names === 'source') {
		const option = mention('deriveConfig');
		throw new UsageError(`${format} keeps Megatron's names and settings, so it needs no ${option}.`);
	}
}
