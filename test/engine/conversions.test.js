import path from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import {control, write} from '../helpers/engine.js';
import {decodeHalf, halves, roundToHalf} from '../helpers/floats.js';
import {bytesOf, readModel, safetensors, valuesOf} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {openCheckpoint} from '#source/saves/open.js';
import {prepareAverage} from '#source/models/conversions/average.js';
import {prepareExport} from '#source/models/conversions/export.js';

const everyHalf = Uint16Array.from({length: 65_536}, (_, bits) => bits);
const randomWords = (count, seed) => Uint32Array.from(fc.sample(fc.noBias(fc.integer()), {seed, numRuns: count}));
const decoded = (dtype, array) => dtype in halves ? [...array].map(bits => decodeHalf(dtype, bits)) : [...array];
const rounded = (dtype, value) => dtype === 'F32' ? Math.fround(value) : roundToHalf(dtype, Math.fround(value));

/** Exports or averages one tensor of each of `inputs`, which are `[dtype, values]`, and returns the result's values. */
async function run(t, prepare, inputs, options) {
	const files = inputs.map(([dtype, array], index) =>
		[`${index}.safetensors`, safetensors({x: {dtype, shape: [array.length], data: bytesOf(array)}})]);
	const home = makeTree(t, Object.fromEntries(files));
	const checkpoints = files.map(([name]) => openCheckpoint(path.join(home, name)));
	const destination = path.join(home, 'out');
	const source = prepare === prepareExport ? checkpoints[0] : checkpoints;
	const conversion = await prepare(source, {destination, sources: [], ...options}, control);
	const {x} = readModel(await write(conversion, destination));
	return decoded(x.dtype, valuesOf(x, {F32: Float32Array, F64: Float64Array}[x.dtype] ?? Uint16Array));
}

function assertSame(t, actual, expected) {
	t.is(actual.length, expected.length);
	const at = expected.findIndex((value, index) => !Object.is(value, actual[index]));
	t.is(at, -1, `${actual[at]} should be ${expected[at]}`);
}

for (const [from, to] of [['BF16', 'F32'], ['BF16', 'F16'], ['F16', 'F32'], ['F16', 'BF16']]) {
	test(`all 65,536 values of ${from} become the nearest ${to}`, async t => {
		const expected = decoded(from, everyHalf).map(value => rounded(to, value));
		assertSame(t, await run(t, prepareExport, [[from, everyHalf]], {dtype: to}), expected);
	});
}

for (const dtype of Object.keys(halves)) {
	test(`F32 rounds to the nearest even ${dtype}: each value, each tie and its neighbours, random bits`, async t => {
		const exact = decoded(dtype, everyHalf);
		const ties = new Uint32Array(Float32Array.from(exact, (value, bits) => (value + exact[bits + 1]) / 2).buffer);
		const nearTies = [...ties, ...ties.map(word => word + 1), ...ties.map(word => word - 1)];
		const words = [...new Uint32Array(Float32Array.from(exact).buffer), ...nearTies, ...randomWords(50_001, 5)];
		const singles = new Float32Array(Uint32Array.from(words).buffer);
		const expected = [...singles].map(value => rounded(dtype, value));
		assertSame(t, await run(t, prepareExport, [['F32', singles]], {dtype}), expected);
	});

	test(`the mean of each finite ${dtype} and two others is summed in float32, divided and rounded once`, async t => {
		const finite = everyHalf.filter(bits => Number.isFinite(decodeHalf(dtype, bits)));
		const neighbours = finite.map((_, index) => finite[index ^ 1]);
		const shuffled = finite.map((_, index) => finite[(index * 7919) % finite.length]);
		const inputs = [finite, neighbours, shuffled];
		const [a, b, c] = inputs.map(array => decoded(dtype, array));
		const sums = a.map((value, index) => Math.fround(Math.fround(value + b[index]) + c[index]));
		const means = await run(t, prepareAverage, inputs.map(array => [dtype, array]), {dtype});
		assertSame(t, means, sums.map(sum => rounded(dtype, sum / 3)));
	});
}

test('the mean of negative zeros is a negative zero', async t => {
	const zeros = ['F32', Float32Array.of(-0, 0)];
	assertSame(t, await run(t, prepareAverage, [zeros, zeros], {dtype: 'F32'}), [-0, 0]);
});

test('F64 inputs are cast by way of float32, and averaged in float64 when they stay F64', async t => {
	const [a, b] = [6, 7].map(seed => Float64Array.from(randomWords(1001, seed), word => (word - (2 ** 31)) / 7));
	const narrowed = await run(t, prepareExport, [['F64', a]], {dtype: 'BF16'});
	assertSame(t, narrowed, [...a].map(value => rounded('BF16', value)));
	const means = await run(t, prepareAverage, [['F64', a], ['F64', b]], {dtype: 'same'});
	assertSame(t, means, [...a].map((value, index) => (value + b[index]) / 2));
});

test('a weighted mean of mixed dtypes is the float64 one, rounded', async t => {
	const a = Float32Array.from(randomWords(1001, 8), word => word / (2 ** 32));
	const b = everyHalf.slice(0x30_00, 0x30_00 + 1001);
	const expected = decoded('F16', b).map((value, index) => Math.fround((a[index] * 0.25) + (value * 0.75)));
	assertSame(t, await run(t, prepareAverage, [['F32', a], ['F16', b]], {dtype: 'F32', weights: [1, 3]}), expected);
});
