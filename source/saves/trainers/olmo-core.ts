import type {Trainer} from '../trainer.js';

export const olmoCore: Trainer = {
	name: 'olmo-core',
	label: 'OLMo-core',
	saveName: /^step(?<step>\d+)$/,
	sharesNames: true,
	signature: /^model_and_optim\//,
	files: [[/^(?:\.metadata\.json|data_paths\.txt)$/, 'trainer-state']],
	folders: [[/^model_and_optim$/, 'weights']],
	opaqueFolders: [[/^train$/, 'trainer-state']],
	weightsFolders: ['model_and_optim'],
	nestings: [/\/model_and_optim$/],
	lastFile: {name: '.metadata.json'},
	// Its scheduler follows from the step, and its dataloader counts tokens, so neither depends on the ranks.
	resume: ({path, newSize}) => ({
		flags: [`--trainer.load_path=${path}`],
		components: {scheduler: 'exact', rng: newSize === undefined ? 'exact' : 'reset', dataloader: 'exact'},
		notes: ['A checkpoint in the job\'s save_folder is loaded instead, so give it a folder with no later one.'],
	}),
};
