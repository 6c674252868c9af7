import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {writeTrainerSave} from '../helpers/runs.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {backdate} from '../helpers/saves.js';
import {makeTree} from '../helpers/tree.js';

/** Writes a save for each loss, at steps 10, 20 and so on. Each one's log continues the one before, and `before`. */
function train(root, losses, {before = [], steps = losses.map((_, index) => 10 * (index + 1))} = {}) {
	const log = [...before];
	for (const [index, loss] of losses.entries()) {
		const step = steps[index];
		log.push({step, loss}, {step, eval_loss: loss});
		const tensors = {weight: f32([2], [100, loss])};
		writeTrainerSave(root, step, {tensors, state: {log_history: log}, age: 9000 - (step * 100)});
	}

	return log;
}

/** Each run has finished, so its last model lies at its top too. */
function finishedSweep(t, runs) {
	const sweep = makeTree(t);
	for (const [name, losses] of Object.entries(runs)) {
		train(path.join(sweep, name), losses);
		for (const file of ['model.safetensors', 'trainer_state.json']) {
			const lastSaved = path.join(sweep, name, `checkpoint-${10 * losses.length}`, file);
			fs.copyFileSync(lastSaved, path.join(sweep, name, file));
		}
	}

	return sweep;
}

const lossesByRun = {a_slow: [5, 3, 2], b_overfit: [3, 1, 4], c_diverged: [6, 7, 9]};

test('a sweep of finished runs is ranked over all their saves, and has no newest', async t => {
	const sweep = finishedSweep(t, lossesByRun);
	t.like(await ckptopJson(['latest', sweep, '--best']), {path: path.join(sweep, 'b_overfit/checkpoint-20')});
	t.like(await ckptopJson(['latest', sweep], {code: 1}), {code: 'no-checkpoints'});
	t.deepEqual(await ckptopJson(['list', sweep]), []);
	const runs = await ckptopJson(['runs', sweep]);
	t.deepEqual(runs.map(({name}) => name), ['b_overfit', 'a_slow', 'c_diverged']);
});

test('an average of a sweep takes one save from each of its best runs', async t => {
	const sweep = finishedSweep(t, {a: [1, 2], b: [4, 3], c: [8, 9]});
	const output = path.join(makeTree(t), 'soup');
	await ckptopJson(['average', '--run', sweep, '--best', 2, '--output', output, '--raw']);
	const {source_checkpoints: sources} = JSON.parse(fs.readFileSync(path.join(output, 'avg_provenance.json')));
	t.deepEqual(sources.map(source => path.relative(sweep, source)), ['a/checkpoint-10', 'b/checkpoint-20']);
});

test('prune takes a sweep only with --recursive, and then applies its policy to each run', async t => {
	const sweep = finishedSweep(t, lossesByRun);
	const words = ['prune', sweep, '--keep-last', 1, '--keep-best', 1, '--yes'];
	t.like(await ckptopJson(words, {code: 1}), {code: 'no-checkpoints'});
	const {deleted} = await ckptopJson([...words, '--recursive']);
	t.deepEqual(deleted.map(({name}) => name), [
		'a_slow/checkpoint-10', 'a_slow/checkpoint-20', 'b_overfit/checkpoint-10', 'c_diverged/checkpoint-20',
	]);
	t.true(deleted.every(save => !fs.existsSync(save.path)));
});

function sweepOf(t, names) {
	const sweep = makeTree(t);
	for (const name of names) {
		train(path.join(sweep, name), [3, 2]);
	}

	return sweep;
}

async function runNames(sweep) {
	const runs = await ckptopJson(['runs', sweep]);
	return runs.map(({name}) => name).toSorted();
}

for (const names of [
	['epoch_1/seed0', 'epoch_1/seed1', 'epoch_2/seed0'],
	['epoch_1', 'epoch_2'],
	['epoch_1/step_100/seed0', 'epoch_2/step_100/seed0'],
	['step_100/a', 'x/a', 'y/a'],
]) {
	test(`a folder that is named as a save hides no run: ${names[0]}`, async t => {
		const sweep = sweepOf(t, names);
		t.deepEqual(await runNames(sweep), names);
		t.like(await ckptopJson(['latest', sweep, '--best']), {name: 'checkpoint-20'});
		t.like(await ckptopJson(['status', sweep]), {summary: `a sweep of ${names.length} runs: see ckptop runs`});
	});
}

test('the parts of a save are no runs, however they are numbered', async t => {
	const files = ['rank0/model_1.pt', 'rank0/model_2.pt', 'student/global_step100/mp_rank_00_model_states.pt'];
	t.deepEqual(await runNames(makeTree(t, Object.fromEntries(files.map(name => [`a/step_100/${name}`, ''])))), ['a']);
});

test('runs inside a run or behind a link are listed once, and prune names them and leaves them alone', async t => {
	const sweep = sweepOf(t, ['base', 'base/ft1', 'base/ablations/ft2', 'other']);
	fs.mkdirSync(path.join(sweep, 'other/eval/checkpoint-10'), {recursive: true});
	const group = sweepOf(t, ['a', 'b']);
	for (const [name, target] of Object.entries({group, loop: '.', up: '..', ablations: 'base/ablations'})) {
		fs.symlinkSync(target, path.join(sweep, name));
	}

	t.deepEqual(await runNames(sweep), ['ablations/ft2', 'base', 'base/ft1', 'group/a', 'group/b', 'other']);
	const {stdout, stderr} = await ckptop(['prune', sweep, '--recursive', '--keep-last', 1, '--yes', '--json']);
	t.deepEqual(JSON.parse(stdout).deleted.map(({name}) => name), ['base/checkpoint-10', 'other/checkpoint-10']);
	t.regex(stderr, /inside a run or behind a link are left out/);
});

test('a base model that is named as a save hides no run', async t => {
	const sweep = sweepOf(t, ['a', 'b']);
	writeTrainerSave(sweep, 0, {tensors: {weight: f32([2], [100, 1])}});
	t.deepEqual(await runNames(sweep), ['a', 'b', path.basename(sweep)].toSorted());
});

test('the best of a sweep may lie inside a run, or beside a base model, and a backup counts once', async t => {
	const sweep = sweepOf(t, ['a']);
	train(path.join(sweep, 'a/tuned'), [1]);
	fs.cpSync(path.join(sweep, 'a/tuned'), path.join(sweep, 'a/z-backup'), {recursive: true, preserveTimestamps: true});
	writeTrainerSave(sweep, 0, {tensors: {weight: f32([2], [100, 9])}});
	t.like(await ckptopJson(['latest', sweep, '--best']), {path: path.join(sweep, 'a/tuned/checkpoint-10')});
	const words = ['average', '--run', sweep, '--best', 2, '--output', path.join(makeTree(t), 'soup'), '--raw'];
	const {source_checkpoints: sources} = await ckptopJson(words);
	t.deepEqual(sources.map(source => path.relative(sweep, source)), ['a/tuned/checkpoint-10', 'a/checkpoint-20']);
});

test('the final model of a finished run is passed over without a warning', async t => {
	const run = path.join(finishedSweep(t, {a: [2, 1]}), 'a');
	const {stderr} = await ckptop(['export', run, path.join(makeTree(t), 'model'), '--latest', '--raw']);
	t.notRegex(stderr, /Passed over/);
});

test('a run that keeps one model may be the best of its sweep', async t => {
	const sweep = sweepOf(t, ['a']);
	fs.mkdirSync(path.join(sweep, 'b'));
	const name = 'model-eval_loss=0.5.safetensors';
	fs.copyFileSync(path.join(sweep, 'a/checkpoint-10/model.safetensors'), path.join(sweep, 'b', name));
	t.like(await ckptopJson(['latest', sweep, '--best']), {name});
	const {deleted} = await ckptopJson(['prune', sweep, '--recursive', '--keep-last', 1, '--yes']);
	t.deepEqual(deleted.map(({name}) => name), ['a/checkpoint-10']);
});

test('models that lie among the runs hide none of them, and are ranked with them', async t => {
	const sweep = sweepOf(t, ['a']);
	const addModel = (name, loss) =>
		writeTrainerSave(sweep, 30, {name, isWeightsOnly: true, logged: {eval_loss: loss}});
	addModel('worse', 8);
	addModel('worst', 9);
	t.like(await ckptopJson(['latest', sweep, '--best']), {path: path.join(sweep, 'a/checkpoint-20')});
	t.like(await ckptopJson(['status', sweep]), {summary: 'a sweep of 1 run: see ckptop runs'});
	t.like(await ckptopJson(['latest', sweep], {code: 1}), {code: 'no-checkpoints'});
	addModel('better', 1);
	t.like(await ckptopJson(['latest', sweep, '--best']), {path: path.join(sweep, 'better')});
	const {deleted} = await ckptopJson(['prune', sweep, '--recursive', '--keep-last', 1, '--yes']);
	t.deepEqual(deleted.map(({name}) => name), ['a/checkpoint-10']);
});

test('the best model of a run may lie beside its checkpoints folder', async t => {
	const sweep = sweepOf(t, ['a/checkpoints', 'b']);
	const run = path.join(sweep, 'a');
	const best = writeTrainerSave(run, 15, {name: 'best', logged: {eval_loss: 1}});
	t.like(await ckptopJson(['latest', run, '--best']), {path: best});
	const words = ['average', '--run', sweep, '--best', 2, '--output', path.join(makeTree(t), 'soup'), '--raw'];
	const {source_checkpoints: sources} = await ckptopJson(words);
	t.deepEqual(sources, [best, path.join(sweep, 'b/checkpoint-20')]);
});

test('prune keeps runs that are named for their number of epochs', async t => {
	const weights = safetensors({weight: f32([2], [1, 2])});
	const sweep = makeTree(t, {'ep10/best_model.safetensors': weights, 'ep20/best_model.safetensors': weights});
	backdate(sweep);
	await ckptopJson(['prune', sweep, '--recursive', '--keep-last', 1, '--yes']);
	t.deepEqual(fs.readdirSync(sweep), ['ep10', 'ep20']);
});

test('a stray save at the top of a sweep hides no run without a word', async t => {
	const sweep = sweepOf(t, ['a']);
	fs.copyFileSync(path.join(sweep, 'a/checkpoint-10/model.safetensors'), path.join(sweep, 'best.safetensors'));
	const {stderr} = await ckptop(['prune', sweep, '--recursive', '--keep-last', 1]);
	t.regex(stderr, /left out: \S+\/a\./);
});

test('a model with no saves, and a broken link, are named where they are not counted', async t => {
	const sweep = makeTree(t, {'seed0/config.json': '{}', 'seed0/model.safetensors': ''});
	fs.symlinkSync('/unmounted/seed1', path.join(sweep, 'seed1'));
	const {stderr} = await ckptop(['runs', sweep]);
	t.regex(stderr, /Not counted as runs.*seed0/);
	t.regex(stderr, /seed1 could not be searched/);
});

test('a recursive prune of a run names the runs inside it, and leaves them alone', async t => {
	const run = sweepOf(t, ['', 'stage2']);
	const {stdout, stderr} = await ckptop(['prune', run, '--recursive', '--keep-last', 1, '--yes', '--json']);
	t.deepEqual(JSON.parse(stdout).deleted.map(({name}) => name), ['checkpoint-10']);
	t.regex(stderr, /left out: \S+stage2/);
});

test('status says where its search for runs stopped', async t => {
	const {stdout, stderr} = await ckptop(['status', sweepOf(t, ['a/'.repeat(12)])]);
	t.regex(stdout, /in the part that was searched/);
	t.regex(stderr, /too deep/);
});

test('a merge of runs says which model of each it took', async t => {
	const sweep = finishedSweep(t, {a: [1, 2], b: [4, 3]});
	const [a, b, output] = ['a', 'b', 'both'].map(name => path.join(sweep, name));
	const words = ['merge', a, b, '--method', 'linear', '--weights', '1,1', '--raw', '--output', output];
	const {remarks} = await ckptopJson(words);
	t.is(remarks[0], `Took the model at the top of ${a} and the model at the top of ${b}.`);
});

test('a save whose log continues another\'s is its successor, in whatever order they were copied', async t => {
	const root = makeTree(t);
	train(root, [3, 2, 1]);
	for (const [step, age] of [[30, 3000], [10, 2000], [20, 1000]]) {
		backdate(path.join(root, `checkpoint-${step}`), age);
	}

	t.like(await ckptopJson(['latest', root]), {name: 'checkpoint-30'});
	t.like(await ckptopJson(['status', root]), {order_note: null, newest: {name: 'checkpoint-30'}});
});

const mixtures = {
	'another run'(root) {
		train(root, [5, 4, 3]);
		train(root, [6, 3, 2, 1], {steps: [10, 15, 25, 40]});
	},
	'an earlier attempt'(root) {
		train(root, [3, 2, 1], {before: train(root, [5, 4, 3]).slice(0, 2), steps: [15, 25, 40]});
	},
};

for (const [origin, write] of Object.entries(mixtures)) {
	test(`the saves of ${origin} are told apart where the times say nothing, and are never averaged in`, async t => {
		const root = makeTree(t);
		write(root);
		backdate(root);
		const rows = await ckptopJson(['list', root]);
		// Of two attempts at one run, the records cannot say which came last.
		const abandonedSteps = rows.filter(({abandoned}) => abandoned).map(({step}) => step);
		t.deepEqual(abandonedSteps, origin === 'another run' ? [20, 30] : []);
		const words = ['average', '--run', root, '--last', 5, '--output', path.join(makeTree(t), 'soup')];
		t.like(await ckptopJson(words, {code: 1}), {code: 'too-few-checkpoints', found: 4});
	});
}

test('after a restart, the advice on a damaged save names the save that latest prints', async t => {
	const root = makeTree(t);
	train(root, [4.5, 3.5], {before: train(root, [5, 4, 3, 2]).slice(0, 2), steps: [20, 30]});
	fs.truncateSync(path.join(root, 'checkpoint-30/model.safetensors'), 70);
	backdate(path.join(root, 'checkpoint-20'), 2000);
	backdate(path.join(root, 'checkpoint-30'), 1000);
	await ckptopJson(['verify', path.join(root, 'checkpoint-40')]);
	t.like(await ckptopJson(['latest', root]), {name: 'checkpoint-20'});
	const exportWords = ['export', path.join(root, 'checkpoint-30'), path.join(makeTree(t), 'out')];
	const {message} = await ckptopJson(exportWords, {code: 1});
	t.regex(message, /newest good checkpoint is checkpoint-20/);
});

for (const lost of ['optimizer.pt', 'rng_state.pth', 'trainer_state.json']) {
	test(`the best model is not pruned for lack of its ${lost}`, async t => {
		const root = makeTree(t);
		train(root, [3, 1, 2, 4]);
		fs.rmSync(path.join(root, 'checkpoint-20', lost));
		const best = lost === 'trainer_state.json' ? 'checkpoint-30' : 'checkpoint-20';
		t.like(await ckptopJson(['latest', root, '--best']), {name: best});
		await ckptopJson(['prune', root, '--keep-best', 1, '--yes']);
		t.deepEqual(fs.readdirSync(root), [...new Set(['checkpoint-20', best, 'checkpoint-40'])]);
	});
}

test('a user\'s tensors that prune left behind are not taken for a save the next time', async t => {
	const root = makeTree(t);
	train(root, [3, 2, 1]);
	const probe = path.join(root, 'checkpoint-10/probe.safetensors');
	fs.copyFileSync(path.join(root, 'checkpoint-10/model.safetensors'), probe);
	for (const deleted of [['checkpoint-10', 'checkpoint-20'], []]) {
		backdate(root);
		// eslint-disable-next-line no-await-in-loop
		const result = await ckptopJson(['prune', root, '--keep-last', 1, '--leave-unknown', '--yes']);
		t.deepEqual(result.deleted.map(({name}) => name), deleted);
	}

	t.true(fs.existsSync(probe));
});
