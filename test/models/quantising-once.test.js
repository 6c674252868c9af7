// What is merged or averaged and then quantised is rounded only once, from float32.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {llamaTensors, readGguf, tinyModel} from '../helpers/gguf.js';
import {f32, readModel, safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {floatsOf, fp8Value} from './helpers/quantised.js';

const module = 'model.layers.0.mlp.down_proj';
const weight = `${module}.weight`;
// Most weights lie between 0.5 and 1, where bfloat16 has steps of 2^-8.
const update = 2 ** -10;

async function written(t, words, name = 'out') {
	const out = path.join(makeTree(t), name);
	await ckptopJson([...words, ...words[0] === 'export' ? [] : ['--output'], out]);
	return out;
}

const inBfloat16 = async (t, phase) =>
	written(t, ['export', tinyModel(t, {tensors: llamaTensors(phase)}).source, '--dtype', 'bfloat16']);

/** A float32 model with the values that `change` gives. */
function inFloat32(t, base, change) {
	const tensors = Object.entries(readModel(base)).map(([name, tensor]) =>
		[name, f32(tensor.shape, [...floatsOf(tensor)].map((value, index) => change(value, name, index)))]);
	return tinyModel(t, {tensors: Object.fromEntries(tensors)}).source;
}

async function smallAdapter(t) {
	const base = await inBfloat16(t, 0);
	const filled = (shape, value) => f32(shape, Array.from({length: 32}, () => value));
	const adapter = makeTree(t, {
		'adapter_config.json': JSON.stringify({
			peft_type: 'LORA', r: 1, lora_alpha: 1, target_modules: ['down_proj'], base_model_name_or_path: base,
		}),
		'adapter_model.safetensors': safetensors({
			[`base_model.model.${module}.lora_A.weight`]: filled([1, 32], 1),
			[`base_model.model.${module}.lora_B.weight`]: filled([32, 1], update),
		}),
	});
	return {base, adapter, exact: inFloat32(t, base, (value, name) => name === weight ? value + update : value)};
}

const jobs = {
	async 'a LoRA merge'(t) {
		const {adapter, exact} = await smallAdapter(t);
		return {words: ['export', adapter, '--merge-lora'], exact};
	},
	async 'a merge of task vectors'(t) {
		const {base, adapter, exact} = await smallAdapter(t);
		return {words: ['merge', adapter, '--base', base, '--method', 'task-arithmetic', '--weights', 1], exact};
	},
	async 'an average'(t) {
		const inputs = [await inBfloat16(t, 0), await inBfloat16(t, 1)];
		const tensors = Object.entries(readModel(inputs[1]));
		const other = Object.fromEntries(tensors.map(([name, tensor]) => [name, floatsOf(tensor)]));
		const exact = inFloat32(t, inputs[0], (value, name, index) => (value + other[name][index]) / 2);
		return {words: ['average', ...inputs], exact};
	},
};

for (const [job, prepare] of Object.entries(jobs)) {
	test(`${job} is quantised as its float32 result is`, async t => {
		const {words, exact} = await prepare(t);
		const both = async (scheme, name) => Promise.all([words, ['export', exact]].map(async each =>
			written(t, [...each, '--quantize', scheme], name)));
		const [file, expected] = await both('q8_0', 'a.gguf');
		t.true(fs.readFileSync(file).equals(fs.readFileSync(expected)));

		const inBlocks = await both('fp8-block');
		t.deepEqual(readModel(inBlocks[0])[weight].data, readModel(inBlocks[1])[weight].data);
		t.is(readModel(inBlocks[0])['model.embed_tokens.weight'].dtype, 'BF16');

		const inRows = readModel(await written(t, [...words, '--quantize', 'fp8-dynamic']));
		const scales = floatsOf(inRows[`${weight}_scale`]);
		const magnitudes = Array.from({length: 127}, (_, code) => fp8Value(code));
		const isNearest = (value, index) => {
			const quotient = Math.abs(Math.fround(value / scales[Math.floor(index / 32)]));
			const error = Math.abs(magnitudes[inRows[weight].data[index] % 128] - quotient);
			return magnitudes.every(magnitude => Math.abs(magnitude - quotient) >= error);
		};

		t.is(inRows[`${weight}_scale`].dtype, 'BF16');
		t.true(floatsOf(readModel(exact)[weight]).every((value, index) => isNearest(value, index)));
	});
}

test('an update that bfloat16 would lose is refused for plain GGUF, and either advice works', async t => {
	const {adapter} = await smallAdapter(t);
	const out = path.join(makeTree(t), 'a.gguf');
	t.like(await ckptopJson(['export', adapter, out, '--merge-lora'], {code: 1}), {code: 'update-lost'});
	const files = await Promise.all(['float32', 'bfloat16'].map(async dtype =>
		written(t, ['export', adapter, '--merge-lora', '--dtype', dtype], 'a.gguf')));
	t.deepEqual(files.map(file => readGguf(file).metadata['general.file_type']), [0, 32]);
});
