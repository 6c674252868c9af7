import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {
	ckptop, ckptopJson, cliPath, refuses,
} from '../helpers/cli.js';
import {
	bytesOf, f32, readModel, safetensors,
} from '../helpers/safetensors.js';
import {snapshot} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';

function models(t, ...list) {
	const home = makeTree(t, Object.fromEntries(list.flatMap((tensors, index) => [[`m${index}/model.safetensors`, safetensors(tensors)], [`m${index}/config.json`, `{"n":${index}}`]])));
	const [sources, out] = [list.map((_, index) => path.join(home, `m${index}`)), path.join(home, 'out')];
	return {sources, out, words: ['average', '--checkpoints', ...sources, '--output', out]};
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
		type: 'checkpoint_average', version: 1, source_checkpoints: sources, num_checkpoints: 2, output_dtype: 'float32', weights: [0.25, 0.75],
	});
});

test('an overflow becomes Inf with a warning, but an Inf that was there does not count', async t => {
	const big = {w: f32([2], [1e5, Infinity])};
	const {warnings} = await ckptopJson([...models(t, big, big).words, '--dtype', 'float16']);
	t.deepEqual(warnings, ['1 of the values overflowed and became Inf, in w.']);
});

test('a hundred and fifty inputs need few file descriptors', t => {
	const {out, words} = models(t, ...Array.from({length: 150}, (_, index) => ({w: f32([1], [index])})));
	execFileSync('sh', ['-c', 'ulimit -n 140 && exec "$@"', 'sh', process.execPath, cliPath, ...words, '--dtype', 'same', '--allow-large'], {env: {...process.env, XDG_STATE_HOME: `${out}-state`}});
	t.deepEqual(readModel(out), {w: f32([1], [74.5])});
});

const faults = [
	['one input', [one], [], /at least two/],
	['other names and shapes', [{...one, a: one.w}, {w: f32([2], [1, 2]), b: one.w}], [], /missing: a\n.*extra: b\n.*different: w \(F32 \[2], not F32 \[1]\)/],
	['a NaN', [one, {w: f32([1], [Number.NaN])}], [], /w holds a NaN in .*m1/],
	['quantised weights', [one, {w: {dtype: 'F8_E4M3', shape: [1], data: Uint8Array.of(1)}}], [], /quantised/],
	['too many weights', [one, one], ['--weights', '1,2,3'], /3 numbers, but there are 2/],
	['weights that sum to zero', [one, one], ['--weights', '1,-1'], /sum to zero/],
];

for (const [title, list, flags, message] of faults) {
	test(`with ${title} it is refused, and the old output stays`, async t => {
		const {out, words} = models(t, ...list);
		writeTree(out, {'model.safetensors': safetensors(one)});
		const before = snapshot(path.dirname(out));
		await refuses(t, [...words, '--overwrite', ...flags], message);
		t.deepEqual(snapshot(path.dirname(out)), before);
	});
}
