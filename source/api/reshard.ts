import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {modelLocation} from './shared/model-location.js';
import {sourceOptions, writeOptions} from './shared/options.js';
import {redistInto} from './shared/resuming.js';
import {splitOptions} from './shared/split-options.js';
import {writeOrSplit} from './shared/write-or-split.js';

export const reshardCommand = defineCommand({
	name: 'reshard',
	summary: 'Re-cut a checkpoint for another world size',
	arguments: ['src', 'dst'],
	options: {
		src: {type: modelLocation, isRequired: true, help: 'a checkpoint'},
		dst: {
			type: types.path,
			isRequired: true,
			label: 'Destination',
			help: 'the directory that the trainer will resume from',
		},
		worldSize: {type: types.number, placeholder: 'n', help: 'the number of ranks; optional for DeepSpeed'},
		asRun: {type: types.switch, help: 'make the destination a run, with the save inside it and a tracker file'},
		to: {
			type: types.choice(['sharded']),
			placeholder: 'format',
			label: 'Format',
			help: 'convert from any format that has weights',
		},
		dropOptimizer: {type: types.switch, help: 'leave the optimizer out, so that its moments start fresh'},
		replicas: {type: types.count, help: 'the number of replicas in a replicate × shard mesh'},
		...sourceOptions,
		...writeOptions,
		...splitOptions,
	},
	examples: [
		'ckptop reshard run/global_step_400 new-run --world-size 16 --as-run',
		'ckptop reshard deepspeed-run/global_step2000 universal',
		'ckptop reshard run/step_2000 sharded/step_2000 --to sharded --world-size 8',
	],
	async run(options, context) {
		const {prepareReshard} = await import('../models/resuming/reshard.js');
		const {src, dst, worldSize, dropOptimizer = false, to} = options;
		const request = {...options, destination: dst, worldSize, dropOptimizer, toSharded: to === 'sharded'};
		const prepare = async () => prepareReshard(src, {...request, redist: redistInto(`${dst}-dataloader`)});
		return writeOrSplit({phase: 'reshard', sources: [src], destination: dst, prepare}, options, context);
	},
});
