// Saves whose every checksum is right, and which still cannot be loaded or trained on.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {saveArchive} from '../helpers/engine.js';
import {verify} from '../helpers/formats.js';
import {makeTree} from '../helpers/tree.js';
import {Global, Instance, dict, tuple} from '#source/formats/codecs/pickle/values.js';
import {literalTensor} from '#source/formats/codecs/torch/write.js';
import {openCheckpoint} from '#source/saves/open.js';
import {openSave} from '#source/saves/save.js';

function adapterOf(t, shapes, config = {}) {
	let end = 0;
	const header = JSON.stringify(Object.fromEntries(Object.entries(shapes).map(([factor, shape]) => {
		const offsets = [end, end + (shape[0] * shape[1] * 4)];
		end = offsets[1];
		return [`base_model.model.q.lora_${factor}.weight`, {dtype: 'F32', shape, data_offsets: offsets}];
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
