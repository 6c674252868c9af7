// Stores arrays as tensors of the engine's model, in pieces and under any kind of checksum.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {crc32} from 'node:zlib';
import {zipOf} from '../faults/helpers/zip.js';
import {flatIndex, pointsOf} from './boxes.js';
import {sha256} from './scratch.js';
import {addRegion, createFileTable} from '#source/core/file-table.js';
import {PieceList} from '#source/core/pieces.js';
import {describeFile} from '#source/storage/files.js';

export const regionKinds = ['plain', 'crc32', 'sha256', 'archive'];

const bytesOf = values => Buffer.from(values.buffer, values.byteOffset, values.byteLength);

/** The values of a tensor in which each element holds its own flat index. */
export function countingUp(shape, Values = Int32Array) {
	return new Values(shape.reduce((product, length) => product * length, 1)).map((_, index) => index);
}

/** A box of a row-major typed array. With a `gap` it is stored with its first axis fastest, `gap` elements apart. */
export function partOf(values, shape, box, gap = 0) {
	const points = pointsOf(box);
	if (gap === 0) {
		return {box, values: values.constructor.from(points, point => values[flatIndex(point, shape)])};
	}

	let length = gap;
	const strides = box.size.map(size => {
		length *= size;
		return length / size;
	});
	const Values = values.constructor;
	const stored = new Values(length).fill(-1);
	for (const point of points) {
		const at = point.reduce((sum, index, axis) => sum + ((index - box.start[axis]) * strides[axis]), 0);
		stored[at] = values[flatIndex(point, shape)];
	}

	return {box, strides, values: stored};
}

/** Writes parts of a tensor to one file, each in a region of its own, after three bytes of padding. */
export function storeTensor(file, {dtype = 'I32', shape}, parts, kind = 'crc32') {
	const fileTable = createFileTable();
	const pieces = new PieceList({dtype, shape});
	const blocks = [];
	let offset = 0;
	for (const part of parts) {
		const isArchive = kind === 'archive';
		const block = isArchive ? chunkOf(dtype, part) : Buffer.concat([Buffer.alloc(3, 9), bytesOf(part.values)]);
		const digest = kind === 'sha256' ? sha256(block) : crc32(block);
		const region = addRegion(fileTable, {file: 0, offset, length: block.length, kind, digest});
		pieces.add(part.box, isArchive ? {region, offset: 0} : {region, offset: 3, strides: part.strides});
		blocks.push(block);
		offset += block.length;
	}

	fs.writeFileSync(file, Buffer.concat(blocks));
	fileTable.files.push(describeFile(file));
	return {name: path.basename(file), dtype, shape, fileTable, ...pieces.tables()};
}

/** A row-major typed array in one piece. */
export function storeWhole(file, header, values, kind = 'plain') {
	return storeTensor(file, header, [{box: {start: header.shape.map(() => 0), size: header.shape}, values}], kind);
}

const storageClasses = {I32: 'IntStorage', I16: 'ShortStorage', F32: 'FloatStorage'};

// A torch.save archive, as in a DCP file. Only its pickle says how the elements are strided.
function chunkOf(dtype, {box: {size}, values, strides}) {
	const rowMajor = size.map((_, axis) => size.slice(axis + 1).reduce((product, length) => product * length, 1));
	const tuple = numbers => `(${numbers.map(number => `I${number}\n`).join('')}t`;
	const storage = `(Vstorage\nctorch\n${storageClasses[dtype]}\nV0\nVcpu\nI${values.length}\ntQ`;
	const view = `I0\n${tuple(size)}${tuple(strides ?? rowMajor)}`;
	const pickle = `\u0080\u0002ctorch._utils\n_rebuild_tensor_v2\n(${storage}${view}\u0089}tR.`;
	return zipOf(Object.entries({
		'archive/data.pkl': Buffer.from(pickle, 'latin1'),
		'archive/data/0': bytesOf(values),
		'archive/version': Buffer.from('3\n'),
	}));
}
