import {basename, dirname} from '../../storage/location.js';
import type {Trainer} from '../trainer.js';

export const deepspeed: Trainer = {
	name: 'deepspeed',
	label: 'DeepSpeed',
	saveName: /^global_step(?<step>\d+)$/,
	signature: /^(?:[^/]+\/)?[^/]*model_states\.pt$/,
	files: [[/^zero_to_fp32\.py$/, 'trainer-state']],
	opaqueFolders: [[/^offloaded_tensors$/, 'optimizer']],
	trackers: [{file: 'latest', saveNames: text => [text]}, {file: 'latest_universal', saveNames: text => [text]}],
	resume: save => `Call engine.load_checkpoint(${JSON.stringify(dirname(save))}, ${JSON.stringify(basename(save))}).`,
};
