import {mention} from '../core/mentions.js';
import type {Pinned} from '../runs/retention/pin/pin.js';
import type {Unpinned} from '../runs/retention/pin/unpin.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {allowOption, guardOptions, readOptions, runOptions} from './shared/options.js';

export const pinCommand = defineCommand({
	name: 'pin',
	summary: 'Keep a checkpoint out of the trainer\'s rotation',
	arguments: ['src'],
	options: {
		src: {
			type: types.path,
			isRequired: true,
			help: `a checkpoint of a run; with ${mention('undo')}, also the pin itself`,
		},
		link: {
			type: types.switch,
			help: 'make hard links, which take no space but change if the trainer saves this step again',
		},
		allow: allowOption(['corrupt', 'non-finite'], 'pin a checkpoint although it is corrupt or non-finite'),
		bestBy: {
			type: types.text,
			placeholder: 'metric',
			help: 'mark it as pinned only for its rank by this metric, so that the watcher may release it once it is '
				+ `beaten; with ${mention('undo')}: release it only if it is so marked`,
		},
		undo: {type: types.switch, conflicts: ['link', 'allow'], help: 'delete the pin'},
		yes: {type: types.switch, help: `with ${mention('undo')}: delete it even if it is the only copy`},
		keptDir: runOptions.keptDir,
		logs: runOptions.logs,
		...readOptions,
		memoryFloor: guardOptions.memoryFloor,
		allowLarge: guardOptions.allowLarge,
	},
	examples: [
		'ckptop pin run/checkpoint-2000',
		'ckptop pin run/last.ckpt --kept-dir /archive/kept',
		'ckptop pin run/checkpoint-2000 --undo',
	],
	async run(options, context): Promise<Pinned | Unpinned> {
		if (options.undo) {
			const {unpin} = await import('../runs/retention/pin/unpin.js');
			return unpin(options.src, options, context.control());
		}

		const {pinSave} = await import('../runs/retention/pin/pin.js');
		const pinned = await pinSave(options.src, options, context.control());
		context.warn(...pinned.warnings);
		return pinned;
	},
});
