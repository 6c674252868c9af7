// A writer, its inputs and its destination, with the checks that must hold after any fault.
import assert from 'node:assert/strict';
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {isDeepStrictEqual} from 'node:util';
import {averageWithItself} from '../../helpers/average.js';
import {snapshot} from '../../helpers/scratch.js';
import {writeTree} from '../../helpers/tree.js';
import {run} from './in-process.js';
import {filesOf, sample} from './samples.js';

const reshard = (...flags) => (source, out) => ['reshard', source, out, ...flags];

/** Each writer, and each way in which it writes: a sample, and the command for a source and a destination. */
export const writers = {
	export: ['hf-bin', (source, out) => ['export', source, out, '--max-shard-size', '2KB']],
	'export to one file': ['torch-wrapped', (source, out) => ['export', source, `${out}.safetensors`]],
	average: ['torch-cuda', averageWithItself],
	'reshard of sharded': ['sharded', reshard('--world-size', 2, '--drop-optimizer')],
	'reshard of dtensor': ['dtensor-ws1-plain', reshard('--world-size', 2, '--drop-optimizer')],
	'reshard of deepspeed': ['deepspeed-zero1', reshard('--drop-optimizer')],
	'reshard of boostr': ['boostr', reshard('--world-size', 1)],
	consolidate: ['boostr', (source, out) => ['consolidate', source, out]],
	redist: ['energon-megatron', (source, out) => ['redist', source, out, '--new-world-size', 2]],
	'to-safetensors': ['forge', (source, out) => ['to-safetensors', source, `${out}.safetensors`]],
};

export const isStaging = name => name.includes('.ckptop-staging-');

function timesOf(root) {
	return fs.readdirSync(root, {recursive: true}).map(name => `${name} ${fs.statSync(path.join(root, name)).mtimeMs}`);
}

export async function setScene(t, writer) {
	const [name, wordsFor] = writers[writer];
	const {home, root, source, out} = sample(t, name);
	const parent = path.dirname(out);
	const words = wordsFor(source, out);
	const inputs = [snapshot(root), timesOf(root)];
	const visible = () => Object.fromEntries(Object.entries(snapshot(parent)).filter(([file]) => !isStaging(file)));

	const clean = await run(words);
	assert.equal(clean.code, 0, clean.stderr);
	const states = {absent: {}, new: visible()};
	// Every file of the old result differs from the new one's, so that no mixture can pass for either.
	const old = Object.fromEntries(filesOf(parent).map(file =>
		[path.relative(parent, file), Buffer.concat([fs.readFileSync(file), Buffer.from('\n')])]));

	const scene = {
		home,
		root,
		source,
		out,
		parent,
		words,
		reset(state) {
			fs.rmSync(parent, {recursive: true});
			fs.mkdirSync(parent);
			writeTree(parent, state === 'old' ? old : {});
		},
		/** `absent`, `old` or `new`, if the destination is wholly that. */
		state() {
			const found = visible();
			return Object.keys(states).find(state => isDeepStrictEqual(states[state], found)) ?? 'mixed';
		},
		leftovers: () => fs.readdirSync(parent).filter(entry => isStaging(entry)),
		assertInputsUntouched() {
			assert.deepEqual([snapshot(root), timesOf(root)], inputs);
		},
		/** Runs the writer again, without --overwrite, and returns what it says. It must leave a whole result. */
		async assertRecovers(before, context) {
			const {code, stderr} = await run(words);
			assert.ok(code === 0 || /already exists?\./.test(stderr), `${context}: ${stderr}`);
			const state = scene.state();
			const allowed = before === 'old' ? ['old', 'new'] : ['new'];
			assert.ok(allowed.includes(state), `${context}: the next run left it ${state}`);
			assert.ok(before !== 'old' || code === 1, `${context}: the old result was lost`);
			assert.deepEqual(scene.leftovers(), [], context);
			return stderr;
		},
	};
	scene.reset('old');
	states.old = visible();
	scene.reset('absent');
	return scene;
}
