// Views, run by the workers, against the same operations on plain arrays.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import {cuts, flatIndex, partition, pointsOf, shapes} from '../helpers/boxes.js';
import {write} from '../helpers/engine.js';
import {bytesOf} from '../helpers/safetensors.js';
import {sha256} from '../helpers/scratch.js';
import {countingUp, partOf, regionKinds, storeTensor, storeWhole} from '../helpers/stored.js';
import {makeTree} from '../helpers/tree.js';
import {volume, wholeBox} from '#source/core/box.js';
import {isSameExpression, named} from '#source/core/expression.js';
import {concat, pad, permute, reshape, select, narrow, stack, transpose} from '#source/core/views.js';
import {copyOf, writingPlan} from '#source/engine/plan.js';
import {schedule} from '#source/engine/schedule.js';
import {describeFile} from '#source/storage/files.js';

/** A view beside its model: the function that gives the value at a point. */
const modelled = (tensor, at) => ({tensor, shape: tensor.shape, at});

const valuesIn = ({at}, box) => pointsOf(box).map(point => at(point));

// Each takes a modelled view, three random numbers, and a function that stores a new tensor of a given shape.
const operations = [
	({tensor, shape, at}, [a, b, c]) => {
		const axis = a % shape.length;
		const start = b % shape[axis];
		const view = narrow(tensor, axis, start, 1 + (c % (shape[axis] - start)));
		return modelled(view, point => at(point.with(axis, point[axis] + start)));
	},
	({tensor, shape, at}, [a, b]) => {
		const axis = a % shape.length;
		const index = b % shape[axis];
		return modelled(select(tensor, axis - shape.length, index), point => at(point.toSpliced(axis, 0, index)));
	},
	(input, numbers) => {
		const shape = [volume(input.shape)];
		for (const number of numbers.slice(numbers[0] % 3)) {
			const divisors = [...countingUp([shape[0] + 1])].filter(each => shape[0] % each === 0);
			const divisor = divisors[number % divisors.length];
			shape.splice(0, 1, shape[0] / divisor, divisor);
		}

		const values = valuesIn(input, wholeBox(input.shape));
		return modelled(reshape(input.tensor, shape.with(0, -1)), point => values[flatIndex(point, shape)]);
	},
	({tensor, shape, at}, [a, b, c]) => {
		const rotated = shape.map((_, axis) => (axis + (a % shape.length)) % shape.length);
		const [first, second] = [b % shape.length, c % shape.length];
		const order = rotated.with(first, rotated[second]).with(second, rotated[first]);
		return modelled(permute(tensor, order), point => at(point.map((_, axis) => point[order.indexOf(axis)])));
	},
	({tensor, shape, at}, [a, b], store) => {
		const axis = a % shape.length;
		const length = 1 + (b % 3);
		const other = store(shape.with(axis, length));
		const view = concat([other.tensor, tensor], axis);
		const shifted = point => point.with(axis, point[axis] - length);
		return modelled(view, point => point[axis] < length ? other.at(point) : at(shifted(point)));
	},
	({tensor, shape, at}, [a]) => {
		const axis = a % (shape.length + 1);
		return modelled(stack([tensor, tensor], axis), point => at(point.toSpliced(axis, 1)));
	},
	({tensor, shape, at}, [a, b]) => {
		const axis = a % shape.length;
		return modelled(pad(tensor, axis, shape[axis] + (b % 3)), point => point[axis] < shape[axis] ? at(point) : 0);
	},
];

const planOf = outputs => ({plan: writingPlan(outputs, true)});

const outputOf = (name, ...tensors) => ({name, segments: tensors.map(tensor => copyOf(tensor))});

test('any chain of views gives what it would on an array, on every kind of region', async t => {
	const home = makeTree(t);
	const numbers = fc.array(fc.nat(1000), {minLength: 3, maxLength: 3});
	const chains = fc.array(fc.tuple(fc.nat(operations.length - 1), numbers), {minLength: 1, maxLength: 7});
	const samples = fc.sample(fc.tuple(shapes, cuts, fc.nat(2), chains), {seed: 4, numRuns: 300, unbiased: true});
	let files = 0;
	const views = samples.map(([shape, where, gap, chain]) => {
		const store = storedShape => {
			const firstValue = ++files * 10_000;
			const values = countingUp(storedShape).map(index => firstValue + index);
			const parts = partition(storedShape, where).map(box => partOf(values, storedShape, box, gap));
			const file = path.join(home, `in${files}`);
			const tensor = storeTensor(file, {shape: storedShape}, parts, regionKinds[files % 4]);
			return modelled(tensor, point => values[flatIndex(point, storedShape)]);
		};

		let view = store(shape);
		for (const [operation, choices] of chain) {
			// A scalar can only be reshaped.
			view = operations[view.shape.length === 0 ? 2 : operation](view, choices, store);
		}

		return view;
	});

	const tensors = views.map(view => view.tensor);
	const inOrder = outputOf('in-order', ...tensors);
	await write(planOf([outputOf('any-order', ...tensors)]), home);
	const expected = bytesOf(Int32Array.from(views.flatMap(view => valuesIn(view, wholeBox(view.shape)))));
	t.is(sha256(fs.readFileSync(path.join(home, 'any-order'))), sha256(expected));

	// An output with a checksum is written from start to end, and each of its tensors in one step.
	inOrder.segments[0].crc = 0;
	inOrder.segments.push({kind: 'bytes', data: new Uint8Array(4), deferred: [{at: 0, crc: 0}]});
	await write(planOf([inOrder]), home);
	t.is(sha256(fs.readFileSync(path.join(home, 'in-order')).subarray(0, -4)), sha256(expected));
});

for (const [dtype, Values] of Object.entries({U8: Uint8Array, I16: Int16Array, I32: Int32Array, F64: Float64Array})) {
	test(`transposes and interleavings of ${dtype} hold across a worker's windows`, async t => {
		const home = makeTree(t);
		const [experts, rows, columns] = [2, 1030, 523];
		const values = countingUp([experts, rows, columns], Values).map((_, index) => (index * 31) % 32_749);
		const tensor = storeWhole(path.join(home, 'in'), {dtype, shape: [experts, rows, columns]}, values, 'crc32');
		const transposed = transpose(tensor, -1, -2);
		const oddRows = select(reshape(tensor, [experts, -1, 2, columns]), 2, 1);
		const oddColumns = select(reshape(transposed, [experts, columns, -1, 2]), 3, 1);
		await write(planOf([outputOf('a', transposed), outputOf('b', oddRows), outputOf('c', oddColumns)]), home);

		const expectFile = (name, [height, width], indexOf) => {
			const expected = new Values(experts * height * width).map((_, index) => {
				const expert = Math.floor(index / height / width);
				return values[(expert * rows * columns) + indexOf(Math.floor(index / width) % height, index % width)];
			});
			t.is(sha256(fs.readFileSync(path.join(home, name))), sha256(expected), name);
		};

		expectFile('a', [columns, rows], (row, column) => (column * columns) + row);
		expectFile('b', [rows / 2, columns], (row, column) => (((2 * row) + 1) * columns) + column);
		expectFile('c', [columns, rows / 2], (row, column) => (((2 * column) + 1) * columns) + row);
	});
}

/** A fused QKV weight of four groups, in two chunks, and its three parts with the rows of each head permuted. */
function splitHeads(file, kind) {
	const shape = [48, 5];
	const boxes = [{start: [0, 0], size: [22, 5]}, {start: [22, 0], size: [26, 5]}];
	const fused = storeTensor(file, {shape}, boxes.map(box => partOf(countingUp(shape), shape, box)), kind);
	const heads = reshape(fused, [4, 3, 2, 2, 5]);
	const parts = ['q', 'k', 'v'].map((name, index) =>
		named(reshape(transpose(select(heads, 1, index), 1, 2), [16, 5]), name));
	return {fused, parts};
}

for (const kind of ['crc32', 'sha256', 'archive']) {
	test(`damage under a view of a ${kind} region is named, even in bytes that the view drops`, async t => {
		const home = makeTree(t);
		const file = path.join(home, 'qkv');
		const {fused, parts: [query]} = splitHeads(file, kind);
		const data = fs.readFileSync(file);
		data[data.indexOf(bytesOf(Int32Array.of(236, 237)))] ^= 1;
		fs.writeFileSync(file, data);
		fused.fileTable.files[0] = describeFile(file);
		const error = await t.throwsAsync(write(planOf([outputOf('out', query)]), home), {message: /^qkv has a wrong/});
		t.like(error.problem, {status: 'corrupt', file, tensor: 'qkv'});
	});

	test(`${kind} regions that several views share are hashed as they are read, in no separate pass`, t => {
		const {parts} = splitHeads(path.join(makeTree(t), 'qkv'), kind);
		const {plan} = planOf(parts.map(part => outputOf(part.name, part)));
		const tasks = [...schedule(plan, '/nowhere', new Set(), 4).tasks].map(task => [...task].map(step => step.kind));
		t.deepEqual(tasks, [['copy', 'copy', 'copy', 'check', 'check']]);
	});
}

test('a view that does not fit is refused with the tensor\'s name and shape', t => {
	const tensor = {name: 'w', dtype: 'F32', shape: [4, 6]};
	const misfits = [
		() => narrow(tensor, 0, 3, 2),
		() => narrow(tensor, 2, 0, 1),
		() => select(tensor, 1, 6),
		() => reshape(tensor, [5, -1]),
		() => reshape(tensor, [-1, -1]),
		() => permute(tensor, [0, 0]),
		() => concat([transpose(tensor, 0, 1), tensor], 0),
		() => concat([{...tensor, dtype: 'BF16'}, tensor], 0),
		() => pad(tensor, 0, 3),
	];
	for (const misfit of misfits) {
		t.throws(misfit, {code: 'shape-mismatch', message: /^w is F32 \[4, 6\], so it cannot be/});
	}
});

test('views are the same only if they do the same to the same bytes', t => {
	const home = makeTree(t);
	const [a, b] = ['a', 'b'].map(name => storeWhole(path.join(home, name), {shape: [4]}, countingUp([4])));
	t.true(isSameExpression(narrow(a, 0, 1, 2), narrow(named(a, 'other'), 0, 1, 2)));
	t.false(isSameExpression(narrow(a, 0, 1, 2), narrow(a, 0, 2, 2)));
	t.false(isSameExpression(a, b));
});
