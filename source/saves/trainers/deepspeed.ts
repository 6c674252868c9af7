import {pythonString} from '../../core/text.js';
import {unlessDamaged} from '../../core/errors.js';
import {basename, dirname, join} from '../../storage/location.js';
import type {SaveToResume} from '../resume-facts.js';
import type {Trainer, TrainerRecord} from '../trainer.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import {lookUp} from '../../formats/codecs/pickle/values.js';
import {modelFile} from '../../formats/deepspeed/files.js';
import {hyperparametersIn, scalarMetrics} from '../records.js';
import {readSavedState} from '../saved-state.js';

export const deepspeedTrainer: Trainer = {
	name: 'deepspeed',
	label: 'DeepSpeed',
	saveName: /^global_step(?<step>\d+)$/,
	signature: /^(?:[^/]+\/)?[^/]*model_states\.pt$/,
	files: [[/^zero_to_(?:fp32|torch)\.py$/, 'trainer-state']],
	opaqueFolders: [[/^offloaded_tensors$/, 'optimizer']],
	trackers: [{file: 'latest', saveNames: text => [text]}, {file: 'latest_universal', saveNames: text => [text]}],
	readRecord: readDeepspeedRecord,
	holdsOwnState: ({format}) => format === 'deepspeed',
	resume: save => ({
		python: `engine.load_checkpoint(${pythonString(dirname(save.path))}, ${pythonString(basename(save.path))})`,
		notes: batchNotes(save),
	}),
};

/** DeepSpeed works out the global batch from the number of ranks, unless its config fixes that. */
function batchNotes({source, checkpoint: {step}, newSize}: SaveToResume): string[] {
	if (newSize === undefined) {
		return [];
	}

	const batch = (unlessDamaged(() => readDeepspeedRecord(source))?.samples ?? 0) / (step ?? 0);
	const size = Number.isSafeInteger(batch) && batch > 0 ? `to ${batch}` : 'as it was';
	return [`To keep the global batch, set train_batch_size ${size} in the DeepSpeed config, `
		+ 'and leave gradient_accumulation_steps out.'];
}

/** A script's `client_state` lies among DeepSpeed's own keys in each model file. */
function readDeepspeedRecord(save: string): TrainerRecord | undefined {
	const file = isDirectory(save) ? listDirectory(save).find(name => modelFile.test(name)) : undefined;
	const state = file === undefined ? undefined : readSavedState(join(save, file));
	return state && {
		metrics: scalarMetrics(state),
		keeps: [],
		samples: state.numberOf(lookUp(state.root, 'global_samples')),
		hyperparameters: hyperparametersIn(lookUp(state.root, 'ds_config')),
	};
}
