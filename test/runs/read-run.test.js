import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {latestOf, listOf, writeTrainerSave} from '../helpers/runs.js';
import {backdate, copyFixture, makeRun, runWith, writeSave} from '../helpers/saves.js';
import {writeTree} from '../helpers/tree.js';

async function listed({root}) {
	const rows = await listOf(root);
	return rows.map(({name, step, format, status}) => [name, step, format, status]);
}

test('saves are ordered by step, not by name or time, and what is no checkpoint is left out', async t => {
	const run = runWith(t, 1000, 200, 30);
	writeTree(run.root, {'logs/train.log': '', 'notes.txt': '', '.DS_Store': '', '._micro_30': ''});
	t.deepEqual(await listed(run), [30, 200, 1000].map(step => [`micro_${step}`, step, 'sharded', 'unchecked']));
});

test('a checkpoints directory is found inside the one that is given', async t => {
	const run = makeRun(t);
	writeSave(path.join(run.root, 'checkpoints'), 5);
	t.deepEqual(await listed(run), [['micro_5', 5, 'sharded', 'unchecked']]);
});

test('an unfinished save is writing while it is new, and stalled once it is old', async t => {
	const run = runWith(t, [100, {fault: 'unfinished'}]);
	writeSave(run.root, 200, {fault: 'unfinished'});
	t.deepEqual(await listed(run), [
		['micro_100', 100, 'sharded', 'stalled'],
		['micro_200', 200, 'sharded', 'writing'],
	]);
});

test('an unfinished save stalls even if its mtimes lie in the future', async t => {
	const run = makeRun(t);
	backdate(writeSave(run.root, 100, {fault: 'unfinished'}), -10_000);
	t.like(await listOf(run.root, {stallAfter: 1e-9}), [{status: 'stalled'}]);
});

const layouts = {
	'transformers Trainer': ['hf-trainer/run/checkpoint-3', 'checkpoint-3', 3, 'hf'],
	verl: ['dtensor-verl/run/global_step_2', 'global_step_2', 2, 'dtensor'],
	DeepSpeed: ['deepspeed-zero2/run/global_step2', 'global_step2', 2, 'deepspeed'],
	torchtitan: ['dcp-flat/checkpoint', 'step-2', 2, 'dcp'],
	'Megatron-LM': ['dcp-flat/checkpoint', 'iter_0000002', 2, 'dcp'],
	'OLMo-core': ['dcp-flat/checkpoint', 'step2/model_and_optim', 2, 'dcp'],
	'NeMo-RL': ['dcp-flat/checkpoint', 'step_2/policy/weights', 2, 'dcp'],
};

for (const [trainer, [fixture, place, step, format]] of Object.entries(layouts)) {
	test(`a save of ${trainer} is one row, and latest verifies it`, async t => {
		const run = makeRun(t);
		const [name] = place.split('/');
		copyFixture(fixture, path.join(run.root, place));
		t.deepEqual(await listed(run), [[name, step, format, 'unchecked']]);
		t.like(await latestOf(run.root), {name});
		t.deepEqual(await listed(run), [[name, step, format, 'ok']]);
	});
}

test('the saves of accelerate are ordered by their count, which is not a step', async t => {
	const run = makeRun(t);
	for (const count of [10, 9]) {
		copyFixture('dcp-accelerate/checkpoints/checkpoint_0', path.join(run.root, `checkpoints/checkpoint_${count}`));
	}

	const rows = await listOf(run.root);
	t.deepEqual(rows.map(({name}) => name), ['checkpoint_9', 'checkpoint_10']);
	t.true(rows.every(({step}) => step !== 9 && step !== 10));
});

const torchFile = 'hf-bin/model/pytorch_model-00001-of-00003.bin';

test('Lightning files are rows, and a link to one comes before it', async t => {
	const run = makeRun(t);
	copyFixture(torchFile, path.join(run.root, 'epoch=1-step=4.ckpt'));
	fs.symlinkSync('epoch=1-step=4.ckpt', path.join(run.root, 'last.ckpt'));
	const rows = await listed(run);
	t.deepEqual(rows.map(([name]) => name), ['last.ckpt', 'epoch=1-step=4.ckpt']);
	t.deepEqual(rows[1], ['epoch=1-step=4.ckpt', 4, 'torch', 'unchecked']);
});

test('weights and optimizer in two files are one row, whose verdict lapses when either changes', async t => {
	const {root} = makeRun(t);
	copyFixture(torchFile, path.join(root, 'model_step_4.pt'));
	const optimizer = copyFixture('hf-trainer/run/checkpoint-3/optimizer.pt', path.join(root, 'opt_step_4.pt'));
	copyFixture(torchFile, path.join(root, 'latest_train_state.pt'));
	await latestOf(root);
	const rows = await listOf(root);
	t.is(rows.length, 1);
	t.like(rows, [{name: 'model_step_4.pt', companions: ['opt_step_4.pt'], status: 'ok', resumable: true}]);

	fs.truncateSync(optimizer, 100);
	t.like(await latestOf(root), {name: undefined});
});

test('a staging directory is never complete, and what verl leaves behind is a husk', async t => {
	const run = makeRun(t);
	writeTree(run.root, {'global_step_1/data.pt': 'x'});
	for (const [index, name] of ['tmp-checkpoint-2', 'step3-tmp', 'tmp_step_4'].entries()) {
		writeSave(run.root, index + 2, {name});
	}

	const rows = await listed(run);
	t.deepEqual(rows.map(row => row.at(-1)), ['husk', 'writing', 'writing', 'writing']);
	t.like(await latestOf(run.root), {name: undefined});
});

test('a Trainer save is writing until trainer_state.json is there, and then has its loss', async t => {
	const {root} = makeRun(t);
	const save = copyFixture('hf-trainer/run/checkpoint-3', path.join(root, 'checkpoint-3'));
	const state = fs.readFileSync(path.join(save, 'trainer_state.json'), 'utf8');
	fs.rmSync(path.join(save, 'trainer_state.json'));
	backdate(save, 0);
	t.like(await listOf(root), [{status: 'writing'}]);
	fs.writeFileSync(path.join(save, 'trainer_state.json'), state);
	t.like(await listOf(root), [{status: 'unchecked', loss: JSON.parse(state).log_history.at(-1).loss}]);
});

test('a verl save waits for data.pt, and is as bad as its critic', async t => {
	const {root} = makeRun(t);
	const save = copyFixture('dtensor-verl/run/global_step_2', path.join(root, 'global_step_2'));
	fs.rmSync(path.join(save, 'data.pt'));
	backdate(save, 0);
	t.like(await listOf(root), [{status: 'writing'}]);
	fs.rmSync(path.join(save, 'critic/model_world_size_2_rank_1.pt'));
	backdate(save);
	t.like(await listOf(root), [{status: 'stalled'}]);
});

test('a save in a format that is not read says so, and is not taken for a stalled one', async t => {
	const {root} = makeRun(t);
	writeTree(root, {'iter_0000100/mp_rank_00/model_optim_rng.pt': ''});
	backdate(root);
	const problem = 'It is in Megatron\'s legacy format, which ckptop does not read.';
	t.like(await listOf(root), [{status: 'unchecked', problem}]);
});

test('a save that has only some ranks names the others', async t => {
	const {root} = runWith(t, 100);
	fs.rmSync(path.join(root, 'micro_100/weights_rank1.safetensors'));
	const [{status, problem}] = await listOf(root);
	t.is(status, 'stalled');
	t.regex(problem, /rank ?1/i);
});

test('a long run is listed from what was read before, except for a save that has changed', async t => {
	const {root} = makeRun(t);
	const states = Array.from({length: 50}, (_, index) => {
		const save = writeTrainerSave(root, index + 1, {isWeightsOnly: true, logged: {loss: 1}});
		for (const name of fs.readdirSync(save)) {
			fs.utimesSync(path.join(save, name), 1000, 1000);
		}

		return path.join(save, 'trainer_state.json');
	});
	await listOf(root);

	for (const state of states.slice(0, 2)) {
		fs.writeFileSync(state, fs.readFileSync(state, 'utf8').replace('"loss":1', '"loss":2'));
	}

	// With its old size and mtime, the first shows the change only if it is opened again.
	fs.utimesSync(states[0], 1000, 1000);
	t.like(await listOf(root), [{loss: 1}, {loss: 2}]);
});
