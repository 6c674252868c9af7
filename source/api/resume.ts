import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {readOptions, runOptions} from './shared/options.js';
import type {Resuming} from './shared/resume-advice.js';

export type {Resuming} from './shared/resume-advice.js';

export const resumeCommand = defineCommand({
	name: 'resume',
	summary: 'Say how to resume training from a checkpoint, at any world size',
	arguments: ['src'],
	options: {
		src: {type: types.path, isRequired: true, help: 'a checkpoint, or a run for its newest good one'},
		worldSize: {type: types.count, placeholder: 'n', help: 'the number of ranks (default: as many as saved it)'},
		quick: {type: types.switch, help: 'of one checkpoint, read neither the tensors nor its run\'s log'},
		logs: runOptions.logs,
		keptDir: runOptions.keptDir,
		...readOptions,
	},
	examples: [
		'ckptop resume run',
		'ckptop resume run/global_step_400 --world-size 16',
		'ckptop resume run --world-size 16 --json | jq -r .quoted_flags',
	],
	async run(options, context): Promise<Resuming> {
		const {adviseResuming} = await import('./shared/resume-advice.js');
		return adviseResuming(options, context);
	},
});
