import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {averaged, familyFixture, modelDirectory} from '../helpers/models.js';
import {f32, readModel, safetensors} from '../helpers/safetensors.js';

const one = {w: f32([1], [1])};
const configOf = directory => JSON.parse(fs.readFileSync(path.join(directory, 'config.json')));

test('the config names the result\'s dtype, which by default is the inputs\' own', async t => {
	const sources = [1, 2].map(() => modelDirectory(t, one, {dtype: 'float32'}));
	const byDefault = await averaged(t, sources);
	t.deepEqual(configOf(byDefault.out), {dtype: 'float32'});
	t.deepEqual(readModel(byDefault.out), one);
	t.deepEqual(byDefault.warnings, []);

	const asked = await averaged(t, sources, {dtype: 'F16'});
	t.deepEqual(configOf(asked.out), {dtype: 'float16'});
	t.deepEqual(asked.warnings, []);
});

test('a router\'s bias stays in float32', async t => {
	const name = 'gate.e_score_correction_bias';
	const sources = [7.001, 7.003].map(value => modelDirectory(t, {...one, [name]: f32([1], [value])}, {}));
	const {out} = await averaged(t, sources, {dtype: 'BF16'});
	const mean = Math.fround(Math.fround(7.001) + Math.fround(7.003)) / 2;
	t.like(readModel(out), {w: {dtype: 'BF16'}, [name]: f32([1], [mean])});
});

test('the modules of sentence-transformers are averaged too, and every input must have them', async t => {
	const withDense = value => modelDirectory(t, one, {}, {
		'modules.json': '[{"path": ""}, {"path": "2_Dense"}]',
		'2_Dense/config.json': '{}',
		'2_Dense/model.safetensors': safetensors({'linear.weight': f32([1], [value])}),
	});
	const {out} = await averaged(t, [withDense(2), withDense(4)], {dtype: 'same'});
	t.deepEqual(readModel(path.join(out, '2_Dense')), {'linear.weight': f32([1], [3])});
	t.true(fs.existsSync(path.join(out, '2_Dense/config.json')));
	await t.throwsAsync(averaged(t, [withDense(2), modelDirectory(t, one, {})]), {code: 'inputs-differ'});
});

test('inputs of different dtypes give the narrowest that holds both', async t => {
	const [brain, half] = [['BF16', 0x3F, 0x80], ['F16', 0x42, 0]]
		.map(([dtype, high, low]) => ({dtype, shape: [1], data: Uint8Array.of(low, high)}));
	const sources = [{a: brain, b: brain}, {a: half, b: brain}].map(tensors => modelDirectory(t, tensors, {}));
	const {out} = await averaged(t, sources);
	t.like(readModel(out), {a: f32([1], [2]), b: {dtype: 'BF16'}});
});

test('the same input twice is refused, by any path', async t => {
	const source = modelDirectory(t, one, {});
	await t.throwsAsync(averaged(t, [source, path.join(source, 'model.safetensors')]), {code: 'duplicate-input'});
});

test('configs that compute differently are refused, and those that are only written differently are not', async t => {
	const {tensors, config} = familyFixture('LlamaForCausalLM');
	const [older, newer, extended] = [
		{rope_parameters: undefined, rope_theta: 1e4, rope_scaling: null, use_cache: false, attention_dropout: 0.1},
		{rope_parameters: {rope_type: 'default', rope_theta: 1e4}},
		{rope_parameters: {rope_type: 'linear', factor: 2, rope_theta: 5e5}},
	].map(settings => modelDirectory(t, tensors, {...config, ...settings}));
	await t.notThrowsAsync(averaged(t, [older, newer]));
	await t.throwsAsync(averaged(t, [older, extended]), {code: 'configs-differ', message: /rope_theta.*rope_type/});
});

function chatModel(t, vocab, {end = 'a', template} = {}) {
	const {tensors, config} = familyFixture('LlamaForCausalLM');
	return modelDirectory(t, tensors, config, {
		'tokenizer.json': JSON.stringify({model: {vocab}}),
		'tokenizer_config.json': JSON.stringify({eos_token: end, chat_template: template}),
		'generation_config.json': JSON.stringify({eos_token_id: vocab[end]}),
	});
}

test('an average keeps the chat template and the stop tokens of any input', async t => {
	const [base, chat] = [{}, {end: 'b', template: 'trained'}].map(settings => chatModel(t, {a: 2, b: 13}, settings));
	for (const {out} of [await averaged(t, [base, chat]), await averaged(t, [chat, base])]) {
		const read = name => JSON.parse(fs.readFileSync(path.join(out, name)));
		t.is(read('tokenizer_config.json').chat_template, 'trained');
		t.deepEqual(read('generation_config.json').eos_token_id.toSorted((a, b) => a - b), [2, 13]);
	}
});

test('tokenizers that disagree on an id or on the template are refused', async t => {
	const swapped = [{a: 2, b: 3}, {a: 3, b: 2}].map(vocab => chatModel(t, vocab));
	await t.throwsAsync(averaged(t, swapped), {code: 'configs-differ', message: /vocabularies/});
	await t.notThrowsAsync(averaged(t, swapped, {allow: ['configs-differ']}));
	const chats = ['one', 'other'].map(template => chatModel(t, {a: 2}, {template}));
	await t.throwsAsync(averaged(t, chats), {code: 'configs-differ', message: /templates/});
});

const quantised = {w: {dtype: 'F8_E4M3', shape: [1], data: Uint8Array.of(1)}};

const refusals = [
	['one input', [one], {}, 'too-few-checkpoints', /at least two/],
	['quantised weights', [one, quantised], {}, 'cannot-average', /quantised/],
	['too many weights', [one, one], {weights: [1, 2, 3]}, 'invalid-weights', /3 numbers, but there are 2/],
	['weights that sum to zero', [one, one], {weights: [1, -1]}, 'invalid-weights', /sum to zero/],
];

for (const [title, inputs, options, code, message] of refusals) {
	test(`with ${title} it is refused before anything is written`, async t => {
		const sources = inputs.map(tensors => modelDirectory(t, tensors, {}));
		await t.throwsAsync(averaged(t, sources, options), {code, message});
	});
}
