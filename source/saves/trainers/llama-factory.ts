import type {ResumeFacts, SaveToResume} from '../resume-facts.js';
import type {Trainer} from '../trainer.js';
import {extendTrainer} from './transformers.js';

const valueHead = /^value_head\.(?:safetensors|bin)$/;

/** OmegaConf parses the value as YAML, in which ` #` and `: ` have a meaning unless they are quoted. */
const override = (setting: string, value: string): string =>
	`${setting}=${/^[\w/.+@-]+$/.test(value) ? value : JSON.stringify(value)}`;

const overrideNote = 'The flags go after the YAML file. A job that is started without one takes them as --name value.';

const extended = extendTrainer({
	name: 'llama-factory',
	label: 'LLaMA-Factory',
	argumentsClass: String.raw`llamafactory\.`,
	signature: valueHead,
	files: [[valueHead, 'module']],
	wordsFor: (setting, value) => [override(setting, value)],
});

export const llamaFactory: Trainer = {...extended, resume};

/** Only the stages rm and ppo save a value head. */
function resume(save: SaveToResume): ResumeFacts {
	const {flags = [], notes = [], components} = extended.resume(save);
	if (!save.names.some(name => valueHead.test(name))) {
		return {flags, components, notes: [overrideNote, ...notes]};
	}

	if (!save.names.includes('adapter_config.json')) {
		const reason = 'Without LoRA, the stages rm and ppo ignore resume_from_checkpoint, and train from the start. '
			+ 'A new run can take this save as its model_name_or_path.';
		return {first: [reason], components: {optimizer: 'reset', scheduler: 'reset', rng: 'reset'}};
	}

	return {
		flags: [...flags, override('adapter_name_or_path', save.path)],
		components,
		notes: [overrideNote, 'If the job lists adapters already, add the save to that list.', ...notes],
	};
}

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
	resume: ({path}) => ({flags: [override('resume_from_checkpoint', path)], notes: [overrideNote]}),
};
