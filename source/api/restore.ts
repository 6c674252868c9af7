import type {Restored} from '../runs/retention/pin/restore.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {guardOptions, readOptions} from './shared/options.js';

export const restoreCommand = defineCommand({
	name: 'restore',
	summary: 'Copy a pin back into a run, checking every byte',
	arguments: ['pin', 'dst'],
	options: {
		pin: {type: types.path, isRequired: true, help: 'a pin, on a disk or in a bucket'},
		dst: {type: types.path, isRequired: true, help: 'the run\'s directory, in which the save gets its old name'},
		fromRun: {type: types.path, help: 'the run whose pin is meant, where several runs have pinned that name'},
		...readOptions,
		memoryFloor: guardOptions.memoryFloor,
		allowLarge: guardOptions.allowLarge,
	},
	examples: [
		'ckptop restore run-kept/checkpoint-2000 run',
		'ckptop restore s3://archive/kept/iter_0050000 /scratch/run-again --from-run /scratch/run',
	],
	async run({pin, dst, ...options}, context): Promise<Restored> {
		const {restoreFromPin} = await import('../runs/retention/pin/restore.js');
		const restored = await restoreFromPin(pin, dst, context.control(), options);
		context.warn(...restored.warnings);
		return restored;
	},
});
