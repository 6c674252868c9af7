import {openCheckpoint} from '../saves/open.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {writeOptions} from './shared/options.js';
import {write} from './shared/write.js';

export const consolidateCommand = defineCommand({
	name: 'consolidate',
	summary: 'Join boostr\'s ranks into one set of files',
	arguments: ['src', 'dst'],
	options: {
		src: {type: types.path, isRequired: true, help: 'a directory with sharding_meta.json'},
		dst: {
			type: types.path,
			isRequired: true,
			help: 'the directory for model.safetensors, optimizer.safetensors and training_state.json',
		},
		...writeOptions,
	},
	examples: [
		'ckptop consolidate checkpoints/step_1000 consolidated',
		'ckptop consolidate checkpoints/step_1000 consolidated --overwrite',
	],
	async run(options, context) {
		const {prepareConsolidation} = await import('../models/conversions/consolidate.js');
		const {src, dst} = options;
		const prepare = () => prepareConsolidation(openCheckpoint(src, {optimizer: true}), options);
		return write({phase: 'consolidate', sources: [src], destination: dst, prepare}, options, context);
	},
});
