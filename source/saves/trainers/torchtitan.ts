import {digitsOf} from '../records.js';
import type {Trainer} from '../trainer.js';

export const torchtitan: Trainer = {
	name: 'torchtitan',
	label: 'torchtitan',
	saveName: /^step-(?<step>\d+)$/,
	runFolders: ['checkpoint'],
	signature: /^metadata\.pkl$/,
	missingForResume: has => has(/^metadata\.pkl$/)
		? ['train_state', 'lr_scheduler'].filter(item => !has(new RegExp(String.raw`^${item}_\d`)))
			.map(item => `${item}_*.pt`)
		: [],
	resume: save => `Start torchtitan with --resume-step ${digitsOf(save)} (before 0.4, --checkpoint.load_step).`,
};
