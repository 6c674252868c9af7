import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {averaged, modelDirectory} from '../helpers/models.js';
import {f32, readModel, safetensors} from '../helpers/safetensors.js';

const one = {w: f32([1], [1])};
const configOf = directory => JSON.parse(fs.readFileSync(path.join(directory, 'config.json')));

test('the config names the result\'s dtype, and only the default warns that it narrows the inputs', async t => {
	const sources = [1, 2].map(() => modelDirectory(t, one, {dtype: 'float32'}));
	const byDefault = await averaged(t, sources);
	t.deepEqual(configOf(byDefault.out), {dtype: 'bfloat16'});
	t.regex(byDefault.warnings[0], /inputs are float32.*{dtype: 'same'}/);

	const asked = await averaged(t, sources, {dtype: 'F16'});
	t.deepEqual(configOf(asked.out), {dtype: 'float16'});
	t.deepEqual(asked.warnings, []);
});

test('a router\'s bias stays in float32', async t => {
	const name = 'gate.e_score_correction_bias';
	const sources = [7.001, 7.003].map(value => modelDirectory(t, {...one, [name]: f32([1], [value])}, {}));
	const {out} = await averaged(t, sources);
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
