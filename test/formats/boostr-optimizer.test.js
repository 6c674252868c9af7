// The names and the owners are those of the boostr crate's AdamW and ZeRO, release 0.10.
import {Buffer} from 'node:buffer';
import {spawnSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {fileURLToPath} from 'node:url';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';

const cli = fileURLToPath(import.meta.resolve('#cli'));
const inOrderOfCreation = ['embed', 'z.norm', 'attn.wq', 'attn.wo', 'mlp.w1', 'mlp.w2', 'a.norm'];
const range = length => Array.from({length}, (_, index) => index);

function encode(vectors) {
	let end = 0;
	const header = Buffer.from(JSON.stringify(Object.fromEntries(vectors.map(([name, {length}]) => {
		end += length;
		return [name, {dtype: 'U8', shape: [length], data_offsets: [end - length, end]}];
	}))));
	const size = Buffer.alloc(8);
	size.writeUInt32LE(header.length);
	return Buffer.concat([size, header, ...vectors.map(([, values]) => Buffer.from(values))]);
}

function decode(...parts) {
	const bytes = fs.readFileSync(path.join(...parts));
	const start = 8 + bytes.readUInt32LE();
	const entries = Object.entries(JSON.parse(bytes.subarray(8, start))).filter(([name]) => name !== '__metadata__');
	return Object.fromEntries(entries.map(([name, {data_offsets: offsets}]) => [name, [...bytes.subarray(start).subarray(...offsets)]]));
}

function save(t, meta, tensorsOf) {
	return makeTree(t, Object.fromEntries([
		['in/sharding_meta.json', JSON.stringify({version: 2, ...meta})],
		...range(meta.world_size).flatMap(rank => [
			[`in/rank_${rank}/model.safetensors`, encode(tensorsOf(rank).weights)],
			[`in/rank_${rank}/optimizer.safetensors`, encode([...tensorsOf(rank).slots, ['__step', [9]]])],
			[`in/rank_${rank}/training_state.json`, '{"step": 9}'],
		]),
	]));
}

function run(t, cwd, ...arguments_) {
	const result = spawnSync(process.execPath, [cli, ...arguments_, '--allow-large'], {cwd, encoding: 'utf8', env: {...process.env, XDG_STATE_HOME: cwd}});
	t.is(result.status, 0, result.stderr);
	return result;
}

test('Every field of a split parameter\'s state is joined and cut like the parameter', t => {
	const fields = ['m', 'v', 'exp_avg', 'exp_avg_sq', 'master', 'sum_sq', 'momentum_buffer'];
	const stateOf = values => ({...Object.fromEntries(fields.map(field => [`attn.wq.${field}`, values])), __step: [9]});
	const root = save(t, {world_size: 2, strategy: 'TensorParallel', split_dims: {'attn.wq': 0}}, rank => {
		const values = range(3).map(index => (3 * rank) + index);
		return {weights: [['attn.wq', values]], slots: fields.map(field => [`attn.wq.${field}`, values])};
	});

	run(t, root, 'consolidate', 'in', 'one');
	t.deepEqual(decode(root, 'one/optimizer.safetensors'), stateOf(range(6)));
	run(t, root, 'reshard', 'in', 'three', '--world-size', '3');
	t.deepEqual(decode(root, 'three/rank_2/optimizer.safetensors'), stateOf([4, 5]));
});

for (const [before, after, copies] of [[4, 2, 1], [4, 1, 1], [4, 3, 3], [4, 6, 3], [1, 2, 2]]) {
	test(`Each ZeRO rank gets the parameters that it will own, from ${before} ranks to ${after}`, t => {
		const root = save(t, {world_size: before, strategy: {ZeroPartitioned: {stage: 3}}}, rank => {
			const weights = inOrderOfCreation.map((name, index) => [name, [index]]).filter((_, index) => index % before === rank);
			return {weights, slots: weights.map(([name, values]) => [`${name}.exp_avg`, values])};
		});

		const {stderr} = run(t, root, 'reshard', 'in', 'out', '--world-size', String(after));
		t.is(stderr.includes('owned_param_ids'), copies > 1);
		const ranks = range(after).map(rank => ({...decode(root, `out/rank_${rank}/model.safetensors`), ...decode(root, `out/rank_${rank}/optimizer.safetensors`)}));
		for (const [index, name] of inOrderOfCreation.entries()) {
			t.like(ranks[index % after], {[name]: [index], [`${name}.exp_avg`]: [index], __step: [9]});
			t.is(ranks.filter(held => name in held).length, copies);
		}
	});
}
