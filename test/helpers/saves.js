import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {bytesOf, f32, readSafetensors, safetensors, valuesOf} from './safetensors.js';
import {sha256} from './scratch.js';
import {makeTree, writeTree} from './tree.js';

const fixtures = path.join(import.meta.dirname, '../fixtures');

/** An empty run in a temporary directory, with a state directory of its own. */
export function makeRun(t) {
	const home = makeTree(t, {'run/': ''});
	return {home, root: path.join(home, 'run'), env: {XDG_STATE_HOME: path.join(home, 'state')}};
}

/** As `makeRun`, with a save an hour old for each step. A step may be given as `[step, options]`. */
export function runWith(t, ...steps) {
	const run = makeRun(t);
	for (const [step, options] of steps.map(step => [step].flat())) {
		backdate(writeSave(run.root, step, options));
	}

	return run;
}

/**
Writes a `sharded` checkpoint of two ranks. `weight` has `rows` rows of two values, each `value`; `bias` is four ones.
`fault` is `flip`, `nan` or `unfinished` (one rank, and no manifest).
*/
export function writeSave(root, step, options = {}) {
	const {value = 100 + (step / 100), rows = 4, fault, loss = 1000 / (step + 100), name = `micro_${step}`} = options;
	const directory = path.join(root, name);
	const files = {};
	fs.mkdirSync(directory, {recursive: true});
	for (const rank of fault === 'unfinished' ? [0] : [0, 1]) {
		const weight = {dtype: 'F32', shape: [rows / 2, 2], data: bytesOf(new Float32Array(rows).fill(value))};
		if (fault === 'nan' && rank === 1) {
			weight.data.writeFloatLE(Number.NaN, weight.data.length - 4);
		}

		const bytes = safetensors({bias: f32([2], [1, 1]), weight});
		const file = `weights_rank${rank}.safetensors`;
		files[file] = {rank, bytes: bytes.length, sha256: sha256(bytes)};
		bytes[bytes.length - 4] ^= Number(fault === 'flip' && rank === 1);
		fs.writeFileSync(path.join(directory, file), bytes);
	}

	if (fault !== 'unfinished') {
		const cutByRows = shape => ({dtype: 'F32', shape, placement: 'rows'});
		const tensors = {bias: cutByRows([4]), weight: cutByRows([rows, 2])};
		fs.writeFileSync(path.join(directory, 'manifest.json'), JSON.stringify({
			format: 'sharded', version: 1, step, world_size: 2, tensors, files, metrics: {loss},
		}));
	}

	return directory;
}

/** Copies a fixture, such as `hf-trainer/run`, and makes it an hour old. */
export function copyFixture(name, destination) {
	fs.cpSync(path.join(fixtures, name), destination, {recursive: true});
	return backdate(destination);
}

export function backdate(target, seconds = 3600) {
	const time = new Date(Date.now() - (seconds * 1000));
	const inside = fs.statSync(target).isDirectory() ? fs.readdirSync(target, {recursive: true}) : [];
	for (const name of ['', ...inside]) {
		fs.utimesSync(path.join(target, name), time, time);
	}

	return target;
}

/** Changes a byte of a file whose mtime is `rotTime`, and leaves its size, mtime and inode as they were. */
export function rot(file) {
	const bytes = fs.readFileSync(file);
	fs.writeFileSync(file, bytes.fill(7, bytes.length - 4, bytes.length - 3));
	fs.utimesSync(file, rotTime, rotTime);
}

export const rotTime = 1000;

/** Every name under a directory, with its size and mtime. */
export function fingerprint(directory) {
	return ['', ...fs.readdirSync(directory, {recursive: true})].toSorted().map(name => {
		const {size, mtimeNs} = fs.lstatSync(path.join(directory, name), {bigint: true});
		return `${name} ${size} ${mtimeNs}`;
	});
}

/** The float32 tensors of a safetensors file, by name. */
export function readFloats(file) {
	const {tensors} = readSafetensors(file);
	return Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [name, valuesOf(tensor)]));
}

/** Writes one version of a forge repository, whose only tensor is four times `step`. */
export function writeVersion(repository, number, {step = number * 10, tag = `v${number}`} = {}) {
	const shard = Buffer.alloc(16_384);
	shard.set(new Uint8Array(new Float32Array(4).fill(step).buffer));
	const shardName = `objects/${sha256(shard)}.fshard`;
	const nameOf = index => index === 0 ? '' : `manifest-${String(index).padStart(6, '0')}.json`;
	const weight = {
		dtype: 'f32', shape: [4], shard: shardName, offset: 0, nbytes: 16,
	};
	const manifest = JSON.stringify({
		self: nameOf(number), parent: nameOf(number - 1), step, tag, dtype: 'f32', tensors: {weight},
	});
	writeTree(repository, {
		[shardName]: shard,
		[`manifests/${nameOf(number)}`]: manifest,
		'manifest-latest.json': manifest,
	});
}
