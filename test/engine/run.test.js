import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import {cuts, partition, shapesWithBox} from '../helpers/boxes.js';
import {control, write} from '../helpers/engine.js';
import {bytesOf} from '../helpers/safetensors.js';
import {sha256} from '../helpers/scratch.js';
import {countingUp, partOf, regionKinds, storeTensor} from '../helpers/stored.js';
import {makeTree} from '../helpers/tree.js';
import {describeFile} from '#source/storage/files.js';
import {copyOf, writingPlan} from '#source/engine/plan.js';
import {writePlan} from '#source/engine/run.js';

test('any box is read from any partition, whatever the pieces\' strides', async t => {
	const home = makeTree(t);
	const cases = fc.sample(fc.tuple(shapesWithBox, cuts, fc.nat(3)), {seed: 9, numRuns: 200});
	const outputs = cases.map(([[shape, box], where, gap], index) => {
		const parts = partition(shape, where).map(part => partOf(countingUp(shape), shape, part, gap));
		const tensor = storeTensor(path.join(home, `in${index}`), {shape}, parts, regionKinds[index % 4]);
		return {name: `out${index}`, segments: [copyOf(tensor, box)]};
	});
	await writePlan(writingPlan(outputs, true), {jobs: 3}, {phase: 'test', directory: home});
	for (const [index, [[shape, box]]] of cases.entries()) {
		const expected = partOf(countingUp(shape), shape, box).values;
		t.deepEqual(fs.readFileSync(path.join(home, `out${index}`)), bytesOf(expected));
	}
});

function columnShards(t) {
	const home = makeTree(t);
	const shape = [700, 1001];
	const parts = [[0, 400], [400, 1], [401, 600]].map(([from, width]) => {
		const flatIndexOf = (_, index) => (Math.floor(index / width) * 1001) + from + (index % width);
		const values = Int32Array.from({length: 700 * width}, flatIndexOf);
		return {box: {start: [0, from], size: [700, width]}, values};
	});
	return {home, tensor: storeTensor(path.join(home, 'in'), {shape}, parts)};
}

const planOf = (segment, verify = true) => writingPlan([{name: 'out', segments: [segment]}], verify);

test('column shards larger than a worker\'s buffer are interleaved, and progress ends at its total', async t => {
	const {home, tensor} = columnShards(t);
	const reports = [];
	const onProgress = progress => reports.push(progress);
	await writePlan(planOf(copyOf(tensor)), {...control, onProgress}, {phase: 'copy', directory: home});
	t.is(sha256(fs.readFileSync(path.join(home, 'out'))), sha256(countingUp([700, 1001])));
	t.like(reports.at(-1), {phase: 'copy', done: (700 * 1001 * 4) + 9, total: (700 * 1001 * 4) + 9});
});

test('a region is checked whole although only some of it is wanted, unless checks are off', async t => {
	const {home, tensor} = columnShards(t);
	const file = path.join(home, 'in');
	fs.writeFileSync(file, fs.readFileSync(file).fill(1, 1_000_000, 1_000_001));
	tensor.fileTable.files[0] = describeFile(file);
	const firstRow = copyOf(tensor, {start: [0, 0], size: [1, 1001]});
	await t.throwsAsync(write({plan: planOf(firstRow)}, home), {message: /wrong CRC-32 for in/});
	await t.notThrowsAsync(write({plan: planOf(firstRow, false)}, home));
});

test('a paused job reads nothing, and can still be cancelled', async t => {
	const {home, tensor} = columnShards(t);
	const abort = new AbortController();
	const done = [];
	const onProgress = progress => {
		if (done.push(progress.done) === 10) {
			abort.abort(new Error('enough'));
		}
	};

	const paused = {...control, onProgress, signal: abort.signal, isPaused: () => true};
	const writing = writePlan(planOf(copyOf(tensor)), paused, {phase: 'copy', directory: home});
	await t.throwsAsync(writing, {message: 'enough'});
	t.deepEqual(new Set(done), new Set([0]));
});
