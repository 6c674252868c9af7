import {Buffer} from 'node:buffer';
import path from 'node:path';
import test from 'ava';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {verify} from '../helpers/formats.js';
import {f32, readModel, readSafetensors} from '../helpers/safetensors.js';
import {sha256} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {openCheckpoint, requireConvertible} from '#source/saves/open.js';

/** Two versions of one tensor. `change` edits its entry in both manifests. */
function repository(t, {change, nameOf = sha256} = {}) {
	const files = {};
	for (const version of [1, 2]) {
		const shard = Buffer.concat([Buffer.alloc(16_384), f32([2], [version, 10 * version]).data]);
		const entry = {dtype: 'f32', shape: [2], shard: `objects/${nameOf(shard)}.fshard`, offset: 16_384, nbytes: 8};
		const tensors = JSON.stringify({w: {...entry, ...change}});
		const manifest = `{"step": ${100 * version}, "config": {"scale": 1.0}, "tensors": ${tensors}}`;
		files[entry.shard] = shard;
		files[`manifests/manifest-00000${version}.json`] = manifest;
		files['manifest-latest.json'] = manifest;
	}

	const home = makeTree(t);
	const source = path.join(home, 'model.forge');
	writeTree(source, files);
	return {source, first: path.join(source, 'manifests/manifest-000001.json'), out: path.join(home, 'out')};
}

test('to-safetensors writes the chosen version, with its step and its config as written', async t => {
	const {source, out} = repository(t);
	await ckptopJson(['to-safetensors', source, out, '--manifest', 'manifest-000001.json']);
	const metadata = {format: 'forge', step: '100', config: '{"scale": 1.0}'};
	t.deepEqual(readSafetensors(out), {metadata, tensors: {w: f32([2], [1, 10])}});
	const message = /no manifest manifest-000009\.json.*manifest-000002\.json/;
	await refuses(t, ['to-safetensors', source, out, '--manifest', 'manifest-000009.json'], message);
});

test('versions can be averaged, but nothing is written inside the repository', async t => {
	const {source, first, out} = repository(t);
	await ckptopJson(['average', '--checkpoints', first, source, '--output', out, '--dtype', 'same']);
	t.deepEqual(readModel(out), {w: f32([2], [1.5, 15])});
	await refuses(t, ['export', first, path.join(source, 'export')], /lies inside the input/);
});

test('only a name of 64 digits is evidence, and then it must be the shard\'s SHA-256', async t => {
	const verifyNamed = async nameOf => verify(repository(t, {nameOf}).source);
	t.like(await verifyNamed(sha256), {status: 'ok', evidence: 'sha256'});
	t.like(await verifyNamed(shard => sha256(shard).slice(0, 16)), {status: 'ok', evidence: 'structure'});
	t.like(await verifyNamed(shard => sha256(sha256(shard))), {status: 'corrupt'});
});

const faults = [
	['a missing shard', {shard: 'objects/gone'}, /gone is missing/],
	['a short shard', {offset: 32_768}, /16,392 bytes, but the manifest needs 32,776/],
	['a shard outside the repository', {shard: '../other'}, /outside the checkpoint/],
	['a size at odds with the shape', {nbytes: 4}, /gives w 4 bytes, but F32 \[2] takes 8/],
];

for (const [title, change, message] of faults) {
	test(`${title} is refused`, t => {
		const {source} = repository(t, {change});
		t.throws(() => requireConvertible(openCheckpoint(source)), {name: 'DamageError', message});
	});
}
