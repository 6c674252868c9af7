// Runs of the transformers Trainer, and the means to read any run in this process.
import fs from 'node:fs';
import path from 'node:path';
import {f32, safetensors} from './safetensors.js';
import {backdate} from './saves.js';
import {stateHome} from './state.js';
import {writeTree} from './tree.js';
import {newestGood} from '#source/runs/choose.js';
import {openRun} from '#source/runs/read-run.js';
import {requireRoot} from '#source/runs/root.js';
import {saveResult} from '#source/api/list.js';
import {whyPassedOver} from '#source/runs/wording.js';

/** For a child that should share this process's state directory. */
export const sharedState = {env: {XDG_STATE_HOME: stateHome}};

export const control = {jobs: 1};

const trainerSave = path.join(import.meta.dirname, '../fixtures/hf-trainer/run/checkpoint-3');
const trainingFiles = ['optimizer.pt', 'scheduler.pt', 'rng_state.pth'];

/**
Writes `checkpoint-STEP`. `logged` is the log's row for this step, and `state` has more keys for trainer_state.json.
`age` is in seconds.
*/
export function writeTrainerSave(root, step, options = {}) {
	const {name = `checkpoint-${step}`, tensors, logged, state, isWeightsOnly, age = 3600} = options;
	const directory = path.join(root, name);
	writeTree(directory, {
		'model.safetensors': safetensors(tensors ?? {weight: f32([2], [1, 1 + (step / 1e5)])}),
		'trainer_state.json': JSON.stringify({global_step: step, log_history: [{step, ...logged}], ...state}),
	});
	for (const file of isWeightsOnly ? [] : trainingFiles) {
		fs.copyFileSync(path.join(trainerSave, file), path.join(directory, file));
	}

	return backdate(directory, age);
}

/** The rows that `ckptop list --json` prints. */
export async function listOf(directory, options) {
	const run = await openRun(await requireRoot(directory), options);
	return run.rows.map(row => saveResult(row));
}

/** The name that `ckptop latest` prints, the saves that it passes over with the reasons, and its note on the order. */
export async function latestOf(directory) {
	const run = await openRun(await requireRoot(directory), {scope: 'files'});
	const skipped = [];
	const row = await newestGood(run, control, {
		onSkip(other) {
			skipped.push(`${other.save.name}: ${whyPassedOver(other)}`);
		},
	});
	return {name: row?.save.name, skipped, note: run.orderNote};
}
