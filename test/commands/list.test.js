import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {
	backdate, copyFixture, fingerprint, makeRun, runWith, writeSave, writeVersion,
} from '../helpers/saves.js';
import {writeTree} from '../helpers/tree.js';
import {ckptop, ckptopJson} from '../helpers/watcher.js';

async function listed(run, directory = run.root) {
	const rows = await ckptopJson(run, 'list', directory);
	return rows.map(({name, step, format, status}) => [name, step, format, status]);
}

test('list orders by step, not by name or time, and passes over what is no checkpoint', async t => {
	const run = runWith(t, 1000, 200, 30);
	writeTree(run.root, {
		'logs/train.log': '', 'notes.txt': '', '.DS_Store': '', '._micro_30': '',
	});
	t.deepEqual(await listed(run), [['micro_30', 30, 'sharded', 'unchecked'], ['micro_200', 200, 'sharded', 'unchecked'], ['micro_1000', 1000, 'sharded', 'unchecked']]);
});

test('list finds a checkpoints directory inside the one that it is given', async t => {
	const run = makeRun(t);
	writeSave(path.join(run.root, 'checkpoints'), 5);
	t.deepEqual(await listed(run), [['micro_5', 5, 'sharded', 'unchecked']]);
});

test('an unfinished save is writing while it is new, and stalled once it is old', async t => {
	const run = runWith(t, [100, {fault: 'unfinished'}]);
	writeSave(run.root, 200, {fault: 'unfinished'});
	t.deepEqual(await listed(run), [['micro_100', 100, 'sharded', 'stalled'], ['micro_200', 200, 'sharded', 'writing']]);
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
		t.like(await ckptop(run, 'latest', run.root), {code: 0, stdout: `${path.join(run.root, name)}\n`});
		t.deepEqual(await listed(run), [[name, step, format, 'ok']]);
	});
}

test('the saves of accelerate are ordered by their count, which is not a step', async t => {
	const run = makeRun(t);
	for (const count of [10, 9]) {
		copyFixture('dcp-accelerate/checkpoints/checkpoint_0', path.join(run.root, `checkpoints/checkpoint_${count}`));
	}

	const rows = await ckptopJson(run, 'list', run.root);
	t.deepEqual(rows.map(({name}) => name), ['checkpoint_9', 'checkpoint_10']);
	t.true(rows.every(({step}) => step !== 9 && step !== 10));
});

test('Lightning files are rows, and a link to one comes before it', async t => {
	const run = makeRun(t);
	copyFixture('hf-bin/model/pytorch_model-00001-of-00003.bin', path.join(run.root, 'epoch=1-step=4.ckpt'));
	fs.symlinkSync('epoch=1-step=4.ckpt', path.join(run.root, 'last.ckpt'));
	const rows = await listed(run);
	t.deepEqual(rows.map(([name]) => name), ['last.ckpt', 'epoch=1-step=4.ckpt']);
	t.deepEqual(rows[1], ['epoch=1-step=4.ckpt', 4, 'torch', 'unchecked']);
});

test('a staging directory is never complete, and what verl leaves behind is a husk', async t => {
	const run = makeRun(t);
	writeTree(run.root, {'global_step_1/data.pt': 'x'});
	for (const [index, name] of ['tmp-checkpoint-2', 'step3-tmp', 'tmp_step_4'].entries()) {
		writeSave(run.root, index + 2, {name});
	}

	const rows = await listed(run);
	t.deepEqual(rows.map(row => row.at(-1)), ['husk', 'writing', 'writing', 'writing']);
	t.like(await ckptop(run, 'latest', run.root), {code: 1, stdout: ''});
});

test('a Trainer save is writing until trainer_state.json is there, and then has its loss', async t => {
	const run = makeRun(t);
	const save = copyFixture('hf-trainer/run/checkpoint-3', path.join(run.root, 'checkpoint-3'));
	const state = fs.readFileSync(path.join(save, 'trainer_state.json'), 'utf8');
	fs.rmSync(path.join(save, 'trainer_state.json'));
	backdate(save, 0);
	t.like(await ckptopJson(run, 'list', run.root), [{status: 'writing'}]);
	fs.writeFileSync(path.join(save, 'trainer_state.json'), state);
	t.like(await ckptopJson(run, 'list', run.root), [{status: 'unchecked', loss: JSON.parse(state).log_history.at(-1).loss}]);
});

test('a verl save waits for data.pt, and is as bad as its critic', async t => {
	const run = makeRun(t);
	const save = copyFixture('dtensor-verl/run/global_step_2', path.join(run.root, 'global_step_2'));
	fs.rmSync(path.join(save, 'data.pt'));
	backdate(save, 0);
	t.like(await ckptopJson(run, 'list', run.root), [{status: 'writing'}]);
	fs.rmSync(path.join(save, 'critic/model_world_size_2_rank_1.pt'));
	backdate(save);
	t.like(await ckptopJson(run, 'list', run.root), [{status: 'stalled'}]);
});

test('log lists the versions of a forge repository with their tags and parents', async t => {
	const run = makeRun(t);
	writeVersion(run.root, 1);
	writeVersion(run.root, 2, {tag: 'best'});
	t.like(await ckptopJson(run, 'log', run.root), [{name: 'manifest-000001.json', step: 10}, {
		name: 'manifest-000002.json', step: 20, format: 'forge', tag: 'best', dtype: 'f32', shards: 1, parent: 'manifest-000001.json',
	}]);
	const {stdout} = await ckptop(run, 'log', run.root);
	t.regex(stdout, /manifest-0{5}2\.json +20 +best +f32 +1 +manifest-0{5}1\.json/);
});

test('the table shows the loss and the verdict, and escapes control characters', async t => {
	const run = runWith(t, [100, {name: 'micro_100\u001B[2J', loss: 2.5}]);
	await ckptop(run, 'latest', run.root);
	const {stdout} = await ckptop(run, 'list', run.root);
	t.regex(stdout, /micro_100\\x1b\[2J +100 +sharded .* 2\.500 +ok, sha256/);
	t.false(stdout.includes('\u001B'));
});

test('a save in a format that is not read says so, and is not taken for a stalled one', async t => {
	const run = makeRun(t);
	writeTree(run.root, {'iter_0000100/mp_rank_00/model_optim_rng.pt': ''});
	backdate(run.root);
	t.like(await ckptopJson(run, 'list', run.root), [{status: 'unchecked', problem: 'It is in Megatron\'s legacy format, which ckptop does not read.'}]);
});

test('a save that has only some ranks names the others', async t => {
	const run = runWith(t, 100);
	fs.rmSync(path.join(run.root, 'micro_100/weights_rank1.safetensors'));
	const [{status, problem}] = await ckptopJson(run, 'list', run.root);
	t.is(status, 'stalled');
	t.regex(problem, /rank ?1/i);
});

test('a path that is no run is refused with the cause', async t => {
	const run = runWith(t, 100);
	const causes = {absent: /does not exist/, micro_100: /is one checkpoint, not a run/, 'micro_100/manifest.json': /is not a directory/};
	await Promise.all(Object.entries(causes).map(async ([name, cause]) => {
		const {code, stderr} = await ckptop(run, 'list', path.join(run.root, name));
		t.is(code, 1);
		t.regex(stderr, cause);
	}));
});

test('list, latest and status change nothing in the run', async t => {
	const run = runWith(t, 100, [200, {fault: 'flip'}]);
	const before = fingerprint(run.root);
	const results = await Promise.all(['list', 'latest', 'status'].map(async command => ckptop(run, command, run.root)));
	t.deepEqual(results.map(({code}) => code), [0, 0, 0]);
	t.deepEqual(fingerprint(run.root), before);
});
