// Calls the Megatron and torchtitan mappings in this process.
import fs from 'node:fs';
import path from 'node:path';
import {control, digested} from './engine.js';
import {described, f32, readModel, safetensors} from './safetensors.js';
import {makeTree} from './tree.js';
import {zeros} from '#source/core/expression.js';
import {fromFrameworkNames} from '#source/models/pretraining/convert.js';
import {compareTensors} from '#source/models/examine/compare.js';
import {openCheckpoint} from '#source/saves/open.js';

const saves = {
	'megatron-qwen2': 'run/iter_0000020',
	'torchtitan-llama': 'run/checkpoint/step-20',
	'torchtitan-qwen3-moe': 'run/checkpoint/step-20',
};

/** A model as transformers saved it, and the trainer's own save of it. See test/native/make_fixtures.py. */
export function nativeFixture(name) {
	const root = path.join(import.meta.dirname, '../fixtures/native', name);
	const model = path.join(root, 'model');
	const values = JSON.parse(fs.readFileSync(path.join(model, 'config.json'), 'utf8'));
	return {save: path.join(root, saves[name]), model, values, weights: described(readModel(model))};
}

export const configOf = values => ({values, family: values.model_type, text: JSON.stringify(values)});

async function areEqual(pairs) {
	const comparisons = await compareTensors(pairs, control, {phase: 'test', verify: true});
	return comparisons.map(({isEqual}) => isEqual);
}

/** `tensors` replace the checkpoint's weights. */
export async function convert(source, values, {tensors, files = [], ...options} = {}) {
	const checkpoint = openCheckpoint(source);
	const config = values && configOf(values);
	const model = {tensors: tensors ?? checkpoint.weights, config, files, warnings: [], details: {}};
	return fromFrameworkNames(checkpoint, model, {areEqual, ...options});
}

export const weightsOf = async source => digested(openCheckpoint(source).weights);

export const blank = (name, ...shape) => zeros({name, dtype: 'F32', shape});

/** A checkpoint of float32 tensors, from `{name: [shape, values]}`. Without values they count up from 0. */
export function saveOf(t, tensors, files = {}) {
	const counting = shape => Array.from({length: shape.reduce((a, b) => a * b, 1)}, (_, index) => index);
	const filled = Object.entries(tensors)
		.map(([name, [shape, values]]) => [name, f32(shape, values ?? counting(shape))]);
	return makeTree(t, {'model.safetensors': safetensors(Object.fromEntries(filled)), ...files});
}

/** Asserts that those of `tensors` that `expected` names are `[shape, values]`. */
export async function assertValues(t, tensors, expected) {
	const wanted = Object.entries(expected).map(([name, [shape, values]]) => [name, f32(shape, values)]);
	const actual = await digested(tensors.filter(({name}) => name in expected));
	t.deepEqual(actual, described(Object.fromEntries(wanted)));
}
