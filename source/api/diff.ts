import type {Difference} from '../models/examine/diff.js';
import {openCheckpoint} from '../saves/open.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {withInputs} from './shared/inputs.js';
import {modelLocation} from './shared/model-location.js';
import {mappingOptions} from './shared/model-options.js';
import {readOptions, sourceOptions} from './shared/options.js';

export const diffCommand = defineCommand({
	name: 'diff',
	summary: 'Compare two checkpoints, tensor by tensor',
	arguments: ['a', 'b'],
	options: {
		a: {type: modelLocation, isRequired: true, help: 'a checkpoint in any format, which changes are relative to'},
		b: {type: modelLocation, isRequired: true, help: 'another'},
		optimizer: {type: types.switch, help: 'compare the optimizer\'s tensors too'},
		...mappingOptions,
		...sourceOptions,
		...readOptions,
	},
	examples: [
		'ckptop diff run/step_1000 run/step_2000',
		'ckptop diff run/step_2000 model --config base',
		'ckptop diff run/step_2000 resharded --optimizer',
	],
	async run(options, context): Promise<Difference> {
		const {diffCheckpoints} = await import('../models/examine/diff.js');
		const {a, b, key, manifest, optimizer} = options;
		const first = openCheckpoint(a, {key, manifest, optimizer});
		const second = openCheckpoint(b, {key, manifest, optimizer});
		const control = context.control();
		const difference = await withInputs([a, b], async () => diffCheckpoints([first, second], options, control));
		context.warn(...difference.warnings);
		return difference;
	},
});
