import {openCheckpoint} from '../saves/open.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {assertNamesSuitFormat, modelDestination, modelOptions} from './shared/model-options.js';
import {sourceOptions, writeOptions} from './shared/options.js';
import {isSplit, splitOptions} from './shared/split-options.js';
import {writeOrSplit} from './shared/write-or-split.js';

export const exportCommand = defineCommand({
	name: 'export',
	summary: 'Write the weights as Hugging Face safetensors',
	arguments: ['src', 'dst'],
	options: {
		src: {type: types.path, isRequired: true, help: 'a checkpoint in any format'},
		dst: modelDestination,
		dtype: {type: types.dtype(), help: 'cast floating tensors to this dtype'},
		...modelOptions,
		...sourceOptions,
		...writeOptions,
		...splitOptions,
	},
	examples: [
		'ckptop export run/step_2000 model',
		'ckptop export run/step_2000 model --config base --dtype bfloat16',
		'ckptop export run/step_2000 weights.safetensors --raw',
	],
	async run(options, context) {
		assertNamesSuitFormat(options);
		const {prepareExport} = await import('../models/conversions/export.js');
		const {src, dst: destination, key, manifest} = options;
		const request = {...options, destination, inParts: isSplit(options)};
		return writeOrSplit({
			phase: 'export',
			sources: [src],
			destination,
			prepare: async control => prepareExport(openCheckpoint(src, {key, manifest}), request, control),
		}, options, context);
	},
});
