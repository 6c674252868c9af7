import {extendTrainer} from './transformers.js';

/** With PEFT, its reference model is a second adapter in `ref/`, which the Trainer's rules know. */
export const trl = extendTrainer({
	name: 'trl',
	label: 'TRL',
	argumentsClass: String.raw`trl\.`,
	signature: /^(?:(?:entropy_ctrl|rollout)_state\.json|ref\/adapter_config\.json)$/,
	files: [[/^(?:entropy_ctrl|rollout)_state\.json$/, 'trainer-state']],
});
