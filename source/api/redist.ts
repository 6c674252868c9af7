import {UsageError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {requireSound} from '../saves/open.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {writeOptions} from './shared/options.js';
import {write} from './shared/write.js';

/** The fields of the error for a missing world size. */
export type WorldSizeChoice = {valid_world_sizes: number[]; world_size: number; workers_per_rank: number};

export const redistCommand = defineCommand({
	name: 'redist',
	summary: 'Redistribute Energon dataloader state for another world size',
	arguments: ['src', 'dst'],
	options: {
		src: {type: types.list(types.path, 'words'), isRequired: true, help: 'the state files, or their directory'},
		dst: {type: types.path, isRequired: true, help: 'the directory for the new files'},
		newWorldSize: {type: types.number, placeholder: 'n', help: 'the number of ranks; asked for on a terminal'},
		...writeOptions,
	},
	examples: [
		'ckptop redist state/train_dataloader_dprank*.pt new-checkpoint --new-world-size 8',
		'ckptop redist state new-checkpoint',
	],
	async run(options, context) {
		const {openEnergon} = await import('../formats/energon/read.js');
		const {prepareRedistribution} = await import('../models/conversions/reshard.js');
		const {src, dst, newWorldSize, verify} = options;
		const state = openEnergon(src);
		requireSound(state);
		const {valid_world_sizes, workers_per_rank} = state.details as WorldSizeChoice;
		// If no size can work, going on with any size brings up the reason.
		if (newWorldSize === undefined && valid_world_sizes.length > 0) {
			const advice = `with ${mention('newWorldSize')} N. It may be ${valid_world_sizes.join(', ')}.`;
			const choice = {valid_world_sizes, workers_per_rank, world_size: state.worldSize};
			throw new UsageError(`Say how many ranks the result is for, ${advice}`, choice);
		}

		const prepare = () => prepareRedistribution(state, {worldSize: newWorldSize ?? 1, verify});
		return write({phase: 'redist', sources: src, destination: dst, prepare}, options, context);
	},
});
