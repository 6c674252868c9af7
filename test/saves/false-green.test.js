// Saves whose every checksum is right, and which still cannot be loaded or trained on.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {saveArchive} from '../helpers/engine.js';
import {verify} from '../helpers/formats.js';
import {makeTree} from '../helpers/tree.js';
import {Float, Global, Instance, dict, tuple} from '#source/formats/codecs/pickle/values.js';
import {literalTensor} from '#source/formats/codecs/torch/write.js';
import {openCheckpoint} from '#source/saves/open.js';
import {openSave} from '#source/saves/save.js';
import {readSaveMetadata} from '#source/runs/save-metadata.js';

function adapterOf(t, shapes, config = {}) {
	let end = 0;
	const header = JSON.stringify(Object.fromEntries(Object.entries(shapes).map(([factor, shape]) => {
		const offsets = [end, end + (shape[0] * shape[1] * 4)];
		end = offsets[1];
		const module = factor.endsWith('2') ? 'v' : 'q';
		return [`base_model.model.${module}.lora_${factor[0]}.weight`, {dtype: 'F32', shape, data_offsets: offsets}];
	})));
	const length = Buffer.alloc(8);
	length.writeUInt32LE(header.length);
	return makeTree(t, {
		'adapter_config.json': JSON.stringify({peft_type: 'LORA', r: 4, ...config}),
		'adapter_model.safetensors': Buffer.concat([length, Buffer.from(header), Buffer.alloc(end)]),
	});
}

test('an adapter\'s factors must fit each other and its config', t => {
	const statusOf = (...parts) => openSave(adapterOf(t, ...parts)).problems[0]?.status;
	t.is(statusOf({A: [4, 16], B: [16, 4]}), undefined);
	t.is(statusOf({A: [2, 16], B: [16, 2]}, {rank_pattern: {q: 2}}), undefined);
	t.is(statusOf({A: [12, 16], B: [16, 12]}, {target_parameters: ['q']}), undefined);
	t.is(statusOf({A: [2, 16], B: [8, 4]}), 'corrupt');
	t.is(statusOf({A: [2, 16], B: [16, 2]}), 'corrupt');
	t.is(statusOf({B: [16, 4]}), 'corrupt');

	const sound = {A: [4, 16], B: [16, 4]};
	t.is(statusOf(sound, {target_modules: ['q', 'absent'], modules_to_save: ['classifier', 'score']}), undefined);
	for (const config of [{target_modules: ['k']}, {use_dora: true}, {modules_to_save: ['lm_head']}]) {
		t.is(statusOf(sound, config), 'corrupt', `with ${Object.keys(config)}`);
	}
});

/** As NumPy pickles an array. */
function numpyArray(type, values) {
	const array = new Instance(new Global('numpy._core.multiarray', '_reconstruct'), []);
	const dtype = new Instance(new Global('numpy', 'dtype'), [type, false, true]);
	array.state = tuple(1, tuple(values.length), dtype, false, new Uint8Array(values.buffer));
	return array;
}

const modelWith = value => dict({weight: literalTensor(Float32Array.of(value), [1, 1])});

test('a NaN in a NumPy array is found, and the same bits in an integer array are not one', async t => {
	const arrays = [
		['f4', Float32Array.of(1, Number.NaN), 'non-finite'],
		['f8', Float64Array.of(1, Number.NaN), 'non-finite'],
		['f2', Uint16Array.of(0, 0x7E_00), 'non-finite'],
		['f8', Float64Array.of(1, Infinity), 'ok'],
		['u4', Float32Array.of(1, Number.NaN), 'ok'],
	];
	const verdicts = await Promise.all(arrays.map(async ([type, values]) => {
		const state = dict({model: modelWith(1), statistics: tuple(numpyArray(type, values))});
		return verify(await saveArchive(path.join(makeTree(t), 'ckpt_1.pt'), state));
	}));
	t.deepEqual(verdicts.map(({status}) => status), arrays.map(array => array[2]));
});

test('a NaN in an object that DCP pickled is found', async t => {
	const fixtures = path.join(import.meta.dirname, '../fixtures/dcp-objects');
	const verdicts = await Promise.all(['finite', 'numpy', 'tensor'].map(name => verify(path.join(fixtures, name))));
	t.deepEqual(verdicts.map(({status}) => status), ['ok', 'non-finite', 'non-finite']);
});

test('plain weights in a file for each rank are converted only if they are copies', async t => {
	const run = makeTree(t);
	const files = [[1, 0, 1], [1, 1, 1], [2, 0, 1], [2, 1, 2], [3, 0, 1], [3, 2, 1]];
	await Promise.all(files.map(([step, rank, value]) =>
		saveArchive(path.join(run, `ckpt_step${step}_rank${rank}.pt`), dict({model: modelWith(value)}))));
	const [copies, shards, gap] = [1, 2, 3].map(step => openCheckpoint(path.join(run, `ckpt_step${step}_rank0.pt`)));
	t.like(copies, {worldSize: 2, unconvertible: undefined});
	t.regex(shards.unconvertible, /ranks hold different weights/);
	t.like(gap.problems, [{status: 'incomplete', rank: 1}]);
});

test('a save of Megatron whose metadata.json was cut short is incomplete', t => {
	const run = makeTree(t);
	fs.cpSync(path.join(import.meta.dirname, '../fixtures/native/megatron-qwen2/run'), run, {recursive: true});
	fs.truncateSync(path.join(run, 'iter_0000020/metadata.json'), 20);
	t.like(openSave(path.join(run, 'iter_0000020')).problems, [{status: 'incomplete'}]);
});

test('a Trainer\'s save needs its adapter\'s config, and a whole ref/ that fits its own', t => {
	const statusAfter = change => {
		const save = path.join(makeTree(t), 'checkpoint-3');
		fs.cpSync(path.join(import.meta.dirname, '../fixtures/trainers/trl/run/checkpoint-3'), save, {recursive: true});
		change(name => path.join(save, name));
		return openSave(save).problems[0]?.status;
	};

	t.is(statusAfter(at => fs.rmSync(at('adapter_config.json'))), 'incomplete');
	t.is(statusAfter(at => fs.rmSync(at('ref/adapter_model.safetensors'))), 'incomplete');
	const otherRank = '{"peft_type": "LORA", "r": 8}';
	t.is(statusAfter(at => fs.writeFileSync(at('ref/adapter_config.json'), otherRank)), 'corrupt');
});

test('an adapter that lacks a module which its sibling has is incomplete', async t => {
	const run = makeTree(t);
	const factors = {A: [4, 16], B: [16, 4]};
	fs.cpSync(adapterOf(t, {...factors, A2: [4, 16], B2: [16, 4]}), path.join(run, 'step_1'), {recursive: true});
	fs.cpSync(adapterOf(t, factors), path.join(run, 'step_2'), {recursive: true});
	t.like(await verify(path.join(run, 'step_1')), {status: 'ok'});
	t.like(await verify(path.join(run, 'step_2')), {status: 'incomplete'});
});

test('a NaN among a save\'s metrics does it no harm', async t => {
	const metrics = dict({
		iou: numpyArray('f4', Float32Array.of(Number.NaN)),
		dice: literalTensor(Float32Array.of(Number.NaN), [1]),
	});
	const save = await saveArchive(path.join(makeTree(t), 'ckpt_1.pt'), dict({model: modelWith(1), metrics}));
	t.like(await verify(save), {status: 'ok'});
});

/** A run of these files, each a state dict or text, written an hour ago. */
async function loopRun(t, files) {
	const run = makeTree(t);
	await Promise.all(Object.entries(files).map(async ([name, content]) => {
		const file = path.join(run, name);
		fs.mkdirSync(path.dirname(file), {recursive: true});
		await (typeof content === 'string' ? fs.promises.writeFile(file, content) : saveArchive(file, dict(content)));
		fs.utimesSync(file, 1e9, 1e9);
	}));
	return run;
}

for (const [recorded, isRelied] of [[4, false], [undefined, false], [2, true]]) {
	test(`two ranks' files after four, with a recorded world size of ${recorded}, count: ${isRelied}`, async t => {
		const ranksAt = (step, count, size) => Array.from({length: count}, (_, rank) =>
			[`ckpt_step${step}_rank${rank}.pt`, {model: modelWith(step), ...size && {world_size: size}}]);
		const files = [...ranksAt(1, 4), ...ranksAt(2, 4), ...ranksAt(3, 2, recorded)];
		const run = await loopRun(t, Object.fromEntries(files));
		await ckptopJson(['prune', run, '--keep-last', 1, '--yes']);
		t.is(fs.existsSync(path.join(run, 'ckpt_step2_rank3.pt')), !isRelied);
	});
}

test('the loop\'s own count and the name outrank the optimizer\'s counter, unless the name counts epochs', async t => {
	const optimizer = dict({state: new Map([[0, dict({step: new Float(198)})]]), param_groups: [dict({params: [0]})]});
	const state = {model: modelWith(1), optimizer};
	const steps = {'a.pt': 200, 'ckpt_200.pt': 200, 'model000200.pt': 200, 'ckpt_3.pt': 198, 'ep1-ba7-rank0.pt': 7};
	const run = await loopRun(t, {
		...Object.fromEntries(Object.keys(steps).map(name => [name, state])),
		'a.pt': {...state, iter_num: 200},
	});
	fs.symlinkSync('ep1-ba7-rank0.pt', path.join(run, 'latest-rank0.pt'));
	for (const [name, step] of Object.entries({...steps, 'latest-rank0.pt': 7})) {
		t.is(openCheckpoint(path.join(run, name)).step, step, `of ${name}`);
	}
});

test('a loop\'s ema.pt and metrics.json belong to its save, unless they were added later', async t => {
	const run = await loopRun(t, Object.fromEntries([1, 2, 3].flatMap(step => [
		[`step_${step}/model.pt`, {model: modelWith(step)}],
		[`step_${step}/ema.pt`, {model: modelWith(step)}],
		[`step_${step}/metrics.json`, `{"val_loss": ${step}, "step": ${step}}`],
	])));
	fs.utimesSync(path.join(run, 'step_2/metrics.json'), 1e9 + 600, 1e9 + 600);
	t.deepEqual(openSave(path.join(run, 'step_1')).readRecord().metrics, {val_loss: 1});
	await ckptopJson(['prune', run, '--keep-last', 1, '--yes']);
	t.deepEqual(fs.readdirSync(run), ['step_2', 'step_3']);
});

test('timm\'s older saves, and a final adapter at the top of a run, are known for what they are', async t => {
	const state = {epoch: 1, arch: 'net', state_dict: modelWith(1), metric: new Float(50)};
	const run = await loopRun(t, {'checkpoint-1.pth.tar': state, 'summary.csv': 'epoch,eval_top1\n1,50\n'});
	t.like(openSave(path.join(run, 'checkpoint-1.pth.tar')).readRecord().metrics, {eval_top1: 50});
	const adapter = path.join(adapterOf(t, {A: [4, 16], B: [16, 4]}), 'adapter_model.safetensors');
	t.true(readSaveMetadata({path: adapter}).isAdapter);
});
