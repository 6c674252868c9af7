import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {writeTrainerSave} from '../helpers/runs.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {backdate, readFloats} from '../helpers/saves.js';
import {makeTree} from '../helpers/tree.js';

/** A run that saved steps 10 and 20 two hours and one hour ago, and whose final model is `age` seconds old. */
function runWithFinalModel(t, age) {
	const home = makeTree(t);
	const run = path.join(home, 'run');
	writeTrainerSave(run, 10, {age: 7200});
	writeTrainerSave(run, 20, {age: 3600});
	fs.writeFileSync(path.join(run, 'model.safetensors'), safetensors({weight: f32([2], [5, 6])}));
	backdate(path.join(run, 'model.safetensors'), age);
	return [run, path.join(home, 'out')];
}

test('a run that was continued after its final model does not stand for that model', async t => {
	const [run, out] = runWithFinalModel(t, 7000);
	const refusal = {code: 'outdated-model', newer: path.join(run, 'checkpoint-20')};
	t.like(await ckptopJson(['export', run, out], {code: 1}), refusal);
	const other = path.join(run, 'checkpoint-10');
	t.like(await ckptopJson(['average', run, other, '--output', out], {code: 1}), refusal);
	t.false(fs.existsSync(out));

	const {warnings} = await ckptopJson(['export', run, out, '--allow', 'outdated-model']);
	t.regex(warnings[0], /older than checkpoint-20/);
	t.deepEqual(readFloats(path.join(out, 'model.safetensors')).weight, [5, 6]);
});

for (const [title, age] of [['written last', 60], ['copied just before the last save', 3605]]) {
	test(`a run stands for a final model that was ${title}`, async t => {
		const [run, out] = runWithFinalModel(t, age);
		await ckptopJson(['export', run, out]);
		t.deepEqual(readFloats(path.join(out, 'model.safetensors')).weight, [5, 6]);
	});
}

/** Gives the last save a sparse optimizer of 300 GB, and dates its files. Ages are in seconds. */
function enlargeLastSave(run, {smallFilesAge, optimizerAge}) {
	const save = path.join(run, 'checkpoint-20');
	fs.truncateSync(path.join(save, 'optimizer.pt'), 300e9);
	backdate(save, smallFilesAge);
	backdate(path.join(save, 'optimizer.pt'), optimizerAge);
}

test('a pause shows that the run went on, however long its large save would take to copy', async t => {
	const [run, out] = runWithFinalModel(t, 7000);
	enlargeLastSave(run, {smallFilesAge: 3600, optimizerAge: 3500});
	t.like(await ckptopJson(['export', run, out], {code: 1}), {code: 'outdated-model'});
});

test('a run stands for a final model that was copied before a large save', async t => {
	const [run, out] = runWithFinalModel(t, 7000);
	enlargeLastSave(run, {smallFilesAge: 3600, optimizerAge: 3601});
	await ckptopJson(['export', run, out]);
	t.deepEqual(readFloats(path.join(out, 'model.safetensors')).weight, [5, 6]);
});

/** A copy of a run whose last save is of epoch 2, with the Trainer's state of `epoch` beside its final model. */
function copiedRunWithState(t, epoch) {
	const [run, out] = runWithFinalModel(t, 0);
	writeTrainerSave(run, 20, {state: {epoch: 2}});
	const state = {global_step: epoch * 10, epoch, log_history: []};
	fs.writeFileSync(path.join(run, 'trainer_state.json'), JSON.stringify(state));
	return [backdate(run), out];
}

test('the Trainer\'s state shows that a run went on, where a copy has lost the times', async t => {
	t.like(await ckptopJson(['export', ...copiedRunWithState(t, 1)], {code: 1}), {code: 'outdated-model'});
	t.like(await ckptopJson(['export', ...copiedRunWithState(t, 2)]), {tensors: 1});
});

test('a state that is older than the final model says nothing of it', async t => {
	const [run, out] = copiedRunWithState(t, 1);
	backdate(path.join(run, 'model.safetensors'), 60);
	t.like(await ckptopJson(['export', run, out]), {tensors: 1});
});

test('a final model that has the last save\'s weights is current, whatever the state beside it says', async t => {
	const [run, out] = copiedRunWithState(t, 1);
	fs.copyFileSync(path.join(run, 'checkpoint-20/model.safetensors'), path.join(run, 'model.safetensors'));
	t.like(await ckptopJson(['export', backdate(run), out]), {tensors: 1});
});
