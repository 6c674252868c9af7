import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {f32, readSafetensors, safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';

/** Each rank is `[model, optimizer]`. */
function save(t, meta, ranks) {
	const files = ranks.flatMap(([model, optimizer], rank) => [
		[`in/rank_${rank}/model.safetensors`, safetensors(model)],
		[`in/rank_${rank}/training_state.json`, JSON.stringify({step: 9, metadata: {loss: '1.5'}})],
		...(optimizer ? [[`in/rank_${rank}/optimizer.safetensors`, safetensors(optimizer)]] : []),
	]);
	const home = makeTree(t, {'in/sharding_meta.json': JSON.stringify({version: 2, world_size: ranks.length, ...meta}), ...Object.fromEntries(files)});
	return {source: path.join(home, 'in'), out: path.join(home, 'out')};
}

const read = (...parts) => readSafetensors(path.join(...parts)).tensors;
const byColumns = {strategy: 'TensorParallel', split_dims: {w: 1}};
const bias = f32([1], [7]);
const [left, right] = [f32([2, 2], [1, 2, 4, 5]), f32([2, 1], [3, 6])];
const slices = [[{w: left, bias}, {'w.m': left}], [{w: right, bias}, {'w.m': right}]];

for (const [form, meta] of Object.entries({flat: byColumns, listed: {shards: [{rank: 0, ...byColumns}, {rank: 1, strategy: 'TensorParallel', split_dims: {}}]}})) {
	test(`uneven column slices and their moments are joined and cut again, with ${form} metadata`, async t => {
		const {source, out} = save(t, meta, slices);
		await ckptopJson(['consolidate', source, out]);
		const whole = f32([2, 3], [1, 2, 3, 4, 5, 6]);
		t.deepEqual([read(out, 'model.safetensors'), read(out, 'optimizer.safetensors')], [{w: whole, bias}, {'w.m': whole}]);
		t.like(await ckptopJson(['inspect', out]), {step: 9, loss: 1.5});

		await ckptopJson(['reshard', source, out, '--world-size', 3, '--overwrite']);
		t.deepEqual([read(out, 'rank_1/model.safetensors'), read(out, 'rank_1/optimizer.safetensors')], [{w: f32([2, 1], [2, 5]), bias}, {'w.m': f32([2, 1], [2, 5])}]);
		const written = JSON.parse(fs.readFileSync(path.join(out, 'sharding_meta.json')));
		t.deepEqual([written.world_size, Object.keys(written)], [3, ['version', 'world_size', ...Object.keys(meta)]]);
	});
}

test('under ZeRO a moment goes to each rank that may own it, and replicated weights to all', async t => {
	const model = {a: left, b: right};
	const {source, out} = save(t, {strategy: {ZeroPartitioned: {stage: 1}}}, [[model, {'a.m': left, 'a.v': left}], [model, {'b.m': right, 'b.v': right}]]);
	const {warnings} = await ckptopJson(['reshard', source, out, '--world-size', 4]);
	t.deepEqual([0, 1, 2, 3].map(rank => read(out, `rank_${rank}/model.safetensors`)), [model, model, model, model]);
	// Rank 0 of 2 owned an even-numbered parameter, which is rank 0's or rank 2's of 4.
	t.deepEqual([0, 1, 2, 3].map(rank => Object.keys(read(out, `rank_${rank}/optimizer.safetensors`)).join(' ')), ['a.m a.v', 'b.m b.v', 'a.m a.v', 'b.m b.v']);
	t.regex(warnings[0], /owned_param_ids/);
});

test('replicas that differ are reported, and rank 0\'s is used', async t => {
	const {source, out} = save(t, {strategy: 'Replicated'}, [[{bias}], [{bias: f32([1], [8])}]]);
	const {status, warnings} = await ckptopJson(['verify', source]);
	t.is(status, 'ok');
	t.regex(warnings[0], /replicas of bias differ/);
	await ckptopJson(['consolidate', source, out]);
	t.deepEqual(read(out, 'model.safetensors'), {bias});
});

const faults = [
	['a missing rank', {...byColumns, world_size: 3}, slices, /rank_2\/model\.safetensors is missing.*rank 2/],
	['a slice that one rank lacks', byColumns, [[{w: left}], [{bias}]], /rank_1\/model\.safetensors lacks its slice of w/],
	['a moment\'s slice that one rank lacks', byColumns, [slices[0], [{w: right}, {}]], /lacks its slice of w\.m/],
	['a split tensor that no rank has', byColumns, [[{bias}], [{bias}]], /lists w, which no rank holds/],
	['slices that do not fit together', byColumns, [[{w: left}], [{w: f32([1, 1], [3])}]], /cannot be joined along dimension 1/],
	['TensorParallel without split_dims', {strategy: 'TensorParallel'}, slices, /no split_dims/],
];

for (const [title, meta, ranks, message] of faults) {
	test(`${title} is refused`, async t => {
		const {source, out} = save(t, meta, ranks);
		await refuses(t, ['consolidate', source, out], message);
		t.false(fs.existsSync(out));
	});
}
