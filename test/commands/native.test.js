// The options for Megatron and torchtitan, through the command line.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {nativeFixture} from '../helpers/native.js';
import {makeTree} from '../helpers/tree.js';

const megatron = nativeFixture('megatron-qwen2');
const weightsFile = directory => fs.readFileSync(path.join(directory, 'model.safetensors'));

test('inspect names the trainer and its parallel sizes', async t => {
	t.like(await ckptopJson(['inspect', megatron.save]), {
		format: 'dcp',
		trainer: 'megatron',
		parallel_sizes: {tensor: 2, pipeline: 1, expert: 1, data: 1},
	});
});

test('the average of a Megatron save and its model, written for Megatron, exports as that model', async t => {
	const home = makeTree(t);
	const [mean, back] = ['mean', 'back'].map(name => path.join(home, name));
	const inputs = ['--checkpoints', megatron.save, megatron.model, '--derive-config', '--dtype', 'same'];
	const result = await ckptopJson(['average', ...inputs, '--output', mean, '--to', 'megatron']);
	t.deepEqual(result.load_flags.slice(0, 5), ['--load', mean, '--finetune', '--num-layers', '2']);

	await ckptopJson(['export', mean, back]);
	t.deepEqual(weightsFile(back), weightsFile(megatron.model));
});

test('--raw does not go with a target that renames', async t => {
	const words = ['export', megatron.model, path.join(makeTree(t), 'out'), '--raw', '--to', 'megatron'];
	await refuses(t, words, /--to dcp keeps them/, {code: 2});
});
