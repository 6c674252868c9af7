// A reader and a writer that share no code with the product.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {sha256} from './scratch.js';

export const bytesOf = values => Buffer.from(values.buffer, values.byteOffset, values.byteLength);

export const f32 = (shape, values) => ({dtype: 'F32', shape, data: bytesOf(Float32Array.from(values))});

/** `tensors` is `{name: {dtype, shape, data}}`. The header is not padded, so data may start at an odd offset. */
export function safetensors(tensors, metadata) {
	let end = 0;
	const entries = Object.entries(tensors).map(([name, {dtype, shape, data}]) => {
		end += data.length;
		return [name, {dtype, shape, data_offsets: [end - data.length, end]}];
	});
	const header = Buffer.from(JSON.stringify(Object.fromEntries([['__metadata__', metadata], ...entries])));
	const length = Buffer.alloc(8);
	length.writeUInt32LE(header.length);
	return Buffer.concat([length, header, ...Object.values(tensors).map(({data}) => data)]);
}

export function readSafetensors(file) {
	const bytes = fs.readFileSync(file);
	const start = 8 + bytes.readUInt32LE(0);
	const {__metadata__: metadata, ...header} = JSON.parse(bytes.toString('utf8', 8, start));
	const tensors = Object.entries(header).map(([name, {dtype, shape, data_offsets: [from, to]}]) =>
		[name, {dtype, shape, data: bytes.subarray(start + from, start + to)}]);
	return {metadata, tensors: Object.fromEntries(tensors)};
}

/** The tensors of all of a model directory's files. */
export function readModel(directory) {
	const files = fs.readdirSync(directory).filter(name => /^model.*\.safetensors$/.test(name));
	return Object.assign({}, ...files.map(name => readSafetensors(path.join(directory, name)).tensors));
}

/** In the form of a fixture's expected weights. */
export function described(tensors) {
	const entries = Object.entries(tensors)
		.map(([name, {dtype, shape, data}]) => [name, {dtype, shape, sha256: sha256(data)}]);
	return Object.fromEntries(entries);
}

export const valuesOf = ({data}, Type = Float32Array) => [...new Type(Uint8Array.from(data).buffer)];
