import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {ckptop, ckptopJson, cliPath, refuses} from '../helpers/cli.js';
import {bytesOf, f32, readModel, safetensors} from '../helpers/safetensors.js';
import {makeRun, writeSave} from '../helpers/saves.js';
import {snapshot} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';

/** A model directory for each set of tensors, and the command that averages them into `out`. */
function models(t, ...inputs) {
	const home = makeTree(t, Object.fromEntries(inputs.flatMap((tensors, index) => [
		[`m${index}/model.safetensors`, safetensors(tensors)],
		[`m${index}/config.json`, `{"n":${index}}`],
	])));
	const sources = inputs.map((_, index) => path.join(home, `m${index}`));
	const out = path.join(home, 'out');
	return {sources, out, words: ['average', ...sources, '--output', out]};
}

const counter = value => ({dtype: 'I32', shape: [], data: bytesOf(Int32Array.of(value))});
const one = {w: f32([1], [1])};

test('the weights are printed first, integers come from the last input, and the config from the first', async t => {
	const {sources, out, words} = models(t, {w: f32([1], [4]), n: counter(1)}, {w: f32([1], [8]), n: counter(2)});
	const {stdout} = await ckptop([...words, '--weights', '1,3', '--dtype', 'fp32']);
	t.regex(stdout, /^0\.2500 .*m0\n0\.7500 .*m1\nWrote /);
	t.deepEqual(readModel(out), {w: f32([1], [7]), n: counter(2)});
	t.is(fs.readFileSync(path.join(out, 'config.json'), 'utf8'), '{"n":0}');
	t.like(JSON.parse(fs.readFileSync(path.join(out, 'avg_provenance.json'))), {
		type: 'checkpoint_average',
		version: 1,
		source_checkpoints: sources,
		num_checkpoints: 2,
		output_dtype: 'float32',
		weights: [0.25, 0.75],
	});
});

test('an overflow is refused unless it is allowed, and an Inf that was there does not count', async t => {
	const big = {w: f32([2], [1e5, Infinity])};
	const {out, words} = models(t, big, big);
	await refuses(t, [...words, '--dtype', 'float16'], /1 value in w, which became Inf/);
	t.false(fs.existsSync(out));
	const {warnings} = await ckptopJson([...words, '--dtype', 'float16', '--allow', 'non-finite']);
	t.regex(warnings.join(','), /1 value in w, which became Inf/);
});

test('a hundred and fifty inputs need few file descriptors', t => {
	const {out, words} = models(t, ...Array.from({length: 150}, (_, index) => ({w: f32([1], [index])})));
	const command = [process.execPath, cliPath, ...words, '--dtype', 'same', '--allow-large'];
	const env = {...process.env, XDG_STATE_HOME: `${out}-state`};
	execFileSync('sh', ['-c', 'ulimit -n 140 && exec "$@"', 'sh', ...command], {env});
	t.deepEqual(readModel(out), {w: f32([1], [74.5])});
});

// One is refused as it is planned, and the other as it is written.
const faults = [
	{
		title: 'other names and shapes',
		inputs: [{...one, a: one.w}, {w: f32([2], [1, 2]), b: one.w}],
		message: /missing: a\n.*extra: b\n.*different: w \(F32 \[2], not F32 \[1]\)/,
	},
	{title: 'a NaN', inputs: [one, {w: f32([1], [Number.NaN])}], message: /w holds a NaN in .*m1/},
];

for (const {title, inputs, message} of faults) {
	test(`with ${title} it is refused, and the old output stays`, async t => {
		const {out, words} = models(t, ...inputs);
		writeTree(out, {'model.safetensors': safetensors(one)});
		const before = snapshot(path.dirname(out));
		await refuses(t, [...words, '--overwrite'], message);
		t.deepEqual(snapshot(path.dirname(out)), before);
	});
}

test('--best takes the best saves by a metric, oldest first', async t => {
	const run = makeRun(t);
	for (const [step, loss] of [[100, 3], [200, 2], [300, 4], [400, 1]]) {
		writeSave(run.root, step, {loss});
	}

	const words = ['average', '--run', run.root, '--output', path.join(run.home, 'mean'), '--dry-run'];
	const {source_checkpoints: sources} = await ckptopJson([...words, '--best', 2, '--metric', 'loss']);
	t.deepEqual(sources.map(source => path.basename(source)), ['micro_200', 'micro_400']);
	await refuses(t, [...words, '--last', 2, '--metric', 'loss'], /belongs to --best/, {code: 2});
});
