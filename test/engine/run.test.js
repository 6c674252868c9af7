import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {crc32} from 'node:zlib';
import test from 'ava';
import fc from 'fast-check';
import {
	boxIn, cuts, flatIndex, partition, pointsOf, shapes,
} from '../helpers/boxes.js';
import {control, write} from '../helpers/engine.js';
import {bytesOf} from '../helpers/safetensors.js';
import {sha256} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {PieceList} from '#source/checkpoint/pieces.js';
import {addRegion, createFileTable} from '#source/checkpoint/file-table.js';
import {describeFile} from '#source/storage/files.js';
import {copyOf, writingPlan} from '#source/engine/plan.js';
import {writePlan} from '#source/engine/run.js';

/** Stores parts of a tensor of I32 in one file, each in a checked region of its own after `skip` bytes of padding. */
function storeTensor(file, shape, parts, {kind = 'crc32', skip = 3} = {}) {
	const fileTable = createFileTable();
	const pieces = new PieceList({dtype: 'I32', shape});
	const blocks = parts.map(({values}) => Buffer.concat([Buffer.alloc(skip, 9), bytesOf(values)]));
	let offset = 0;
	for (const [index, block] of blocks.entries()) {
		const region = addRegion(fileTable, {
			file: 0, offset, length: block.length, kind, digest: kind === 'crc32' ? crc32(block) : sha256(block),
		});
		pieces.add(parts[index].box, {region, offset: skip, strides: parts[index].strides});
		offset += block.length;
	}

	fs.writeFileSync(file, Buffer.concat(blocks));
	fileTable.files.push(describeFile(file));
	return {
		name: path.basename(file), dtype: 'I32', shape, fileTable, ...pieces.tables(),
	};
}

// Each element holds its own index. The part is stored with its first axis fastest, and with gaps.
function transposedPart(box, shape, gap) {
	let length = gap;
	const strides = box.size.map(size => {
		length *= size;
		return length / size;
	});
	const values = new Int32Array(length).fill(-1);
	for (const point of pointsOf(box)) {
		values[point.reduce((sum, index, axis) => sum + ((index - box.start[axis]) * strides[axis]), 0)] = flatIndex(point, shape);
	}

	return {box, strides, values};
}

const densePart = (box, shape) => ({box, values: Int32Array.from(pointsOf(box), point => flatIndex(point, shape))});

test('any box is read from any partition, whatever the pieces\' strides', async t => {
	const home = makeTree(t);
	const cases = fc.sample(fc.tuple(shapes.chain(shape => fc.tuple(fc.constant(shape), boxIn(shape))), cuts, fc.nat(3)), {seed: 9, numRuns: 200});
	const outputs = cases.map(([[shape, box], where, gap], index) => {
		const parts = partition(shape, where).map(part => gap === 0 ? densePart(part, shape) : transposedPart(part, shape, gap));
		return {name: `out${index}`, segments: [copyOf(storeTensor(path.join(home, `in${index}`), shape, parts, {kind: index % 2 ? 'crc32' : 'sha256'}), box)]};
	});
	await writePlan(writingPlan(outputs, true), {jobs: 3}, {phase: 'test', directory: home});
	for (const [index, [[shape, box]]] of cases.entries()) {
		t.deepEqual(fs.readFileSync(path.join(home, `out${index}`)), bytesOf(densePart(box, shape).values));
	}
});

function columnShards(t) {
	const home = makeTree(t);
	const shape = [700, 1001];
	const parts = [[0, 400], [400, 1], [401, 600]].map(([from, width]) => ({
		box: {start: [0, from], size: [700, width]},
		values: Int32Array.from({length: 700 * width}, (_, index) => (Math.floor(index / width) * 1001) + from + (index % width)),
	}));
	return {home, tensor: storeTensor(path.join(home, 'in'), shape, parts)};
}

const planOf = (segment, verify = true) => writingPlan([{name: 'out', segments: [segment]}], verify);

test('column shards larger than a worker\'s buffer are interleaved, and progress ends at its total', async t => {
	const {home, tensor} = columnShards(t);
	const reports = [];
	await writePlan(planOf(copyOf(tensor)), {...control, onProgress: progress => reports.push(progress)}, {phase: 'copy', directory: home});
	t.is(sha256(fs.readFileSync(path.join(home, 'out'))), sha256(Int32Array.from({length: 700 * 1001}, (_, index) => index)));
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

	await t.throwsAsync(writePlan(planOf(copyOf(tensor)), {
		...control, onProgress, signal: abort.signal, isPaused: () => true,
	}, {phase: 'copy', directory: home}), {message: 'enough'});
	t.deepEqual(new Set(done), new Set([0]));
});
