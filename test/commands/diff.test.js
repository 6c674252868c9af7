import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {copyOfFixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';

function pair(t, a, b) {
	const home = makeTree(t, {'a.safetensors': safetensors(a), 'b.safetensors': safetensors(b)});
	return ['diff', path.join(home, 'a.safetensors'), path.join(home, 'b.safetensors')];
}

test('changes are measured against the first, and the biggest comes first', async t => {
	const mask = f32([1], [-Infinity]);
	const before = {mask, small: f32([2], [6, 8]), big: f32([2], [3, 4])};
	const after = {mask, small: f32([2], [6, 9]), big: f32([2], [0, 0])};
	const words = pair(t, before, after);
	const {tensors} = await ckptopJson(words, {code: 1});
	t.deepEqual(tensors, [
		{name: 'big', equal: false, relative_l2: 1, max_abs: 4},
		{name: 'small', equal: false, relative_l2: 0.1, max_abs: 1},
		{name: 'mask', equal: true, relative_l2: 0, max_abs: 0},
	]);
	const {stdout} = await ckptop(words);
	t.regex(stdout, /big +1\.00e\+0 +4\.00e\+0\nsmall .*\nmask +unchanged\n/);
});

test('names and shapes that differ are listed', async t => {
	const x = f32([1], [1]);
	t.like(await ckptopJson(pair(t, {a: x, w: x}, {b: x, w: f32([1, 1], [1])}), {code: 1}), {
		equal: false, only_in_a: ['a'], only_in_b: ['b'], mismatched: [{name: 'w', a: 'F32 [1]', b: 'F32 [1, 1]'}],
	});
});

test('equal means the same bits, so a zero\'s sign counts', async t => {
	const words = pair(t, {w: f32([1], [0])}, {w: f32([1], [-0])});
	t.like(await ckptopJson(words, {code: 1}), {tensors: [{equal: false, max_abs: 0}]});
});

test('--optimizer proves that a reshard lost nothing, and sees when it did', async t => {
	const {source, out} = copyOfFixture(t, 'sharded');
	await ckptopJson(['reshard', source, out, '--world-size', 2]);
	t.like(await ckptopJson(['diff', source, out, '--optimizer']), {equal: true});
	await ckptopJson(['reshard', source, out, '--world-size', 2, '--drop-optimizer', '--overwrite']);
	t.like(await ckptopJson(['diff', source, out]), {equal: true});
	const {only_in_a: lost} = await ckptopJson(['diff', source, out, '--optimizer'], {code: 1});
	t.true(lost.includes('optimizer/model.norm.weight.exp_avg'));
});
