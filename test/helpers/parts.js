// What the tests of parts share, with and without Slurm.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {averageWithItself} from './average.js';
import {ckptopJson} from './cli.js';
import {fixture} from './scratch.js';
import {bytesOf} from './safetensors.js';

/** A command line for each writer, given its destination. Each makes several files of the small fixtures. */
export const writers = {
	export: (out, source = fixture('dcp-fsdp2').source) =>
		['export', source, out, '--dtype', 'float16', '--max-shard-size', '1kB'],
	average: (out, source = fixture('sharded').source) =>
		[...averageWithItself(source, out), '--weights', '1,2', '--max-shard-size', '500'],
	reshard: (out, source = fixture('sharded').source) => ['reshard', source, out, '--world-size', '5'],
};

/** Writes a safetensors header for `{name: shape}` in bfloat16. The data is a hole, which takes no disk space. */
export function writeHollowModel(file, shapes) {
	let end = 0;
	const header = Buffer.from(JSON.stringify(Object.fromEntries(Object.entries(shapes).map(([name, shape]) => {
		const start = end;
		end += shape.reduce((product, size) => product * size, 2);
		return [name, {dtype: 'BF16', shape, data_offsets: [start, end]}];
	}))));
	fs.writeFileSync(file, Buffer.concat([bytesOf(BigUint64Array.of(BigInt(header.length))), header]));
	fs.truncateSync(file, 8 + header.length + end);
	return file;
}

export const savePlan = async (words, parts = 3) => ckptopJson([...words, '--save-plan', '--parts', parts]);

export async function runParts(plan, parts) {
	return Promise.all(parts.map(part => ckptopJson(['run-part', plan, part, '--jobs', 1])));
}

export function flipByte(file, at) {
	const bytes = fs.readFileSync(file);
	const place = (at + bytes.length) % bytes.length;
	fs.writeFileSync(file, Buffer.from(bytes).fill(bytes[place] ^ 1, place, place + 1));
}

export const namesBeside = out => fs.readdirSync(path.dirname(out)).toSorted();
