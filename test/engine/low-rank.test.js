// The kernels for adapters against plain arithmetic, at sizes that end in the middle of a tile or of a window.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import {write} from '../helpers/engine.js';
import {decodeHalf, roundToHalf} from '../helpers/floats.js';
import {valuesOf} from '../helpers/safetensors.js';
import {countingUp, storeWhole} from '../helpers/stored.js';
import {makeTree} from '../helpers/tree.js';
import {addLowRank} from '#source/engine/operations/add-low-rank.js';
import {cast} from '#source/core/expression.js';
import {setNorms} from '#source/engine/operations/set-norms.js';
import {narrow} from '#source/core/views.js';
import {copyOf, writingPlan} from '#source/engine/plan.js';

const round = (dtype, value) => dtype === 'F32' ? Math.fround(value) : roundToHalf(dtype, Math.fround(value));

function storeValues(home, name, shape) {
	const phase = name.length + name.codePointAt(0);
	const values = countingUp(shape, Float32Array).map(index => Math.sin((index * 12.9898) + phase));
	return {values, tensor: storeWhole(path.join(home, name), {dtype: 'F32', shape}, values)};
}

async function evaluate(home, tensors, options) {
	const outputs = tensors.map((tensor, index) => ({name: `out${index}`, segments: [copyOf(tensor)]}));
	await write({plan: writingPlan(outputs, true)}, home, options);
	return tensors.map(({dtype}, index) => {
		const file = {data: fs.readFileSync(path.join(home, `out${index}`))};
		return dtype === 'F32' ? valuesOf(file) : valuesOf(file, Uint16Array).map(bits => decodeHalf(dtype, bits));
	});
}

const firstDifference = (actual, expected, tolerance = 0) =>
	expected.findIndex((value, index) => !(Math.abs(actual[index] - value) <= tolerance));

test('a low-rank update is summed in float32 in order of rank, scaled, rounded and added', async t => {
	const home = makeTree(t);
	const dtypes = fc.constantFrom('F32', 'BF16', 'F16');
	const size = max => fc.integer({min: 1, max});
	const samples = [
		...fc.sample(fc.tuple(dtypes, dtypes, size(3), size(11), size(300), size(9)), {seed: 2, numRuns: 60}),
		['F32', 'F32', 1, 300, 1100, 2],
		// At this rank, each factor is read in several blocks.
		['BF16', 'F32', 1, 6, 9, 60_000],
	];
	const sums = samples.map(([dtype, updateDtype, batch, rows, columns, rank], index) => {
		const weights = storeValues(home, `weights${index}`, [batch, rows, columns]);
		const up = storeValues(home, `up${index}`, [batch, rows, rank]);
		const down = storeValues(home, `down${index}`, [batch, rank, columns]);
		const scale = Math.fround(0.3);
		const expected = weights.values.map((weight, at) => {
			const row = Math.floor(at / columns);
			const firstOfDown = (Math.floor(row / rows) * rank * columns) + (at % columns);
			let sum = 0;
			for (let step = 0; step < rank; step++) {
				const product = up.values[(row * rank) + step] * down.values[firstOfDown + (step * columns)];
				sum = Math.fround(sum + Math.fround(product));
			}

			return round(dtype, round(dtype, weight) + round(updateDtype, sum * scale));
		});
		const update = {up: up.tensor, down: down.tensor, scale, updateDtype};
		return {expected, tensor: addLowRank(cast(weights.tensor, dtype), update)};
	});

	const results = await evaluate(home, sums.map(({tensor}) => tensor));
	for (const [index, {expected}] of sums.entries()) {
		t.is(firstDifference(results[index], expected), -1, `In ${samples[index]}`);
	}
});

test('rows and columns get their norms from the whole matrix, even where only a part of it is written', async t => {
	const home = makeTree(t);
	const shape = [301, 503];
	const matrix = storeValues(home, 'matrix', shape);
	const norms = shape.map((length, axis) => storeValues(home, `norms${axis}`, [length]));
	const corners = norms
		.map(({tensor}, axis) => setNorms(matrix.tensor, tensor, axis))
		.map(scaled => narrow(narrow(scaled, 0, 1, 300), 1, 2, 499));
	const results = await evaluate(home, corners);
	for (const [axis, actual] of results.entries()) {
		const lineOf = at => axis === 0 ? Math.floor(at / shape[1]) : at % shape[1];
		const squares = new Float64Array(shape[axis]);
		for (const [at, value] of matrix.values.entries()) {
			squares[lineOf(at)] += value * value;
		}

		const expected = matrix.values
			.map((value, at) => value * norms[axis].values[lineOf(at)] / Math.sqrt(squares[lineOf(at)]))
			.filter((_, at) => at >= shape[1] && at % shape[1] >= 2 && at % shape[1] < 501);
		t.is(firstDifference(actual, expected, 1e-7), -1);
	}
});

test('an update that overflows float16 is counted', async t => {
	const home = makeTree(t);
	const store = (values, name) =>
		storeWhole(path.join(home, name), {dtype: 'F32', shape: [1, values.length]}, Float32Array.from(values));
	const [weights, up, down] = [[6e4, 1], [1], [1e4, 1e4]].map((values, index) => store(values, `in${index}`));
	const findings = [];
	const sum = addLowRank(cast(weights, 'F16'), {up, down, scale: 1, updateDtype: 'F32'});
	const results = await evaluate(home, [sum], {onFinding: finding => findings.push(finding)});
	t.deepEqual(results, [[Infinity, 10_000]]);
	t.deepEqual(findings, [{kind: 'overflow', tensor: 'in0', count: 1}]);
});
