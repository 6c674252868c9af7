import type {Trainer} from '../trainer.js';
import {iterationTracker} from './megatron.js';

export const verl: Trainer = {
	name: 'verl',
	label: 'verl',
	saveName: /^global_step_(?<step>\d+)$/,
	signature: /^(?:(?:actor|critic)\/)?(?:model_world_size_\d+_rank_\d+\.pt|ckpt_contents\.json)$/,
	files: [
		[/^data(?:_\d+)?\.pt$/, 'dataloader'],
		[/^(?:lora_train_meta|ckpt_contents|transformer_config)\.json$/, 'trainer-state'],
	],
	folders: [
		[/^(?:actor|critic|ref|model|huggingface|dist_ckpt|lora_adapter|adapter)$/, 'weights'],
		[/^optimizer$/, 'optimizer'],
		[/^extra$/, 'trainer-state'],
	],
	opaqueFolders: [[/^transfer_queue$/, 'dataloader']],
	modelFolders: ['actor', 'critic', 'ref'],
	weightsFolders: ['model', 'huggingface', 'dist_ckpt'],
	nestings: [
		/(?<=\/(?:global_step_|step[-_]?|checkpoint[-_])\d+)\/(?:actor|critic)$/,
		/(?<=\/(?:actor|critic|global_step_\d+))\/(?:model\/)?(?:huggingface|dist_ckpt)$/,
	],
	lastFile: {name: 'data.pt', when: /^actor\//},
	// It rotates the actor and the critic separately, and never removes the directory around them.
	leftovers: /^(?:data\.pt$|transfer_queue\/|critic\/)/,
	trackers: [iterationTracker],
	missingForResume(has) {
		const lacks = (role: string, kind: string): boolean => has(new RegExp(`^${role}model_world_size_`))
			&& !has(new RegExp(`^${role}${kind}_world_size_`));
		return ['', 'actor/', 'critic/'].flatMap(role =>
			['optim', 'extra_state'].filter(kind => lacks(role, kind)).map(kind => `${role}${kind}_world_size_*.pt`));
	},
	resume: save => `Start verl with trainer.resume_mode=resume_path trainer.resume_from_path=${save}.`,
};
