import type {Trainer} from '../trainer.js';
import {extendTrainer} from './transformers.js';

export const llamaFactory = extendTrainer({
	name: 'llama-factory',
	label: 'LLaMA-Factory',
	argumentsClass: String.raw`llamafactory\.`,
	signature: /^value_head\.(?:safetensors|bin)$/,
	files: [[/^value_head\.(?:safetensors|bin)$/, 'module']],
	wordsFor: (setting, value) => [`${setting}=${value}`],
});

const marker = 'CHECKPOINT_COMPLETE';

/** Its version 1 has a training loop of its own. */
export const llamaFactoryV1: Trainer = {
	name: 'llama-factory-v1',
	label: 'LLaMA-Factory',
	saveName: /^checkpoint-(?<step>\d+)$/,
	sharesNames: true,
	signature: /^(?:CHECKPOINT_COMPLETE|rng_state\/rank_\d+\.pt)$/,
	files: [
		[/^(?:CHECKPOINT_COMPLETE|metadata\.json)$/, 'trainer-state'],
		[/^state_dict\.pt$/, 'optimizer'],
		[/^rank_\d+\.pt$/, 'dataloader'],
	],
	folders: [[/^model$/, 'weights']],
	opaqueFolders: [[/^rng_state$/, 'rng']],
	markers: [marker],
	lastFile: {name: marker},
	missingForResume: has => [marker, 'metadata.json'].filter(name => !has(new RegExp(`^${name}$`))),
	resume: ({path}) => ({flags: [`resume_from_checkpoint=${path}`]}),
};
