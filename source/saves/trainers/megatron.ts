import {dirname} from '../../storage/location.js';
import type {TrackerRule, Trainer} from '../trainer.js';
import {digitsOf} from '../records.js';

export const iterationTracker: TrackerRule = {
	file: 'latest_checkpointed_iteration.txt',
	saveNames: text => [`global_step_${text}`, `iter_${text.padStart(7, '0')}`, text],
};

export const megatron: Trainer = {
	name: 'megatron',
	label: 'Megatron',
	saveName: /^iter_(?<step>\d{7,})$/,
	signature: /^(?:release\/|iter_\d+\/)?(?:common\.pt|run_config\.yaml)$/,
	files: [
		[/^(?:common\.pt|metadata\.json)$/, 'trainer-state'],
		[/^(?:(?:modelopt_)?run_config\.yaml|(?:latest_)?train_state\.pt)$/, 'trainer-state'],
	],
	opaqueFolders: [[/^tokenizer$/, 'tokenizer']],
	lastFile: {name: 'metadata.json', when: /\.distcp$/},
	trackers: [iterationTracker],
	resume: save => `Start Megatron with --load ${dirname(save)} --ckpt-step ${digitsOf(save)}.`,
};
