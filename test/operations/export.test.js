import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {control, write} from '../helpers/engine.js';
import {
	described, f32, readModel, safetensors,
} from '../helpers/safetensors.js';
import {allFixtures, fixture, snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {openCheckpoint} from '#source/trainers/open.js';
import {prepareExport} from '#source/operations/export.js';

async function exported(t, source, options) {
	const destination = path.join(makeTree(t), options?.name ?? 'out');
	const job = await prepareExport(openCheckpoint(source), {destination, verify: true, ...options}, control);
	return {...job, out: await write(job, destination)};
}

const model = (t, tensors, config) => makeTree(t, {'model.safetensors': safetensors(tensors), 'config.json': typeof config === 'string' ? config : JSON.stringify(config)});

for (const {name, root, source, config, save_pretrained: expected} of allFixtures().filter(each => each.save_pretrained)) {
	test(`${name} is exported byte for byte as save_pretrained writes it`, async t => {
		const {out} = await exported(t, source, {config: config && path.join(root, config)});
		t.is(snapshot(out)['model.safetensors'], expected.sha256);
		t.true(fs.existsSync(path.join(out, 'config.json')));
	});
}

test('shards and their index are the ones that transformers wrote', async t => {
	const {source} = fixture('hf-index');
	const {out} = await exported(t, source, {maxShardSize: 600});
	t.deepEqual(described(readModel(out)), described(readModel(source)));
	const [ours, theirs] = [out, source].map(directory => JSON.parse(fs.readFileSync(path.join(directory, 'model.safetensors.index.json'))));
	t.deepEqual([ours.metadata, Object.keys(ours.weight_map)], [theirs.metadata, Object.keys(theirs.weight_map)]);
});

test('a tensor over the limit gets its own shard at once, while the open one stays open', async t => {
	const source = model(t, {
		'l.2': f32([1], [0]), 'l.10': f32([1], [0]), 'l.3': f32([3], [0, 0, 0]), 'l.11': f32([1], [0]),
	}, {});
	const {out} = await exported(t, source, {maxShardSize: 8});
	const {weight_map: places} = JSON.parse(fs.readFileSync(path.join(out, 'model.safetensors.index.json')));
	t.deepEqual(['l.2', 'l.3', 'l.10', 'l.11'].map(name => places[name].slice(6, 11)), ['00002', '00001', '00002', '00003']);
});

test('a head is dropped only if the config ties it and the bytes agree', async t => {
	const namesWith = async (head, config, options) => {
		const {out, warnings} = await exported(t, model(t, {'wte.weight': f32([1, 2], [1, 2]), 'lm_head.weight': f32([1, 2], head)}, config), options);
		return ['lm_head.weight' in readModel(out), warnings.length];
	};

	t.deepEqual(await namesWith([1, 2], {tie_word_embeddings: true}), [false, 0]);
	t.deepEqual(await namesWith([1, 2], {tie_word_embeddings: false}), [true, 0]);
	t.deepEqual(await namesWith([1, 2], {tie_word_embeddings: true}, {raw: true}), [true, 0]);
	t.deepEqual(await namesWith([1, 3], {tie_word_embeddings: true}), [true, 1]);
});

test('--dtype changes the config\'s dtype and nothing else in it, and leaves 8-bit floats alone', async t => {
	const config = dtype => `{\n  "limit": Infinity,\n  "theta": 10000.0,\n  "torch_dtype": "${dtype}"\n}\n`;
	const source = model(t, {w: f32([1], [1]), q: {dtype: 'F8_E4M3', shape: [1], data: Uint8Array.of(1)}}, config('float32'));
	const {out, warnings} = await exported(t, source, {dtype: 'BF16'});
	t.is(fs.readFileSync(path.join(out, 'config.json'), 'utf8'), config('bfloat16'));
	t.like(readModel(out), {w: {dtype: 'BF16'}, q: {dtype: 'F8_E4M3'}});
	t.regex(warnings[0], /1 quantised tensor/);
});

test('an export holds no training state, and one named like a Trainer\'s checkpoint is complete', async t => {
	const {out} = await exported(t, fixture('hf-trainer').source, {name: 'checkpoint-3'});
	t.deepEqual(fs.readdirSync(out), ['config.json', 'generation_config.json', 'model.safetensors', 'trainer_state.json']);
	t.deepEqual(openCheckpoint(out).problems, []);
});
