import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {listOf, sharedState, writeTrainerSave} from '../helpers/runs.js';
import {f32} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {ckptop, ckptopJson} from '../helpers/watcher.js';

test('a recorded metric ranks the run, outlasts a new file in the save, and lapses with the weights', async t => {
	const root = makeTree(t);
	const [first] = [10, 20].map(step => writeTrainerSave(root, step));
	await ckptop(sharedState, 'metric', first, 'mmlu=0.6', 'judge=7');
	fs.writeFileSync(path.join(first, 'results.json'), '{}');
	const best = await ckptopJson(sharedState, 'latest', root, '--best', '--metric', 'mmlu', '--mode', 'max');
	t.like(best, {name: 'checkpoint-10', best: true, metrics: {mmlu: 0.6, judge: 7}});

	writeTrainerSave(root, 10, {age: 3595});
	const [rewritten] = await listOf(root);
	t.deepEqual(rewritten.metrics, {});
});

test('metric refuses a result that is not a number, as a failed evaluation would leave', async t => {
	const {code, stderr} = await ckptop(sharedState, 'metric', writeTrainerSave(makeTree(t), 10), 'accuracy=');
	t.is(code, 2);
	t.regex(stderr, /No number follows accuracy=/);
});

test('runs gives each run of a sweep, and latest on the sweep points to it', async t => {
	const sweep = makeTree(t);
	writeTrainerSave(path.join(sweep, 'a'), 10, {logged: {eval_loss: 1}});
	writeTrainerSave(path.join(sweep, 'a'), 20, {logged: {eval_loss: 2}, state: {max_steps: 20}});
	writeTrainerSave(path.join(sweep, 'b/checkpoints'), 10);
	t.like(await ckptopJson(sharedState, 'runs', sweep), [
		{path: path.join(sweep, 'a'), state: 'finished', step: 20, metrics: {eval_loss: 2}, best: {step: 10}},
		{path: path.join(sweep, 'b'), state: 'idle', step: 10, saves: 1, best: null},
	]);
	const {stderr} = await ckptop(sharedState, 'latest', sweep);
	t.regex(stderr, /but 2 runs.*ckptop runs/);
});

test('history prints the heat map, the findings, and how to resume', async t => {
	const root = makeTree(t);
	for (const [step, value] of [[10, 1], [20, 1.01], [30, 0]]) {
		writeTrainerSave(root, step, {tensors: {'h.0.w': f32([1], [value]), 'h.1.w': f32([1], [100 + (step / 100)])}});
	}

	const {stdout} = await ckptop(sharedState, 'history', root);
	t.regex(stdout, /^h\.0 +1\.0000 +0 +[░▒▓]█$/m);
	t.regex(stdout, /^checkpoint-30 +zeros +h\.0\.w turned to zeros$/m);
	t.regex(stdout, /before the trouble is checkpoint-20, at step 20\.\nTo resume, .*trainer\.train/);
});
