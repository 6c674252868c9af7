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
	resume: save => `Start OLMo-core with --trainer.load_path=${save}.`,
};
