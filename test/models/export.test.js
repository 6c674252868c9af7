import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {exported, familyFixture, modelDirectory, planned, renamed, stateDict} from '../helpers/models.js';
import {described, f32, readModel, safetensors} from '../helpers/safetensors.js';
import {allFixtures, fixture, snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {openCheckpoint} from '#source/saves/open.js';

const indexOf = directory => JSON.parse(fs.readFileSync(path.join(directory, 'model.safetensors.index.json')));
const one = f32([1], [1]);

const savedByTransformers = allFixtures().filter(each => each.save_pretrained);

for (const {name, root, source, config, save_pretrained: expected} of savedByTransformers) {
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
	const [ours, theirs] = [indexOf(out), indexOf(source)];
	t.deepEqual([ours.metadata, Object.keys(ours.weight_map)], [theirs.metadata, Object.keys(theirs.weight_map)]);
});

test('a tensor over the limit gets its own shard at once, while the open one stays open', async t => {
	const source = modelDirectory(t, {'l.2': one, 'l.10': one, 'l.3': f32([3], [0, 0, 0]), 'l.11': one}, {});
	const {textOf} = await planned(t, source, {maxShardSize: 8});
	const {weight_map: places} = JSON.parse(textOf('model.safetensors.index.json'));
	const shards = ['l.2', 'l.3', 'l.10', 'l.11'].map(name => places[name].slice(6, 11));
	t.deepEqual(shards, ['00002', '00001', '00002', '00003']);
});

test('a head is dropped only if the config ties it and the bytes agree', async t => {
	const outcome = async (head, config, options) => {
		const tensors = {'wte.weight': f32([1, 2], [1, 2]), 'lm_head.weight': f32([1, 2], head)};
		const source = modelDirectory(t, tensors, config);
		const {names, warnings, textOf} = await planned(t, source, {...options, dryRun: false});
		t.deepEqual(warnings, []);
		const written = JSON.parse(textOf('config.json'));
		return {hasHead: names.includes('lm_head.weight'), isTied: written.tie_word_embeddings};
	};

	t.deepEqual(await outcome([1, 2], {tie_word_embeddings: true}), {hasHead: false, isTied: true});
	t.deepEqual(await outcome([1, 2], {tie_word_embeddings: false}), {hasHead: true, isTied: false});
	t.deepEqual(await outcome([1, 2], {tie_word_embeddings: true}, {raw: true}), {hasHead: true, isTied: true});
	t.deepEqual(await outcome([1, 3], {tie_word_embeddings: true}), {hasHead: true, isTied: false});
});

test('--dtype changes the config\'s dtype and nothing else in it, and leaves 8-bit floats alone', async t => {
	const config = dtype => `{\n  "limit": Infinity,\n  "theta": 10000.0,\n  "torch_dtype": "${dtype}"\n}\n`;
	const tensors = {w: one, q: {dtype: 'F8_E4M3', shape: [1], data: Uint8Array.of(1)}, q_scale_inv: one};
	const {out, warnings} = await exported(t, modelDirectory(t, tensors, config('float32')), {dtype: 'BF16'});
	t.is(fs.readFileSync(path.join(out, 'config.json'), 'utf8'), config('bfloat16'));
	t.like(readModel(out), {w: {dtype: 'BF16'}, q: {dtype: 'F8_E4M3'}, q_scale_inv: {dtype: 'F32'}});
	t.regex(warnings[0], /1 quantised tensor/);
});

test('an export holds no training state, and one named like a Trainer\'s checkpoint is complete', async t => {
	const {out} = await exported(t, fixture('hf-trainer').source, {name: 'checkpoint-3'});
	const expected = ['config.json', 'generation_config.json', 'model.safetensors', 'trainer_state.json'];
	t.deepEqual(fs.readdirSync(out), expected);
	t.deepEqual(openCheckpoint(out).problems, []);
});

test('files that ckptop does not know are carried, with a record that lets --overwrite replace them', async t => {
	const left = {'trainer_state.json': '{}', 'model.onnx': ''};
	const others = {'rope_utils.py': '', 'qformer_tokenizer/vocab.txt': 'a', ...left};
	const {files, textOf} = await planned(t, modelDirectory(t, {w: one}, {}, others));
	const carried = ['qformer_tokenizer/vocab.txt', 'rope_utils.py'];
	t.deepEqual(files, ['.ckptop-carried.json', 'config.json', 'model.safetensors', ...carried]);
	t.deepEqual(Object.keys(JSON.parse(textOf('.ckptop-carried.json')).bytes), ['rope_utils.py']);
});

test('--config brings a config and a tokenizer, but not the rest of a project\'s directory', async t => {
	const config = makeTree(t, {'config.json': '{"from": "base"}', 'vocab.txt': 'a', 'train.py': ''});
	const {files, textOf} = await planned(t, modelDirectory(t, {w: one}, {}), {config});
	t.deepEqual(files, ['config.json', 'model.safetensors', 'vocab.txt']);
	t.is(textOf('config.json'), '{"from": "base"}');
	await t.throwsAsync(planned(t, modelDirectory(t, {w: one}, {}), {config: makeTree(t)}), {code: 'not-found'});
});

test('an adapter is one file under PEFT\'s name, whatever the limit', async t => {
	const source = makeTree(t, {
		'adapter_model.safetensors': safetensors({'q.lora_A.weight': one, 'q.lora_B.weight': one}),
		'adapter_config.json': '{"peft_type": "LORA"}',
	});
	const {files, warnings} = await planned(t, source, {maxShardSize: 4});
	t.deepEqual(files, ['adapter_config.json', 'adapter_model.safetensors']);
	t.notRegex(warnings.join('\n'), /no config\.json/);
});

test('a diffusers model has diffusers\' file names, and its config gains no dtype', async t => {
	const config = '{"_class_name": "UNet2DModel"}';
	const source = modelDirectory(t, {a: one, b: one}, config);
	const {files, textOf} = await planned(t, source, {maxShardSize: 2, dtype: 'F16'});
	t.deepEqual(files, [
		'config.json',
		'diffusion_pytorch_model-00001-of-00002.safetensors',
		'diffusion_pytorch_model-00002-of-00002.safetensors',
		'diffusion_pytorch_model.safetensors.index.json',
	]);
	t.deepEqual(JSON.parse(textOf('diffusion_pytorch_model.safetensors.index.json')).metadata, {total_size: 4});
	t.is(textOf('config.json'), config);
});

test('a destination named like a torch file stays a directory, with a warning that names --to torch', async t => {
	const {shape, warnings} = await planned(t, modelDirectory(t, {w: one}, {}), {destination: 'model.pt'});
	t.is(shape, 'directory');
	t.regex(warnings[0], /{to: 'torch'}/);
});

test('--to torch takes off a prefix under which transformers would load nothing', async t => {
	const {tensors, config} = familyFixture('LlamaForCausalLM');
	const {out} = await exported(t, stateDict(t, renamed(tensors, name => `policy.${name}`), config), {to: 'torch'});
	t.deepEqual(openCheckpoint(out).weights.map(({name}) => name).toSorted(), Object.keys(tensors).toSorted());
});

test('--dtype leaves what the class keeps in float32, under the state dict\'s names too', async t => {
	const {tensors, config} = familyFixture('Ernie4_5_VLMoeForConditionalGeneration');
	const routers = Object.keys(tensors).filter(name => /\.gate\.weight$|e_score_correction_bias$/.test(name));
	const {details} = await planned(t, stateDict(t, tensors, config), {to: 'torch', dtype: 'BF16'});
	t.true(routers.some(name => name.endsWith('.weight')));
	t.deepEqual(details.uncast.toSorted(), routers.toSorted());
});
