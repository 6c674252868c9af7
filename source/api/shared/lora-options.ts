// The options that say what to do with a LoRA adapter.
import {optionGroup} from '../define/command.js';
import {types} from '../define/types.js';
import {modelLocation} from './model-location.js';

// Without this, a forgotten mergeLora would give an unmerged export and no error.
const needs = ['mergeLora', 'adapterOnly'];

export const mergeOptions = optionGroup('LoRA', {
	mergeLora: {type: types.switch, label: 'Merge LoRA', help: 'merge the LoRA adapter into its base model'},
	base: {type: modelLocation, needs, help: 'the adapter\'s base: a directory, or an id in the Hugging Face cache'},
	loraAlpha: {
		type: types.positiveNumber,
		needs,
		label: 'LoRA alpha',
		help: 'the adapter\'s lora_alpha, where the checkpoint does not record it',
	},
	loraScale: {
		type: types.number,
		needs: ['mergeLora'],
		label: 'LoRA scale',
		help: 'multiply the adapter\'s update by this (default: 1)',
	},
	adapter: {type: types.text, needs, help: 'which adapter to take, where a training state has several'},
	adapterConfig: {
		type: types.path, placeholder: 'file', needs, help: 'the adapter_config.json of a training state that has none',
	},
});

export const loraOptions = {
	...mergeOptions,
	...optionGroup('LoRA', {
		adapterOnly: {
			type: types.switch,
			conflicts: ['mergeLora', 'to'],
			help: 'write only the adapter, as a directory that peft loads',
		},
	}),
};
