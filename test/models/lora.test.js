// The expected models are peft's own: see fixtures/makers/lora.py.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {control, saveArchive, write} from '../helpers/engine.js';
import {countingUp} from '../helpers/models.js';
import {f32, readModel, readSafetensors, safetensors} from '../helpers/safetensors.js';
import {sha256} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {writingPlan} from '#source/engine/plan.js';
import {Global, Instance, dict} from '#source/formats/codecs/pickle/values.js';
import {prepareAverage} from '#source/models/conversions/average.js';
import {prepareExport} from '#source/models/conversions/export.js';
import {describeAdapter, describeAdapterConfig, formatAdapter} from '#source/models/lora/describe.js';
import {findInHubCache} from '#source/models/hub-cache.js';
import {openCheckpoint} from '#source/saves/open.js';

const root = path.join(import.meta.dirname, '../fixtures/lora');
const readJson = (...parts) => JSON.parse(fs.readFileSync(path.join(...parts), 'utf8'));
const hashOf = (...parts) => sha256(fs.readFileSync(path.join(...parts)));
const filesIn = (...parts) => fs.readdirSync(path.join(...parts)).toSorted();
const cases = readJson(root, 'cases.json');
const baseOf = name => path.join(root, 'bases', cases[name].base);

// The adapters name their bases by relative paths, as peft recorded them.
process.chdir(root);

async function prepare(source, options) {
	const checkpoint = openCheckpoint(path.resolve(source));
	return prepareExport(checkpoint, {destination: '/nowhere', verify: true, ...options}, control);
}

const prepareMerge = async (source, options) => prepare(source, {mergeLora: true, ...options});

/** Writes each of `{folder: conversion}` into its folder, with one worker for them all. */
async function writeAll(t, conversions) {
	const outputs = Object.entries(conversions).flatMap(([folder, {plan}]) =>
		plan.outputs.map(output => ({...output, name: `${folder}/${output.name}`})));
	return write({plan: writingPlan(outputs, true)}, makeTree(t));
}

async function byName(names, work) {
	return Object.fromEntries(await Promise.all(names.map(async name => [name, await work(name)])));
}

/** A copy of a case, with changes to its adapter_config.json (`null` removes the file) and to its tensors. */
function changedCopy(t, name, settings, changeTensors) {
	const copy = makeTree(t);
	fs.cpSync(path.join(root, name), copy, {recursive: true});
	const config = path.join(copy, 'adapter_config.json');
	if (settings === null) {
		fs.rmSync(config);
	} else {
		fs.writeFileSync(config, JSON.stringify({...readJson(config), ...settings}));
	}

	if (changeTensors) {
		const file = path.join(copy, 'adapter_model.safetensors');
		fs.writeFileSync(file, safetensors(changeTensors(readSafetensors(file).tensors)));
	}

	return copy;
}

test('every form of adapter merges to the bytes and the config that peft saves', async t => {
	const merges = await byName(Object.keys(cases), async name =>
		prepareMerge(name, cases[name].adapter ? {} : {base: baseOf(name)}));
	const home = await writeAll(t, merges);
	for (const [name, expected] of Object.entries(cases)) {
		t.is(hashOf(home, name, 'model.safetensors'), expected.sha256, `In ${name}`);
		t.like(readJson(home, name, 'config.json'), expected.config, `In ${name}`);
		t.deepEqual(filesIn(home, name).filter(file => file.startsWith('adapter')), [], `In ${name}`);
	}

	const untied = Object.keys(cases).filter(name => merges[name].details.lora.untied);
	t.deepEqual(untied, ['resized-tied', 'tied-both', 'tied-head-state', 'untied-embedding', 'untied-both']);
});

test('a merged state dict has a tied head under its own name too, with the embedding\'s values', async t => {
	const home = await writeAll(t, {out: await prepareMerge('tokens', {raw: true})});
	const tensors = readModel(path.join(home, 'out'));
	t.truthy(tensors['lm_head.weight']);
	t.deepEqual(tensors['lm_head.weight'], tensors['model.embed_tokens.weight']);
});

test('--adapter-only gives the file that peft saves of the same state', async t => {
	const states = Object.keys(cases).filter(name => cases[name].adapter);
	const home = await writeAll(t, await byName(states, async name => prepare(name, {adapterOnly: true})));
	for (const name of states) {
		t.is(hashOf(home, name, 'adapter_model.safetensors'), cases[name].adapter, `In ${name}`);
		t.deepEqual(filesIn(home, name), ['adapter_config.json', 'adapter_model.safetensors']);
	}
});

test('a state without a config needs --lora-alpha, and its adapter gets a config that merges the same', async t => {
	const names = ['saved-modules', 'experts-transposed', 'tied-head-state'];
	const states = Object.fromEntries(names.map(name => [name, changedCopy(t, name, null)]));
	await t.throwsAsync(prepareMerge(states['saved-modules']), {code: 'unknown-alpha', message: /{loraAlpha}/});

	const direct = await writeAll(t, await byName(names, async name => prepareMerge(states[name], {loraAlpha: 5})));
	const adapters = await writeAll(t, await byName(names, async name =>
		prepare(states[name], {adapterOnly: true, loraAlpha: 5, base: baseOf(name)})));
	const indirect = await writeAll(t, await byName(names, async name => prepareMerge(path.join(adapters, name))));
	for (const name of names) {
		t.is(hashOf(direct, name, 'model.safetensors'), cases[name].sha256, `In ${name}`);
		t.is(hashOf(indirect, name, 'model.safetensors'), cases[name].sha256, `In ${name}`);
	}
});

const query = 'model.layers.0.self_attn.q_proj';

const renamed = (from, to) => tensors =>
	Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [name.replace(from, to), tensor]));

const added = (name, tensor = f32([1], [1])) => tensors => ({...tensors, [`base_model.model.${name}`]: tensor});

const refusals = {
	PiSSA: [{init_lora_weights: 'pissa_niter_4'}, 'unsupported-setting', /"pissa_niter_4", which changed the base/],
	OLoRA: [{init_lora_weights: 'olora'}, 'unsupported-setting', /"olora", which changed the base/],
	'an unknown start': [{init_lora_weights: 'novel'}, 'unsupported-setting', /unknown init_lora_weights "novel"/],
	'another PEFT type': [{peft_type: 'IA3'}, 'unsupported-adapter', /peft_type IA3/],
	'replicated layers': [{layer_replication: [[0, 1]]}, 'unsupported-setting', /sets layer_replication/],
	'an unknown option': [{use_novelty: true}, 'unsupported-setting', /sets use_novelty/],
	'no alpha': [{lora_alpha: undefined}, 'unknown-alpha', /does not record lora_alpha/],
	'another rank': [{r: 4}, 'config-mismatch', /the rank 4, but its tensors have the rank 2/],
	'DoRA without magnitudes': [{use_dora: true}, 'config-mismatch', /has no lora_magnitude_vector/],
	'a base that is not here': [{base_model_name_or_path: 'a/b'}, 'base-not-found', /a\/b, is neither .*{base}/],
	'a base of another family': [{base_model_name_or_path: 'bases/gpt2'}, 'no-target', /has no model\.layers/],
	'a layer that the base lacks': [{}, 'no-target', /no model\.layers\.1\./, renamed('layers.0', 'layers.1')],
	'a layer of the wrong shape': [{}, 'base-mismatch', /k_proj\.weight, \[4, 8\]/, renamed('q_proj', 'k_proj')],
	'half a layer': [{}, 'incomplete-adapter', /but not the lora_B/, renamed('q_proj.lora_B', 'v_proj.lora_B')],
	'an unknown tensor': [{}, 'unsupported-adapter', /lora_E/, added(`${query}.lora_E`)],
	'a stray weight': [{}, 'no-target', /no stray\.weight/, added('stray.weight')],
	'a saved weight of the wrong shape': [{}, 'base-mismatch', /the base's is \[8\]/, added('model.norm.weight')],
};

for (const [title, [settings, code, message, changeTensors]] of Object.entries(refusals)) {
	test(`an adapter with ${title} is refused by name`, async t => {
		await t.throwsAsync(prepareMerge(changedCopy(t, 'half-file', settings, changeTensors)), {code, message});
	});
}

test('a base of another family than the recorded class is refused, unless that is allowed', async t => {
	const base = baseOf('half-file');
	const trainedOn = name =>
		changedCopy(t, 'half-file', {auto_mapping: {base_model_class: name, parent_library: 'transformers.models'}});
	await t.throwsAsync(prepareMerge(trainedOn('Qwen3ForCausalLM'), {base}), {code: 'base-mismatch'});
	await t.notThrowsAsync(prepareMerge(trainedOn('Qwen3ForCausalLM'), {base, allow: ['base-mismatch']}));
	await t.notThrowsAsync(prepareMerge(trainedOn('LlamaModel'), {base}));
});

test('the bias of the logits grows with the vocabulary, by zeros', async t => {
	const [rows, width] = readModel(baseOf('half-file'))['model.embed_tokens.weight'].shape;
	const ones = Array.from({length: rows}, () => 1);
	const tensors = {...readModel(baseOf('half-file')), final_logits_bias: f32([1, rows], ones)};
	const base = makeTree(t, {'model.safetensors': safetensors(tensors)});
	fs.copyFileSync(path.join(baseOf('half-file'), 'config.json'), path.join(base, 'config.json'));
	const grown = countingUp([rows + 2, width]);
	const source = changedCopy(t, 'half-file', {}, own =>
		added('lm_head.weight', grown)(added('model.embed_tokens.weight', grown)(own)));
	const home = await writeAll(t, {out: await prepareMerge(source, {base, dtype: 'F32'})});
	t.deepEqual(readModel(path.join(home, 'out')).final_logits_bias, f32([1, rows + 2], [...ones, 0, 0]));
});

test('lora_bias on a layer without a bias is refused as such', async t => {
	const {[`${query}.bias`]: bias, ...tensors} = readModel(baseOf('half-file'));
	const base = makeTree(t, {'model.safetensors': safetensors(tensors)});
	const source = changedCopy(t, 'half-file', {}, added(`${query}.lora_B.bias`, bias));
	await t.throwsAsync(prepareMerge(source, {base}), {code: 'no-target', message: /lora_bias, but/});
});

test('an average of adapters prints no warning', async t => {
	const sources = [1, 2].map(() => changedCopy(t, 'half-file', {}));
	const options = {sources, destination: '/nowhere', verify: true};
	const {warnings} = await prepareAverage(sources.map(source => openCheckpoint(source)), options, control);
	t.deepEqual(warnings, []);
});

test('a NaN in an adapter, a quantised base and a plain model are refused', async t => {
	const withNan = added(`${query}.lora_A.weight`, f32([2, 8], new Float32Array(16).fill(Number.NaN, 15)));
	const broken = prepareMerge(changedCopy(t, 'half-file', {}, withNan));
	await t.throwsAsync(broken, {code: 'non-finite-adapter', message: /lora_A\.weight holds a NaN/});

	const base = makeTree(t);
	fs.cpSync(baseOf('half-file'), base, {recursive: true});
	const config = {...readJson(base, 'config.json'), quantization_config: {quantization_mode: 'online'}};
	writeTree(base, {'config.json': JSON.stringify(config)});
	await t.throwsAsync(prepareMerge('half-file', {base}), {code: 'quantised-base'});
	await t.throwsAsync(prepareMerge(baseOf('half-file')), {code: 'not-an-adapter'});
});

test('a start that changed the base is merged from a state that holds that base', async t => {
	await t.notThrowsAsync(prepareMerge(changedCopy(t, 'saved-modules', {init_lora_weights: 'pissa'})));
});

test('of several adapters, one must be picked, and it does not take the config of another', async t => {
	const twice = all => ({...renamed(/weight$/, 'default.weight')(all), ...renamed(/weight$/, 'other.weight')(all)});
	const source = changedCopy(t, 'half-file', {}, twice);
	await t.throwsAsync(prepareMerge(source), {code: 'several-adapters', message: /default, other/});
	await t.throwsAsync(prepareMerge(source, {adapter: 'third'}), {code: 'unknown-adapter'});
	await t.throwsAsync(prepareMerge(source, {adapter: 'other'}), {code: 'unknown-alpha'});
	await t.notThrowsAsync(prepareMerge(source, {adapter: 'default'}));
});

test('the adapter\'s tokenizer wins over the base\'s, and its model card is left behind', async t => {
	const base = makeTree(t, {'tokenizer.json': '{}', 'tokenizer_config.json': '{}', 'chat_template.jinja': 'old'});
	fs.cpSync(baseOf('half-file'), base, {recursive: true});
	const source = changedCopy(t, 'half-file', {});
	const settings = '{"chat_template": "new"}';
	writeTree(source, {'tokenizer.json': '[1]', 'tokenizer_config.json': settings, 'README.md': 'An adapter'});
	const home = await writeAll(t, {out: await prepareMerge(source, {base})});
	t.deepEqual(readJson(home, 'out/tokenizer.json'), [1]);
	t.deepEqual(filesIn(home, 'out'), [...filesIn(baseOf('half-file')), 'tokenizer.json', 'tokenizer_config.json']);
});

async function prepareMean(sources, options) {
	const inputs = sources.map(source => openCheckpoint(path.resolve(source)));
	return prepareAverage(inputs, {destination: '/nowhere', sources, dtype: 'F32', verify: true, ...options}, control);
}

test('an average with --merge-lora is the average of the merged models', async t => {
	const names = ['patterns', 'dora', 'biases'];
	const merged = await writeAll(t, await byName(names, async name => prepareMerge(name, {dtype: 'F32'})));
	const home = await writeAll(t, {
		inOnePass: await prepareMean(names, {mergeLora: true}),
		inTwo: await prepareMean(names.map(name => path.join(merged, name))),
	});
	t.deepEqual(readModel(path.join(home, 'inOnePass')), readModel(path.join(home, 'inTwo')));
});

test('an average of adapters needs one scale', async t => {
	await t.notThrowsAsync(prepareMean(['half-file', changedCopy(t, 'half-file', {lora_dropout: 0.5})]));
	const others = [{lora_alpha: 6}, {use_rslora: true}, {alpha_pattern: {q_proj: 1}}];
	await Promise.all(others.map(async settings =>
		t.throwsAsync(prepareMean(['half-file', changedCopy(t, 'half-file', settings)]), {code: 'different-scales'})));
});

test('an adapter is described by its tensors, by its config, or as far as it can be', t => {
	const summary = describeAdapter(openCheckpoint(path.join(root, 'dora')));
	t.is(formatAdapter(summary), 'DoRA rank 2, alpha 5, on down_proj, embed_tokens, q_proj; base bases/llama');
	t.deepEqual(describeAdapterConfig(path.join(root, 'dora')), {...summary, holds_base: null});
	const bare = describeAdapter(openCheckpoint(changedCopy(t, 'saved-modules', null)));
	t.like(bare, {rank: 2, alpha: null, targets: ['q_proj'], base: null, holds_base: true});
	t.is(describeAdapter(openCheckpoint(baseOf('dora'))), undefined);
});

test('a base is found in the Hugging Face cache by its id, and is never a destination', async t => {
	const repository = 'hub/models--lab--tiny';
	const home = makeTree(t, {[`${repository}/refs/main`]: 'abc123'});
	const snapshot = path.join(home, repository, 'snapshots/abc123');
	fs.cpSync(baseOf('half-file'), snapshot, {recursive: true});
	Object.assign(process.env, {HF_HUB_CACHE: '', HUGGINGFACE_HUB_CACHE: '', HF_HOME: home});
	t.is(findInHubCache('lab/tiny', 'abc123'), snapshot);
	t.is(findInHubCache('lab/tiny', 'v2'), undefined);
	Object.assign(process.env, {SCRATCH: home, HF_HOME: '$SCRATCH'});
	t.like(await ckptopJson(['verify', 'lab/tiny']), {path: snapshot});

	const source = changedCopy(t, 'half-file', {base_model_name_or_path: 'lab/tiny'});
	const [result] = await Promise.all([
		ckptopJson(['export', source, path.join(home, 'out'), '--merge-lora']),
		refuses(t, ['export', source, snapshot, '--merge-lora', '--base', 'lab/tiny', '--overwrite'], /input/),
		refuses(t, ['export', source, path.join(home, 'b'), '--base', 'lab/tiny'], /belongs to --merge/, {code: 2}),
	]);
	t.like(result.lora, {rank: 2, alpha: 5, merged_into: snapshot});
	t.is(hashOf(home, 'out/model.safetensors'), cases['half-file'].sha256);
});

test('a state with trained biases but no frozen weights takes those from the base', async t => {
	const source = changedCopy(t, 'biases', {}, renamed(/(?<=lora_[AB]\.)/, 'default.'));
	const home = await writeAll(t, {out: await prepareMerge(source)});
	t.is(hashOf(home, 'out', 'model.safetensors'), cases.biases.sha256);
});

test('of several PeftModels in one state, --strip-prefix must pick one', async t => {
	const beside = all => ({...renamed(/^/, 'ema.')(all), ...renamed(/^/, 'model.')(all)});
	const source = changedCopy(t, 'half-file', {}, beside);
	await t.throwsAsync(prepareMerge(source), {code: 'ambiguous-prefix', message: /"ema\." and "model\."/});
	const home = await writeAll(t, {out: await prepareMerge(source, {stripPrefix: 'model.'})});
	t.is(hashOf(home, 'out', 'model.safetensors'), cases['half-file'].sha256);
});

test('a resized vocabulary merges under the trained model\'s config, and is in the config of any format', async t => {
	const trained = JSON.stringify({...readJson(baseOf('resized'), 'config.json'), vocab_size: 23});
	const home = await writeAll(t, {
		given: await prepareMerge('resized', {config: makeTree(t, {'config.json': trained})}),
		torch: await prepareMerge('resized', {to: 'torch'}),
		dcp: await prepareMerge('resized', {to: 'dcp'}),
	});
	t.is(hashOf(home, 'given', 'model.safetensors'), cases.resized.sha256);
	t.is(readJson(home, 'torch', 'config.json').vocab_size, 23);
	t.is(readJson(home, 'dcp', 'config.json').vocab_size, 23);
});

test('an adapter gets peft\'s file name as a torch file, and where it adapts only an embedding', async t => {
	const onEmbedding = changedCopy(t, 'half-file', {}, () => ({
		'base_model.model.model.embed_tokens.lora_embedding_A.default': f32([2, 20], new Float32Array(40)),
		'base_model.model.model.embed_tokens.lora_embedding_B.default': f32([8, 2], new Float32Array(16)),
	}));
	fs.renameSync(path.join(onEmbedding, 'adapter_model.safetensors'), path.join(onEmbedding, 'model.safetensors'));
	const home = await writeAll(t, {
		torch: await prepare('half-file', {to: 'torch'}),
		embedding: await prepare(onEmbedding, {adapterOnly: true}),
	});
	t.deepEqual(filesIn(home, 'torch'), ['adapter_config.json', 'adapter_model.bin']);
	t.deepEqual(filesIn(home, 'embedding'), ['adapter_config.json', 'adapter_model.safetensors']);
});

/** The numbers in a float32 or bfloat16 tensor. */
function valuesOf({dtype, data}) {
	const {buffer} = Uint8Array.from(data);
	const widened = () => Uint32Array.from(new Uint16Array(buffer), bits => bits * 0x1_00_00).buffer;
	return [...new Float32Array(dtype === 'F32' ? buffer : widened())];
}

const mapValues = (pattern, change) => tensors => Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [
	name,
	pattern.test(name) ? f32(tensor.shape, valuesOf(tensor).map((value, at, all) => change(value, at, all))) : tensor,
]));

function assertClose(t, actual, expected, tolerance = 1e-6) {
	t.is(actual.length, expected.length);
	t.true(actual.every((value, index) => Math.abs(value - expected[index]) <= tolerance), `${actual} ≉ ${expected}`);
}

/** The base's q_proj plus `scale` times the adapter's product, in float64. */
function updatedQuery(source, scale) {
	const {tensors} = readSafetensors(path.resolve(source, 'adapter_model.safetensors'));
	const [down, up] = ['A', 'B'].map(factor => valuesOf(tensors[`base_model.model.${query}.lora_${factor}.weight`]));
	return valuesOf(readModel(baseOf('half-file'))[`${query}.weight`]).map((weight, at) => {
		const [row, column] = [Math.floor(at / 8), at % 8];
		return weight + (scale * ((up[row * 2] * down[column]) + (up[(row * 2) + 1] * down[8 + column])));
	});
}

const queryIn = (...parts) => valuesOf(readModel(path.join(...parts))[`${query}.weight`]);

test('a merge in float32 is never rounded to the base\'s bfloat16, and --lora-scale multiplies it', async t => {
	const out = path.join(makeTree(t), 'out');
	const words = ['export', path.join(root, 'half-file'), out, '--merge-lora', '--dtype', 'float32'];
	const result = await ckptopJson([...words, '--lora-scale', '-0.5']);
	assertClose(t, queryIn(out), updatedQuery('half-file', -1.25));
	t.like(result.lora, {scale: -1.25, lora_scale: -0.5, update_kept: 1, merged_into: baseOf('half-file')});
	t.regex(result.remarks[0], /^Merged LoRA rank 2.* into .*llama, at a scale of -1\.25/);
	t.deepEqual(result.warnings, []);
});

test('an update that rounding would mostly lose needs a dtype, and the share that survives is reported', async t => {
	const faint = changedCopy(t, 'half-file', {}, mapValues(/lora_B/, value => value / 1000));
	await t.throwsAsync(prepareMerge(faint), {code: 'update-lost', message: /'float32'.*'bfloat16'/});

	const accepted = await prepareMerge(faint, {dtype: 'BF16'});
	const [exact, rounded] = [updatedQuery(faint, 2.5), queryIn(await writeAll(t, {accepted}), 'accepted')];
	const distance = values => Math.hypot(...values.map((value, index) => value - exact[index]));
	const kept = 1 - (distance(rounded) / distance(queryIn(baseOf('half-file'))));
	assertClose(t, [accepted.details.lora.update_kept], [kept], 1e-3);
});

test('an untrained adapter is refused, unless something that it brings whole was trained', async t => {
	const zeroed = mapValues(/lora_B|lora_embedding_A/, () => 0);
	await Promise.all(['half-file', 'dora', 'experts'].map(async name =>
		t.throwsAsync(prepareMerge(changedCopy(t, name, {}, zeroed)), {code: 'untrained-adapter'})));
	await t.notThrowsAsync(prepareMerge(changedCopy(t, 'tokens', {}, zeroed)));
	await t.notThrowsAsync(prepareMerge(changedCopy(t, 'dora', {}, zeroed), {allow: ['untrained-adapter']}));
});

test('adapters as other programs and older releases save them merge as peft\'s own do', async t => {
	// Three experts, of rank 2.
	const grouped = mapValues(/experts.*lora_B/, (_, at, all) =>
		all[at - (at % 6) + (at % 2 * 3) + Math.floor(at % 6 / 2)]);
	const nested = {parameters: {down_proj: {lora_B_layout: 'grouped_by_expert', num_experts: 3}}};
	const variants = {
		note: ['half-file', {unsloth_training_method: 'lora'}],
		rankMajor: ['experts-square', {lora_B_layout: 'rank_major', auto_mapping: {unsloth_fixed: true}}],
		marked: ['experts-square', {lora_B_layout: 'grouped_by_expert'}, grouped],
		markedInMapping: ['experts-square', {auto_mapping: {unsloth_fused_expert_lora: nested}}, grouped],
		unmarked: ['experts-square', {auto_mapping: {unsloth_fixed: true}}, grouped],
		unlistedHead: ['classifier', {modules_to_save: null}],
		textOnly: ['disk-names', {}, renamed('language_model.model.', 'model.')],
	};
	const merges = await byName(Object.keys(variants), async key => prepareMerge(changedCopy(t, ...variants[key])));
	const home = await writeAll(t, merges);
	for (const [key, [name]] of Object.entries(variants)) {
		t.is(hashOf(home, key, 'model.safetensors'), cases[name].sha256, `In ${key}`);
	}

	const unknown = changedCopy(t, 'experts-square', {lora_B_layout: 'novel'});
	await t.throwsAsync(prepareMerge(unknown), {code: 'unsupported-setting'});
});

test('weights beside an adapter are merged or carried, and unknown ones are refused', async t => {
	const [norm, head] = [f32([8], [1, 2, 3, 4, 5, 6, 7, 8]), safetensors({'v_head.summary.bias': f32([1], [2])})];
	const source = changedCopy(t, 'half-file', {});
	writeTree(source, {
		'trainer_state.json': '{}',
		'additional_config.json': '{}',
		'vit.safetensors': safetensors({'base_model.model.model.norm.weight': norm}),
		'value_head.safetensors': head,
	});
	const home = await writeAll(t, {out: await prepareMerge(source, {dtype: 'F32'})});
	t.deepEqual(readModel(path.join(home, 'out'))['model.norm.weight'], norm);
	t.is(hashOf(home, 'out/value_head.safetensors'), sha256(head));
	t.false(filesIn(home, 'out').includes('vit.safetensors'));

	writeTree(source, {'projector.safetensors': safetensors({weight: norm})});
	await t.throwsAsync(prepareMerge(source), {code: 'unknown-weights', message: /projector\.safetensors/});
	await t.throwsAsync(prepareMerge(path.join(source, 'adapter_model.safetensors')), {code: 'unknown-weights'});
	const {warnings} = await prepareMerge(source, {allow: ['unknown-weights']});
	t.regex(warnings.join(' '), /projector\.safetensors/);

	const withFolders = changedCopy(t, 'half-file', {});
	writeTree(withFolders, {'merged/model.safetensors': head, 'merged/config.json': '{}'});
	await t.notThrowsAsync(prepareMerge(withFolders));
	writeTree(withFolders, {'probe/model.safetensors': head});
	await t.throwsAsync(prepareMerge(withFolders), {code: 'unknown-weights', message: /: probe\/model/});
});

test('a value head in a training state stays in the model, and other weights there are refused', async t => {
	const withOutside = name => all => ({...renamed(/^/, 'pretrained_model.')(all), [name]: f32([1], [2])});
	const critic = await prepareMerge(changedCopy(t, 'half-file', {}, withOutside('v_head.summary.bias')));
	t.deepEqual(readModel(path.join(await writeAll(t, {critic}), 'critic'))['v_head.summary.bias'], f32([1], [2]));
	const other = changedCopy(t, 'half-file', {}, withOutside('probe.weight'));
	await t.throwsAsync(prepareMerge(other), {code: 'unknown-weights'});
	await t.throwsAsync(prepare(other, {adapterOnly: true}), {code: 'unknown-weights'});
});

for (const name of ['patterns', 'float16', 'biases', 'experts', 'experts-square']) {
	test(`the mean of adapters with ${name} is an adapter that has the mean of their updates`, async t => {
		const other = changedCopy(t, name, {}, mapValues(/lora_/, (value, at) => Math.sin(value + at) / 4));
		const options = {weights: [1, 2], dtype: 'F32'};
		const means = await writeAll(t, {adapter: await prepareMean([name, other], options)});
		const home = await writeAll(t, {
			actual: await prepareMerge(path.join(means, 'adapter'), {dtype: 'F32'}),
			expected: await prepareMean([name, other], {...options, mergeLora: true}),
		});
		const [actual, expected] = ['actual', 'expected'].map(folder =>
			Object.values(readModel(path.join(home, folder))).flatMap(tensor => valuesOf(tensor)));
		assertClose(t, actual, expected);
	});
}

test('adapters whose mean is no adapter are refused, and --mean-of-factors keeps the rank', async t => {
	await Promise.all(['dora', 'saved-modules'].map(async name =>
		t.throwsAsync(prepareMean([name, changedCopy(t, name, {})]), {code: 'no-exact-mean'})));
	const copy = changedCopy(t, 'dora', {});
	const home = await writeAll(t, {out: await prepareMean(['dora', copy], {meanOfFactors: true, dtype: undefined})});
	t.deepEqual(readJson(home, 'out/adapter_config.json'), readJson(copy, 'adapter_config.json'));
	const [mean, input] = [path.join(home, 'out'), copy].map(each => path.join(each, 'adapter_model.safetensors'));
	t.deepEqual(readSafetensors(mean).tensors, readSafetensors(input).tensors);
});

test('an adapter that TRL trained on a base loaded in 4 bits merges only into a base that is named', async t => {
	const name = Object.keys(cases)[0];
	const instance = (module, className, state) =>
		Object.assign(new Instance(new Global(module, className), [], true), {state: dict(state)});
	const trainedWith = async isQuantised => {
		const adapter = changedCopy(t, name, {base_model_name_or_path: baseOf(name)});
		const config = instance('transformers.utils.quantization_config', 'BitsAndBytesConfig', {
			_load_in_8bit: false, _load_in_4bit: isQuantised,
		});
		const settings = {model_init_kwargs: dict({quantization_config: config})};
		await saveArchive(path.join(adapter, 'training_args.bin'), instance('trl.trainer', 'SFTConfig', settings));
		return adapter;
	};

	const adapter = await trainedWith(true);
	const refusal = await t.throwsAsync(prepareMerge(adapter));
	t.like(refusal, {code: 'base-not-quantised', fields: {bits: 4}});
	t.like(await prepareMerge(adapter, {base: baseOf(name)}), {details: {lora: {merged_into: baseOf(name)}}});
	t.like(await prepareMerge(await trainedWith(false)), {details: {lora: {merged_into: baseOf(name)}}});
});
