import {Buffer} from 'node:buffer';
import path from 'node:path';
import test from 'ava';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {f32, readModel, readSafetensors} from '../helpers/safetensors.js';
import {sha256} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';

/** Two versions of one tensor. `change` edits its entry in both manifests. */
function repository(t, {change, nameOf = sha256} = {}) {
	const files = {};
	for (const version of [1, 2]) {
		const shard = Buffer.concat([Buffer.alloc(16_384), f32([2], [version, 10 * version]).data]);
		const entry = {
			dtype: 'f32', shape: [2], shard: `objects/${nameOf(shard)}.fshard`, offset: 16_384, nbytes: 8,
		};
		files[`model.forge/${entry.shard}`] = shard;
		files[`model.forge/manifests/manifest-00000${version}.json`] = `{"step": ${100 * version}, "config": {"scale": 1.0}, "tensors": ${JSON.stringify({w: {...entry, ...change}})}}`;
	}

	const home = makeTree(t, {...files, 'model.forge/manifest-latest.json': files['model.forge/manifests/manifest-000002.json']});
	return {source: path.join(home, 'model.forge'), first: path.join(home, 'model.forge/manifests/manifest-000001.json'), out: path.join(home, 'out')};
}

test('to-safetensors writes the chosen version, with its step and its config as written', async t => {
	const {source, out} = repository(t);
	await ckptopJson(['to-safetensors', source, out, '--manifest', 'manifest-000001.json']);
	t.deepEqual(readSafetensors(out), {metadata: {format: 'forge', step: '100', config: '{"scale": 1.0}'}, tensors: {w: f32([2], [1, 10])}});
	await refuses(t, ['to-safetensors', source, out, '--manifest', 'manifest-000009.json'], /no(?: manifest){2}-0{5}9\.json.*manifest-0{5}2\.json/);
});

test('versions can be averaged, but nothing is written inside the repository', async t => {
	const {source, first, out} = repository(t);
	await ckptopJson(['average', '--checkpoints', first, source, '--output', out, '--dtype', 'same']);
	t.deepEqual(readModel(out), {w: f32([2], [1.5, 15])});
	await refuses(t, ['export', first, path.join(source, 'export')], /lies inside the input/);
});

test('only a name of 64 digits is evidence, and then it must be the shard\'s SHA-256', async t => {
	t.like(await ckptopJson(['verify', repository(t).source]), {status: 'ok', evidence: 'sha256'});
	t.like(await ckptopJson(['verify', repository(t, {nameOf: shard => sha256(shard).slice(0, 16)}).source]), {status: 'ok', evidence: 'structure'});
	t.like(await ckptopJson(['verify', repository(t, {nameOf: shard => sha256(sha256(shard))}).source], {code: 1}), {status: 'corrupt'});
});

const faults = [
	['a missing shard', {shard: 'objects/gone'}, /gone is missing/],
	['a short shard', {offset: 32_768}, /16,392 bytes, but the manifest needs 32,776/],
	['a shard outside the repository', {shard: '../other'}, /outside the checkpoint/],
	['a size at odds with the shape', {nbytes: 4}, /gives w 4 bytes, but F32 \[2] takes 8/],
];

for (const [title, change, message] of faults) {
	test(`${title} is refused`, async t => {
		const {source, out} = repository(t, {change});
		await refuses(t, ['to-safetensors', source, out], message);
	});
}
