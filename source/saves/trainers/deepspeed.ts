import {basename, dirname, join} from '../../storage/location.js';
import type {Trainer, TrainerRecord} from '../trainer.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import {lookUp} from '../../formats/codecs/pickle/values.js';
import {modelFile} from '../../formats/deepspeed/files.js';
import {hyperparametersIn, scalarMetrics} from '../records.js';
import {readSavedState} from '../saved-state.js';

export const deepspeed: Trainer = {
	name: 'deepspeed',
	label: 'DeepSpeed',
	saveName: /^global_step(?<step>\d+)$/,
	signature: /^(?:[^/]+\/)?[^/]*model_states\.pt$/,
	files: [[/^zero_to_fp32\.py$/, 'trainer-state']],
	opaqueFolders: [[/^offloaded_tensors$/, 'optimizer']],
	trackers: [{file: 'latest', saveNames: text => [text]}, {file: 'latest_universal', saveNames: text => [text]}],
	readRecord: readDeepspeedRecord,
	resume: save => `Call engine.load_checkpoint(${JSON.stringify(dirname(save))}, ${JSON.stringify(basename(save))}).`,
};

/** A script's `client_state` lies among DeepSpeed's own keys in each model file. */
export function readDeepspeedRecord(save: string): TrainerRecord | undefined {
	const file = isDirectory(save) ? listDirectory(save).find(name => modelFile.test(name)) : undefined;
	const state = file === undefined ? undefined : readSavedState(join(save, file));
	return state && {
		metrics: scalarMetrics(state),
		keeps: [],
		samples: state.numberOf(lookUp(state.root, 'global_samples')),
		hyperparameters: hyperparametersIn(lookUp(state.root, 'ds_config')),
	};
}
