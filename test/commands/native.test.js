// The options for Megatron and torchtitan, through the command line.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {nativeFixture} from '../helpers/native.js';
import {runParts, savePlan} from '../helpers/parts.js';
import {snapshot} from '../helpers/scratch.js';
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

	t.like(await ckptopJson(['export', mean, back]), {converted_from: 'megatron'});
	t.deepEqual(weightsFile(back), weightsFile(megatron.model));
});

test('a saved tokenizer survives --to dcp, and then lies beside the exported weights', async t => {
	const home = makeTree(t, {'save/tokenizer/tokenizer.json': '{}'});
	const [save, copy, model] = ['save', 'copy', 'model'].map(name => path.join(home, name));
	fs.cpSync(megatron.save, save, {recursive: true});
	await ckptopJson(['export', save, copy, '--to', 'dcp']);
	await ckptopJson(['export', copy, model, '--derive-config']);
	t.deepEqual(fs.readdirSync(model).toSorted(), ['config.json', 'model.safetensors', 'tokenizer.json']);
});

test('an import in parts writes the bytes of a local run', async t => {
	const [inParts, local] = [makeTree(t), makeTree(t)].map(home => path.join(home, 'start'));
	const words = out => ['export', megatron.model, out, '--to', 'megatron', '--max-shard-size', '2kB'];
	const {plan, missing} = await savePlan(words(inParts), 2);
	t.deepEqual(missing, [0, 1]);
	await runParts(plan, missing);
	t.like(await ckptopJson(['finish', plan]), {to: 'megatron', load_flags: ['--load', inParts]});
	await ckptopJson(words(local));
	t.deepEqual(snapshot(inParts), snapshot(local));
});

test('--raw does not go with a target that renames', async t => {
	const words = ['export', megatron.model, path.join(makeTree(t), 'out'), '--raw', '--to', 'megatron'];
	await refuses(t, words, /--to dcp keeps them/, {code: 2});
});
