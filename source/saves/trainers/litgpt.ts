import {basename, join} from '../../storage/location.js';
import {hyperparametersIn, readYaml} from '../records.js';
import {unlessDamaged} from '../../core/errors.js';
import type {Trainer} from '../trainer.js';

// Fine-tuning with LoRA or an adapter saves only what it trains, and no optimizer.
const weightsFile = /^lit_model\.pth(?:\.(?:lora|adapter|adapter_v2))?$/;

export const litgpt: Trainer = {
	name: 'litgpt',
	label: 'litgpt',
	saveName: /^step-(?<step>\d{6,})$/,
	sharesNames: true,
	signature: weightsFile,
	weightsFile,
	hasOwnNames: () => true,
	files: [
		[weightsFile, 'weights'],
		[/^(?:model_config|prompt_style|hyperparameters)\.yaml$/, 'config'],
		[/^meta\.pt$/, 'trainer-state'],
	],
	// Fabric makes a directory of that name when it saves with DCP.
	folders: [[/^lit_model\.pth$/, 'weights']],
	weightsFolders: ['lit_model.pth'],
	nestings: [/\/lit_model\.pth(?:\.\w+)?$/],
	readRecord: save => ({
		metrics: {},
		keeps: [],
		isFinished: basename(save) === 'final',
		hyperparameters: hyperparametersIn(unlessDamaged(() => readYaml(join(save, 'hyperparameters.yaml')))),
	}),
	resume: ({path}) => ({flags: ['--resume', join(path, 'lit_model.pth')]}),
};
