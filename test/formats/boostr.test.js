// The names and the owners are those of the boostr crate's AdamW and ZeRO, release 0.10.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {write} from '../helpers/engine.js';
import {reshard, verify} from '../helpers/formats.js';
import {f32, readSafetensors, safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {prepareConsolidation} from '#source/models/conversions/consolidate.js';
import {openCheckpoint} from '#source/saves/open.js';

/** Each rank is `[model, optimizer]`. */
function save(t, meta, ranks) {
	const files = {'in/sharding_meta.json': JSON.stringify({version: 2, world_size: ranks.length, ...meta})};
	for (const [rank, [model, optimizer]] of ranks.entries()) {
		files[`in/rank_${rank}/model.safetensors`] = safetensors(model);
		files[`in/rank_${rank}/training_state.json`] = JSON.stringify({step: 9, metadata: {loss: '1.5'}});
		if (optimizer) {
			files[`in/rank_${rank}/optimizer.safetensors`] = safetensors(optimizer);
		}
	}

	const home = makeTree(t, files);
	return {source: path.join(home, 'in'), out: path.join(home, 'out')};
}

const planConsolidation = source => prepareConsolidation(openCheckpoint(source, {optimizer: true}), {verify: true});
const modelIn = (...parts) => readSafetensors(path.join(...parts, 'model.safetensors')).tensors;
const optimizerIn = (...parts) => readSafetensors(path.join(...parts, 'optimizer.safetensors')).tensors;
const range = length => Array.from({length}, (_, index) => index);

const byColumns = {strategy: 'TensorParallel', split_dims: {w: 1}};
const bias = f32([1], [7]);
const step = f32([1], [9]);
const [left, right] = [f32([2, 2], [1, 2, 4, 5]), f32([2, 1], [3, 6])];
const slices = [[{w: left, bias}, {'w.m': left}], [{w: right, bias}, {'w.m': right}]];
const forms = {
	flat: byColumns,
	listed: {shards: [{rank: 0, ...byColumns}, {rank: 1, strategy: 'TensorParallel', split_dims: {}}]},
};

for (const [form, meta] of Object.entries(forms)) {
	test(`uneven column slices and their moments are joined and cut again, with ${form} metadata`, async t => {
		const {source, out} = save(t, meta, slices);
		await ckptopJson(['consolidate', source, out]);
		const whole = f32([2, 3], [1, 2, 3, 4, 5, 6]);
		t.deepEqual([modelIn(out), optimizerIn(out)], [{w: whole, bias}, {'w.m': whole}]);
		t.like(openCheckpoint(out), {step: 9, loss: 1.5});

		await ckptopJson(['reshard', source, out, '--world-size', 3, '--overwrite']);
		const column = f32([2, 1], [2, 5]);
		t.deepEqual([modelIn(out, 'rank_1'), optimizerIn(out, 'rank_1')], [{w: column, bias}, {'w.m': column}]);
		const written = JSON.parse(fs.readFileSync(path.join(out, 'sharding_meta.json')));
		t.deepEqual([written.world_size, Object.keys(written)], [3, ['version', 'world_size', ...Object.keys(meta)]]);
	});
}

test('every slot of a split parameter is joined and cut like the parameter', async t => {
	const slots = ['m', 'v', 'exp_avg', 'exp_avg_sq', 'master', 'sum_sq', 'momentum_buffer'];
	const vector = values => f32([values.length], values);
	const stateOf = values => ({
		...Object.fromEntries(slots.map(slot => [`attn.wq.${slot}`, vector(values)])),
		__step: step,
	});
	const ranks = [[0, 1, 2], [3, 4, 5]].map(values => [{'attn.wq': vector(values)}, stateOf(values)]);
	const {source, out} = save(t, {strategy: 'TensorParallel', split_dims: {'attn.wq': 0}}, ranks);

	t.deepEqual(optimizerIn(await write(planConsolidation(source), makeTree(t))), stateOf(range(6)));
	await reshard(source, out, {worldSize: 3});
	t.deepEqual(optimizerIn(out, 'rank_2'), stateOf([4, 5]));
});

test('under ZeRO a moment goes to each rank that may own it, and replicated weights to all', async t => {
	const model = {a: left, b: right};
	const ranks = [[model, {'a.m': left, 'a.v': left}], [model, {'b.m': right, 'b.v': right}]];
	const {source, out} = save(t, {strategy: {ZeroPartitioned: {stage: 1}}}, ranks);
	const {warnings} = await reshard(source, out, {worldSize: 4});
	t.deepEqual(range(4).map(rank => modelIn(out, `rank_${rank}`)), [model, model, model, model]);
	// Rank 0 of 2 owned an even-numbered parameter, which among 4 ranks belongs to rank 0 or rank 2.
	const slotNames = range(4).map(rank => Object.keys(optimizerIn(out, `rank_${rank}`)).join(' '));
	t.deepEqual(slotNames, ['a.m a.v', 'b.m b.v', 'a.m a.v', 'b.m b.v']);
	t.regex(warnings[0], /owned_param_ids/);
});

const inOrderOfCreation = ['embed', 'z.norm', 'attn.wq', 'attn.wo', 'mlp.w1', 'mlp.w2', 'a.norm'];

for (const [before, after, copies] of [[4, 2, 1], [4, 1, 1], [4, 3, 3], [4, 6, 3], [1, 2, 2]]) {
	test(`each ZeRO rank gets the parameters that it will own, from ${before} ranks to ${after}`, async t => {
		const ranks = range(before).map(() => [{}, {__step: step}]);
		for (const [index, name] of inOrderOfCreation.entries()) {
			const [model, optimizer] = ranks[index % before];
			model[name] = f32([1], [index]);
			optimizer[`${name}.exp_avg`] = model[name];
		}

		const {source, out} = save(t, {strategy: {ZeroPartitioned: {stage: 3}}}, ranks);
		const {warnings} = await reshard(source, out, {worldSize: after});
		t.is(warnings.join(' ').includes('owned_param_ids'), copies > 1);
		const held = range(after).map(rank => ({...modelIn(out, `rank_${rank}`), ...optimizerIn(out, `rank_${rank}`)}));
		for (const [index, name] of inOrderOfCreation.entries()) {
			const value = f32([1], [index]);
			t.like(held[index % after], {[name]: value, [`${name}.exp_avg`]: value, __step: step});
			t.is(held.filter(tensors => name in tensors).length, copies);
		}
	});
}

test('replicas that differ are reported, and rank 0\'s is used', async t => {
	const {source} = save(t, {strategy: 'Replicated'}, [[{bias}], [{bias: f32([1], [8])}]]);
	const {status, warnings} = await verify(source);
	t.is(status, 'ok');
	t.regex(warnings[0], /replicas of bias differ/);
	t.deepEqual(modelIn(await write(planConsolidation(source), makeTree(t))), {bias});
});

const misfit = f32([1, 1], [3]);
const faults = [
	['a missing rank', {...byColumns, world_size: 3}, slices, /rank_2\/model\.safetensors is missing.*rank 2/],
	['a slice that one rank lacks', byColumns, [[{w: left}], [{bias}]], /rank_1\/model\S+ lacks its slice of w/],
	['a moment\'s slice that one rank lacks', byColumns, [slices[0], [{w: right}, {}]], /lacks its slice of w\.m/],
	['a split tensor that no rank has', byColumns, [[{bias}], [{bias}]], /lists w, which no rank holds/],
	['slices that do not fit together', byColumns, [[{w: left}], [{w: misfit}]], /cannot be joined along dimension 1/],
	['TensorParallel without split_dims', {strategy: 'TensorParallel'}, slices, /no split_dims/],
];

for (const [title, meta, ranks, message] of faults) {
	test(`${title} is refused before anything is planned`, t => {
		t.throws(() => planConsolidation(save(t, meta, ranks).source), {name: 'DamageError', message});
	});
}
