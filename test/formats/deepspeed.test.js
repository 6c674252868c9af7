import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {editArchive, fingerprint, load} from '../helpers/archives.js';
import {ckptopJson} from '../helpers/cli.js';
import {digested, slotsOf} from '../helpers/engine.js';
import {assemble, fixturePath, planReshard, reshard, verify} from '../helpers/formats.js';
import {bytesOf, f32, readModel} from '../helpers/safetensors.js';
import {copyOfFixture} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {Global, asDict, dict, lookUp, tuple} from '#source/formats/codecs/pickle/values.js';
import {Storage} from '#source/formats/codecs/torch/storage.js';
import {viewOf} from '#source/formats/codecs/torch/views.js';
import {literalTensor} from '#source/formats/codecs/torch/write.js';
import {layOutSlice} from '#source/formats/deepspeed/partitions.js';
import {openCheckpoint, requireConvertible} from '#source/saves/open.js';

const modelFile = (source, rank) => path.join(source, `zero_pp_rank_${rank}_mp_rank_00_model_states.pt`);
const optimizerFile = (source, rank) => path.join(source, `zero_pp_rank_${rank}_mp_rank_00_optim_states.pt`);
const sharedModelFile = source => path.join(source, 'mp_rank_00_model_states.pt');
const variantWeights = JSON.parse(fs.readFileSync(fixturePath('deepspeed-variants/weights.json'), 'utf8'));

function assertUnsupported(t, source, message) {
	t.throws(() => requireConvertible(openCheckpoint(source)), {code: 'unsupported-layout', message});
}

for (const [name, allow] of Object.entries({'deepspeed-zero2': [], 'deepspeed-zero3': ['frozen-parameters']})) {
	test(`${name} becomes a universal checkpoint with the same tensors`, async t => {
		const {source, out, weights, optimizer} = copyOfFixture(t, name);
		const receipt = await reshard(source, out, {allow});
		t.is(receipt.warnings.length, allow.length);
		t.is(receipt.lossless, allow.length === 0);
		t.is(fs.readFileSync(path.join(out, 'latest_universal'), 'utf8'), 'global_step2');

		const universal = openCheckpoint(out);
		t.deepEqual(universal.loadFaults().map(({code}) => code), allow);
		t.deepEqual(await digested(universal.weights), weights);
		t.like(await digested(universal.optimizer.map(({tensor}) => tensor)), slotsOf(optimizer));

		fs.rmSync(sharedModelFile(path.join(out, 'global_step2')));
		t.like(openCheckpoint(out).problems[0], {status: 'incomplete'});
	});
}

for (const [name, weights] of Object.entries(variantWeights)) {
	test(`the weights of the ${name} save are those of zero_to_fp32`, async t => {
		const checkpoint = requireConvertible(openCheckpoint(fixturePath(`deepspeed-variants/${name}`)));
		t.deepEqual(await digested(checkpoint.weights), weights);
	});
}

test('a universal checkpoint that lacks a moment or a whole parameter is incomplete', t => {
	for (const name of ['down.bias/exp_avg.pt', 'down.bias']) {
		const {source} = assemble(t, {'.': 'deepspeed-variants/universal2/global_step2'});
		fs.rmSync(path.join(source, 'zero', name), {recursive: true});
		t.is(openCheckpoint(source).problems[0].status, 'incomplete');
	}
});

test('universal output has a param group for each elastic group, the buffers and the loss scale', async t => {
	const {source, out} = assemble(t, {'.': 'deepspeed-variants/elastic/global_step2'}, 'tag');
	await reshard(source, out);
	const state = load(path.join(out, 'tag/zero/optimizer_state.pt'));
	const original = load(path.join(source, 'bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt'));
	t.deepEqual(state.get('param_groups'), [new Map()]);
	t.deepEqual(state.get('loss_scaler'), lookUp(original, 'optimizer_state_dict', 'loss_scaler'));

	const bufferIn = file => fingerprint(lookUp(load(file), 'module', 'scale'));
	for (const file of [sharedModelFile(path.join(out, 'tag')), modelFile(path.join(out, 'tag'), 0)]) {
		t.is(bufferIn(file), bufferIn(sharedModelFile(source)));
	}

	t.throws(() => planReshard(source, {toSharded: true, worldSize: 2}), {message: /elastic_checkpoint/});
});

async function withSettings(t, settings) {
	const {source} = copyOfFixture(t, 'deepspeed-zero1');
	await editArchive(sharedModelFile(source), root => {
		const config = root.get('ds_config');
		config.set('zero_optimization', new Map([...config.get('zero_optimization'), ...dict(settings)]));
	});
	return source;
}

test('a setting that is unknown or moves bytes is refused by name, unless it is off', async t => {
	assertUnsupported(t, await withSettings(t, {mics_shard_size: 2}), /mics_shard_size, which partitions/);
	assertUnsupported(t, await withSettings(t, {interleave_groups: true}), /interleave_groups.*does not know/);

	const harmless = {mics_shard_size: -1, interleave_groups: false, stage3_max_live_parameters: 5, overlap_comm: true};
	t.is(openCheckpoint(await withSettings(t, harmless)).unconvertible, undefined);
});

test('round_robin_gradients is refused, since DeepSpeed would load the result scrambled', async t => {
	const source = await withSettings(t, {round_robin_gradients: true});
	t.throws(() => planReshard(source), {code: 'round-robin-gradients'});
	const {details} = planReshard(source, {allow: ['round-robin-gradients']});
	t.like(details, {lossless: false, components: {weights: 'at-risk'}});
});

test('if the config was a path, round_robin_gradients is known by the order of the parameters', async t => {
	const {source} = copyOfFixture(t, 'deepspeed-zero1');
	await editArchive(sharedModelFile(source), root => root.set('ds_config', 'ds_config.json'));
	t.true(planReshard(source).details.lossless);

	await editArchive(sharedModelFile(source), root => {
		root.set('module', new Map([...asDict(root.get('module'))].toReversed()));
	});
	t.throws(() => planReshard(source), {code: 'round-robin-gradients'});
});

// DeepSpeed saves such a group's weight with one element, and each of its moments with two.
test('a param group of one scalar has partitions of two elements', t => {
	const group = {parameters: [{name: 'logit_scale', shape: []}], paddings: [0], firstLength: 1};
	t.deepEqual([0, 1].map(rank => layOutSlice(group, rank, 2).lengths), [[2, 1], [2, 0]]);
});

test('an unknown key in the optimizer files is refused by name', async t => {
	const {source} = copyOfFixture(t, 'deepspeed-zero1');
	await editArchive(optimizerFile(source, 0), root => root.get('optimizer_state_dict').set('group_offsets', [8]));
	assertUnsupported(t, source, /the key group_offsets/);
});

test('a rank from another save is found by its step, and a rank beyond the world size is ignored', async t => {
	const {source} = copyOfFixture(t, 'deepspeed-zero1');
	fs.copyFileSync(optimizerFile(source, 1), optimizerFile(source, 2));
	t.like(openCheckpoint(source), {worldSize: 2, problems: []});

	await editArchive(optimizerFile(source, 1), root => {
		const slots = lookUp(root, 'optimizer_state_dict', 'base_optimizer_state', 'state', 0);
		slots.set('step', literalTensor(Float32Array.of(3), []));
	});
	t.like(openCheckpoint(source).problems[0], {status: 'incomplete', rank: 1});
});

test('with NVMe offload, each rank needs its swap files, and the save is not converted', async t => {
	const {source} = copyOfFixture(t, 'deepspeed-zero3');
	// As stage 3 does it: the flat group is left empty, and its bytes go to a file named after its ds_id.
	await Promise.all([0, 1, 2].map(async rank => editArchive(optimizerFile(source, rank), root => {
		const [group] = lookUp(root, 'optimizer_state_dict', 'fp32_flat_groups');
		const name = `offloaded_tensors/rank0${rank}/${group.arguments[3].get('ds_id')}.tensor.swp`;
		writeTree(source, {[name]: Buffer.alloc(1024)});
		group.arguments[2].items[2] = tuple(0);
	})));
	t.like(await verify(source), {status: 'ok'});
	assertUnsupported(t, source, /NVMe/);

	const directory = path.join(source, 'offloaded_tensors/rank01');
	fs.truncateSync(path.join(directory, fs.readdirSync(directory)[0]), 8);
	t.like(openCheckpoint(source).problems[0], {status: 'incomplete', rank: 1});
});

test('AutoEP is refused by name, though its files are named like any of stage 3', async t => {
	const {source} = copyOfFixture(t, 'deepspeed-zero3');
	await editArchive(modelFile(source, 0), root => {
		root.set('ds_autoep_layers', [dict({checkpoint_format: 'zero3_partitioned'})]).set('num_experts', [2]);
	});
	assertUnsupported(t, source, /AutoEP/);
});

test('a NaN in stage 3\'s padding is not scanned, and one beside it is', async t => {
	const {source} = copyOfFixture(t, 'deepspeed-zero3');
	const file = optimizerFile(source, 2);
	// With the last parameter one element shorter, the last element of the last rank's partition is padding.
	await editArchive(modelFile(source, 0), root => {
		const shapes = lookUp(root, 'param_shapes').at(-1).entries;
		t.deepEqual(shapes.get('down.bias').arguments, [tuple(6)]);
		shapes.set('down.bias', tuple(5));
	});
	const putNan = async fromEnd => editArchive(file, root => {
		const {storage} = viewOf(lookUp(root, 'optimizer_state_dict', 'fp32_flat_groups').at(-1), file, 'group');
		const data = fs.readFileSync(file).subarray(storage.offset, storage.offset + storage.length);
		data.writeFloatLE(Number.NaN, data.length - (4 * fromEnd));
		storage.content = {kind: 'bytes', data};
	});

	await putNan(1);
	t.like(await verify(source), {status: 'ok'});
	await putNan(2);
	t.like(await verify(source), {status: 'non-finite', problems: [{tensor: 'down.bias', rank: 2}]});
});

test('a buffer in half precision is widened, as by zero_to_fp32', async t => {
	const {source, out} = copyOfFixture(t, 'deepspeed-zero3');
	await editArchive(modelFile(source, 0), root => {
		const storage = new Storage('', new Global('torch', 'BFloat16Storage'), 'cpu', 6);
		const halves = Uint16Array.of(0x3F_80, 0xC0_00, 0, 0x3F_00, 0x40_40, 0x80_00);
		storage.content = {kind: 'bytes', data: bytesOf(halves)};
		lookUp(root, 'module', 'scale').arguments[0] = storage;
	});
	await ckptopJson(['export', source, out]);
	t.deepEqual(readModel(out).scale, f32([6], [1, -2, 0, 0.5, 3, -0]));
});

test('inside a Trainer\'s directory, it needs the Trainer\'s marker', async t => {
	const {source, home, weights} = copyOfFixture(t, 'deepspeed-zero1');
	const outer = path.join(home, 'checkpoint-2');
	fs.cpSync(source, path.join(outer, 'global_step2'), {recursive: true});
	t.like(await verify(outer), {status: 'incomplete', problems: [{file: 'trainer_state.json'}]});

	writeTree(outer, {'trainer_state.json': '{"global_step": 2, "log_history": [{"loss": 3.5}, {"eval_loss": 4}]}'});
	const checkpoint = openCheckpoint(outer);
	t.like(checkpoint, {format: 'deepspeed', loss: 3.5});
	t.deepEqual(await digested(checkpoint.weights), weights);
});

// For each kind of parallelism, the files to copy and their new names.
const parallel = {
	'model-parallel': names => names.map(name => [name, name.replace('mp_rank_00', 'mp_rank_01')]),
	'pipeline-parallel': ([name]) => [[name, 'layer_01-model_00-model_states.pt']],
	'expert-parallel': ([name]) => [[name, 'layer_0_expert_1_mp_rank_00_model_states.pt']],
};

for (const [kind, copies] of Object.entries(parallel)) {
	test(`a ${kind} layout is verified, and refused by name`, async t => {
		const {source} = copyOfFixture(t, 'deepspeed-zero1');
		const added = copies(fs.readdirSync(source)).map(names => names.map(name => path.join(source, name)));
		for (const [from, to] of added) {
			fs.copyFileSync(from, to);
		}

		t.like(await verify(source), {status: 'ok', evidence: 'crc32'});
		assertUnsupported(t, source, new RegExp(kind));

		const [[, file]] = added;
		const [weight] = asDict(lookUp(load(file), 'module')).values();
		const {storage} = viewOf(weight, file, 'weight');
		fs.writeFileSync(file, fs.readFileSync(file).fill(1, storage.offset, storage.offset + 4));
		t.like(await verify(source), {status: 'corrupt', problems: [{file: path.basename(file)}]});
	});
}

test('a missing expert makes a save incomplete', async t => {
	const {source} = copyOfFixture(t, 'deepspeed-zero1');
	await editArchive(sharedModelFile(source), root => root.set('num_experts', [2]));
	fs.copyFileSync(sharedModelFile(source), path.join(source, 'layer_0_expert_0_mp_rank_00_model_states.pt'));
	t.regex(openCheckpoint(source).problems[0].message, /layer_0_expert_1_\S+ is missing/);
});
