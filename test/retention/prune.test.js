import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {backdate} from '../helpers/saves.js';
import {fixture} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {addFile, addTrainerSave, copySave, namesIn, pin, prune, trainerRun, trainingState} from './scene.js';

test('renamed copies and folders with a step in their names are neither deleted nor counted', async t => {
	const root = trainerRun(t, 4, 8, 12);
	const others = ['best-checkpoint-4', 'checkpoint-12-hf', 'checkpoint-2.bak', 'ema_step_99'];
	for (const name of others) {
		addTrainerSave(root, Number(/\d+/.exec(name)[0]), {name});
	}

	const {reasons} = await prune(root, {keepLast: 2});
	t.deepEqual(namesIn(root), [...others, 'checkpoint-12', 'checkpoint-8'].toSorted());
	t.regex(reasons['checkpoint-12-hf'], /not named as the trainer names its saves \(checkpoint-#\)/);
	t.truthy(await prune(root, {only: ['checkpoint-2.bak']}).then(result => result.reasons['checkpoint-2.bak']));
});

test('a copy that was given the name of another step is kept', async t => {
	const root = trainerRun(t, 4, 8, 12);
	addTrainerSave(root, 4, {name: 'checkpoint-9999'});
	const {reasons} = await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-12', 'checkpoint-9999']);
	t.is(reasons['checkpoint-9999'], 'it holds step 4, so it is a renamed copy');
});

test('an export with the name of a save is neither deleted nor counted', async t => {
	const root = trainerRun(t, 4, 8);
	for (const step of [2, 20]) {
		addTrainerSave(root, step, {without: [...trainingState, 'training_args.bin']});
	}

	const {reasons} = await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-2', 'checkpoint-20', 'checkpoint-8']);
	t.regex(reasons['checkpoint-2'], /is an export/);
});

test('the files of one step go or stay together, and a second series stays', async t => {
	const root = trainerRun(t);
	for (const step of [4, 8]) {
		addFile(root, `model_step_${step}.safetensors`, 'model.safetensors', step);
		addFile(root, `opt_step_${step}.pt`, 'optimizer.pt', step);
		addFile(root, `teacher_step_${step}.safetensors`, 'model.safetensors', step);
	}

	await prune(root, {keepLast: 1});
	const teachers = ['teacher_step_4.safetensors', 'teacher_step_8.safetensors'];
	t.deepEqual(namesIn(root), ['model_step_8.safetensors', 'opt_step_8.pt', ...teachers]);
});

test('of two series that cannot be told apart, only the one that --series names is pruned', async t => {
	const root = trainerRun(t);
	const names = ['actor_step_4', 'actor_step_8', 'value_step_4', 'value_step_8'].map(name => `${name}.safetensors`);
	for (const name of names) {
		addFile(root, name, 'model.safetensors', Number(/\d+/.exec(name)[0]));
	}

	const {reasons} = await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), names);
	t.regex(reasons[names[0]], /several series .*series.* picks one/);

	await prune(root, {keepLast: 1, series: names[1]});
	t.deepEqual(namesIn(root), names.slice(1));
	await t.throwsAsync(prune(root, {keepLast: 1, series: 'other'}), {code: 'unknown-series'});
});

test('the newest save that resumes is spared behind newer ones of weights only, even by name', async t => {
	const root = trainerRun(t, 2, 4);
	addTrainerSave(root, 8, {without: trainingState});
	addTrainerSave(root, 12, {without: trainingState});
	await prune(root, {keepLast: 1});
	const {reasons} = await prune(root, {only: ['checkpoint-4']});
	t.deepEqual(namesIn(root), ['checkpoint-12', 'checkpoint-4']);
	t.regex(reasons['checkpoint-4'], /last good|can resume from/);
});

test('the Trainer\'s best model is spared, also after the run has been moved', async t => {
	const root = trainerRun(t, 4, 8);
	addTrainerSave(root, 12, {state: {best_model_checkpoint: '/elsewhere/output/checkpoint-4'}});
	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-12', 'checkpoint-4']);
});

test('--keep-best keeps the best by a metric', async t => {
	const root = trainerRun(t);
	for (const [step, loss] of [[1, 3], [2, 1], [3, 2], [4, 5], [5, 4]]) {
		addTrainerSave(root, step, {state: {log_history: [{step, eval_loss: loss}]}});
	}

	const {reasons} = await prune(root, {keepBest: 2, metric: 'eval_loss', mode: 'min'});
	t.deepEqual(namesIn(root), ['checkpoint-2', 'checkpoint-3', 'checkpoint-5']);
	t.is(reasons['checkpoint-2'], 'one of the best 2 by eval_loss');
});

test('what a link leads to is spared, from above checkpoints/, from any depth, and through other links', async t => {
	const root = trainerRun(t, 1, 2, 3, 4, 5, 6);
	const run = path.dirname(root);
	writeTree(run, {'eval/deep/er/': '', 'checkpoints/notes/': ''});
	fs.symlinkSync('checkpoints/checkpoint-1', path.join(run, 'best'));
	fs.symlinkSync(path.join(root, 'checkpoint-2/model.safetensors'), path.join(run, 'eval/deep/er/weights'));
	fs.symlinkSync('checkpoints', path.join(run, 'saves'));
	fs.symlinkSync('../../saves/checkpoint-3', path.join(root, 'notes/good'));
	fs.symlinkSync('nowhere', path.join(run, 'dangling'));
	fs.symlinkSync('loop', path.join(run, 'loop'));

	const {reasons} = await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-1', 'checkpoint-2', 'checkpoint-3', 'checkpoint-6', 'notes']);
	t.is(reasons['checkpoint-1'], '../best links to it');
});

test('after a restart from an earlier step, the live run\'s newest saves are spared, with a warning', async t => {
	const root = trainerRun(t, 1, 2, 3);
	for (const step of [100, 200]) {
		backdate(addTrainerSave(root, step), 30_000_000 - step);
	}

	const {warnings} = await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-200', 'checkpoint-3']);
	t.regex(warnings[0], /checkpoint-3/);
});

const halfCopies = {
	'a copier\'s temporary file'(save) {
		fs.renameSync(path.join(save, 'scheduler.pt'), path.join(save, '.scheduler.pt.Ab3xYz'));
	},
	'no optimizer, which its siblings have'(save) {
		fs.rmSync(path.join(save, 'optimizer.pt'));
	},
};

for (const [sign, spoil] of Object.entries(halfCopies)) {
	test(`a save with ${sign} is not the last good one`, async t => {
		const root = trainerRun(t, 4, 8, 12);
		spoil(path.join(root, 'checkpoint-12'));
		await prune(root, {keepLast: 1});
		t.deepEqual(namesIn(root), ['checkpoint-12', 'checkpoint-8']);
	});
}

test('a save that holds unknown files is kept, or with --leave-unknown loses only its own', async t => {
	const root = trainerRun(t, 4, 8);
	const save = path.join(root, 'checkpoint-4');
	writeTree(save, {'eval/results.json': '{}', 'tokenizer_notes.md': 'mine'});
	backdate(save, 4000);
	const {reasons} = await prune(root, {keepLast: 1});
	t.regex(reasons['checkpoint-4'], /holds eval\/results.json, tokenizer_notes.md, which ckptop does not know/);
	t.true(fs.existsSync(path.join(save, 'model.safetensors')));

	await prune(root, {keepLast: 1, leaveUnknown: true});
	const left = fs.readdirSync(save, {recursive: true}).toSorted();
	t.deepEqual(left, ['eval', 'eval/results.json', 'tokenizer_notes.md']);
});

test('a link among a save\'s own files is removed, and what it leads to stays', async t => {
	const root = trainerRun(t, 4, 8);
	const [weights, blob] = [path.join(root, 'checkpoint-4/model.safetensors'), path.join(root, '../../blob')];
	fs.renameSync(weights, blob);
	fs.symlinkSync(blob, weights);
	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-8']);
	t.true(fs.existsSync(blob));
});

test('a plain loop\'s file is deleted only if it verifies as a checkpoint', async t => {
	const root = trainerRun(t);
	for (const step of [1, 2, 3]) {
		addFile(root, `ckpt_${step}.safetensors`, 'model.safetensors', step);
	}

	fs.writeFileSync(path.join(root, 'ckpt_1.safetensors'), 'These are notes under a misleading name.');
	backdate(path.join(root, 'ckpt_1.safetensors'), 4000);
	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['ckpt_1.safetensors', 'ckpt_3.safetensors']);
});

const bareModel = [...trainingState, 'training_args.bin', 'trainer_state.json'];

for (const [series, without] of [['resumable saves', []], ['saves of weights only', trainingState]]) {
	test(`among ${series}, a model directory with a save's name is kept unless it was cut short`, async t => {
		const root = trainerRun(t);
		addTrainerSave(root, 4, {without});
		addTrainerSave(root, 8, {without});
		addTrainerSave(root, 2, {without: bareModel});
		const cut = addTrainerSave(root, 3, {without: bareModel});
		fs.truncateSync(path.join(cut, 'model.safetensors'), 999);
		backdate(cut, 4000);
		await prune(root, {keepLast: 1});
		t.deepEqual(namesIn(root), ['checkpoint-2', 'checkpoint-8']);
	});
}

test('copies with a temporary name or a padded number are kept, and an unfinished staging is not', async t => {
	const root = trainerRun(t, 4, 8, 12);
	const copies = ['checkpoint-004', 'checkpoint-4-tmp', 'tmp_checkpoint-4'];
	for (const name of copies) {
		addTrainerSave(root, 4, {name});
	}

	addTrainerSave(root, 6, {name: 'tmp-checkpoint-6', without: ['trainer_state.json']});
	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), [...copies, 'checkpoint-12'].toSorted());
});

test('a renamed copy is recognised beside a single save', async t => {
	const root = trainerRun(t, 12);
	addTrainerSave(root, 4, {name: 'checkpoint-9999'});
	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-12', 'checkpoint-9999']);
});

test('exports are kept where their names look more like a trainer\'s than those of the saves', async t => {
	const root = trainerRun(t);
	for (const step of [4, 8]) {
		addTrainerSave(root, step, {name: `gpt_step_${step}`});
		addFile(root, `model_step_${step}.safetensors`, 'model.safetensors', step);
	}

	const {reasons} = await prune(root, {keepLast: 1});
	t.is(namesIn(root).length, 4);
	t.regex(reasons['model_step_4.safetensors'], /is an export/);
});

test('folders of samples are no second series, and a step\'s training state goes with its weights', async t => {
	const root = trainerRun(t);
	for (const step of [4, 8]) {
		addFile(root, `model_${step}.safetensors`, 'model.safetensors', step);
		addFile(root, `training_state_${step}.pt`, 'scheduler.pt', step);
		writeTree(root, {[`step_${step}/sample.txt`]: 'Once upon a time'});
	}

	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['model_8.safetensors', 'step_4', 'step_8', 'training_state_8.pt']);
});

test('the best model that the resume point names is spared when the newest save is damaged', async t => {
	const root = trainerRun(t, 2, 4);
	addTrainerSave(root, 8, {state: {best_model_checkpoint: 'checkpoint-4'}});
	const newest = addTrainerSave(root, 12, {state: {best_model_checkpoint: 'checkpoint-12'}});
	fs.truncateSync(path.join(newest, 'optimizer.pt'), 999);
	backdate(newest, 3000);
	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-12', 'checkpoint-4', 'checkpoint-8']);
});

test('saves of an earlier attempt that lie between the live run\'s do not take their places', async t => {
	const root = trainerRun(t, 15, 30, 45);
	for (const step of [40, 100]) {
		backdate(addTrainerSave(root, step), 30_000_000 - step);
	}

	await prune(root, {keepLast: 2});
	t.deepEqual(namesIn(root), ['checkpoint-100', 'checkpoint-30', 'checkpoint-40', 'checkpoint-45']);
});

test('a link beside checkpoints/ protects a save that lies further down in it', async t => {
	const checkpoints = trainerRun(t);
	const root = path.join(checkpoints, 'project/experiment');
	for (const step of [4, 8, 12]) {
		addTrainerSave(root, step);
	}

	fs.symlinkSync(path.join(root, 'checkpoint-4'), path.join(checkpoints, '../best'));
	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-12', 'checkpoint-4']);
});

test('pins are not pruned, though their directory looks like a run', async t => {
	const root = trainerRun(t, 4, 8);
	await pin(path.join(root, 'checkpoint-4'));
	await pin(path.join(root, 'checkpoint-8'));
	const {reasons} = await prune(`${root}-kept`, {keepLast: 1});
	t.regex(reasons['checkpoint-4'], /is a pin/);
});

/** A directory as a hand-written loop saves it. */
function addLoopSave(root, name, step, {hasOptimizer = true} = {}) {
	addFile(root, `${name}/model.safetensors`, 'model.safetensors', step);
	if (hasOptimizer) {
		addFile(root, `${name}/optimizer.pt`, 'optimizer.pt', step);
	}

	backdate(path.join(root, name), 3600 - step);
}

test('directories with a model\'s name first are pruned if they resume, or if --series names them', async t => {
	const root = trainerRun(t);
	for (const step of [4, 8]) {
		addLoopSave(root, `gpt_step_${step}`, step);
		addLoopSave(root, `gpt_ema_step_${step}`, step);
		addLoopSave(root, `small_step_${step}`, step, {hasOptimizer: false});
	}

	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['gpt_ema_step_4', 'gpt_ema_step_8', 'gpt_step_8', 'small_step_4', 'small_step_8']);
	await prune(root, {keepLast: 1, series: 'small_step_8'});
	t.deepEqual(namesIn(root), ['gpt_ema_step_4', 'gpt_ema_step_8', 'gpt_step_8', 'small_step_8']);
});

test('a loop\'s checkpoint-N needs no trainer_state.json', async t => {
	const root = trainerRun(t);
	for (const step of [4, 8]) {
		const save = path.join(root, `checkpoint-${step}`);
		copySave(fixture('torch-cuda').source, path.join(save, 'model.pt'), step);
		addFile(save, 'optimizer.pt', 'optimizer.pt', step);
		backdate(save, 3600 - step);
	}

	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-8']);
});
