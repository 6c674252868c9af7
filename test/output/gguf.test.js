// GGUF is one more writer, so it is written from and to wherever the others are.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {rows, tinyModel, waves} from '../helpers/gguf.js';
import {runParts, savePlan} from '../helpers/parts.js';
import {snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {startBucket} from '../storage/helpers/bucket.js';

const bucket = await startBucket();

// So many rows make the vocabulary a segment of its own.
const large = {tensors: {'model.embed_tokens.weight': waves([rows * 1000, 32])}, config: {vocab_size: rows * 1000}};

async function written(t) {
	const {source, out} = tinyModel(t, large);
	const words = (from, to) => ['export', from, to, '--quantize', 'q5_k_m'];
	await ckptopJson(words(source, out));
	return {source, out, words, expected: snapshot(path.dirname(out))};
}

test.serial('GGUF from a bucket to a bucket is as on a disk, and verifies there', async t => {
	const {source, words, expected} = await written(t);
	const parent = bucket.newUrl();
	await ckptopJson(words(await bucket.upload(source), `${parent}/model.gguf`));
	t.deepEqual(await bucket.snapshot(parent), expected);
	t.like(await ckptopJson(['verify', `${parent}/model.gguf`]), {status: 'ok'});
});

test.serial('GGUF is the same from a DCP save, from a saved plan, and over itself', async t => {
	const {source, out, words, expected} = await written(t);
	const save = path.join(makeTree(t), 'save');
	await ckptopJson(['export', source, save, '--to', 'dcp']);
	await ckptopJson([...words(save, out), '--overwrite']);
	t.deepEqual(snapshot(path.dirname(out)), expected);

	fs.rmSync(out);
	const {plan, missing} = await savePlan(words(source, out));
	await runParts(plan, missing);
	await ckptopJson(['finish', plan]);
	t.deepEqual(snapshot(path.dirname(out)), expected);
});
