// Slime saves through Megatron, and keeps its place in the prompts beside the saves.
import {isFile} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import type {Trainer} from '../trainer.js';
import {digitsOf} from '../records.js';
import {megatron} from './megatron.js';

const rolloutStateOf = (save: string): string =>
	join(dirname(save), 'rollout', `global_dataset_state_dict_${digitsOf(save)}.pt`);
const rolloutState = /^global_dataset_state_dict_\d+\.pt$/;

export const slime: Trainer = {
	...megatron,
	name: 'slime',
	label: 'slime',
	sharesNames: true,
	signature: rolloutState,
	recognises: ({path}) => megatron.saveName.test(basename(path)) && isFile(rolloutStateOf(path)),
	// A copy of a save has the file inside it.
	files: [[rolloutState, 'dataloader']],
	sharedFile: {pathOf: rolloutStateOf, role: 'dataloader'},
	// Its batches are rollouts, so Megatron's settings for the batch do not apply.
	resume: save => megatron.resume({...save, megatronSettings: undefined}),
};
