import {dirname} from '../../storage/location.js';
import type {Trainer} from '../trainer.js';

export const nemoRl: Trainer = {
	name: 'nemo-rl',
	label: 'NeMo-RL',
	saveName: /^step_(?<step>\d+)$/,
	sharesNames: true,
	signature: /^policy\/weights(?:\/|$)/,
	files: [[/^(?:training_info\.json|config\.yaml)$/, 'trainer-state']],
	folders: [[/^(?:policy|weights|model)$/, 'weights'], [/^(?:optimizer|optim)$/, 'optimizer']],
	opaqueFolders: [[/^tokenizer$/, 'tokenizer']],
	modelFolders: ['policy', 'critic', 'ref'],
	weightsFolders: ['weights', 'model'],
	nestings: [/\/policy\/weights(?:\/model|\/iter_\d+)?$/, /(?<=\/step_\d+)\/policy$/],
	resume: save => `Move any later saves out of ${dirname(save)}, since NeMo-RL resumes from the highest step there.`,
};
