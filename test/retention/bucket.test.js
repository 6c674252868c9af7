import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {startBucket} from '../storage/helpers/bucket.js';
import {addTrainerSave, control, pin, prune, trainerRun, unpin} from './scene.js';
import {restoreFromPin} from '#source/runs/retention/pin/restore.js';
import {refresh} from '#source/storage/files.js';

const bucket = await startBucket();

test('a pin in a bucket is copied by the server, and released without a download', async t => {
	const root = trainerRun(t, 4);
	const save = `${await bucket.upload(path.dirname(root))}/checkpoints/checkpoint-4`;
	const {result: {dst}, log} = await bucket.during([], async () => pin(save));
	t.deepEqual(await bucket.snapshot(dst), snapshot(path.join(root, 'checkpoint-4')));
	t.true(log.some(({line}) => line.includes('?uploads')));
	await t.throwsAsync(pin(save, {link: true}), {code: 'needs-local-disk'});

	const released = await bucket.during([], async () => unpin(save));
	t.false(released.result.was_only_copy);
	t.deepEqual(released.log.filter(({line}) => /^GET \S*optimizer\.pt/.test(line)), []);
	t.deepEqual(await bucket.snapshot(dst), {});
});

test('a pin goes from a disk to a bucket and back, and its checksums hold there', async t => {
	const root = trainerRun(t, 4);
	const save = path.join(root, 'checkpoint-4');
	const original = snapshot(save);
	const weightsFile = path.join(save, 'model.safetensors');
	fs.utimesSync(weightsFile, 1000, 1000);
	const {dst, checksums} = await pin(save, {keptDir: bucket.newUrl()});
	const lines = Object.entries(original).map(([name, digest]) => `${digest}  checkpoint-4/${name}\n`);
	t.is(String(await bucket.read(checksums)), lines.join(''));
	t.like(await ckptopJson(['verify', dst]), {status: 'ok', evidence: 'sha256'});
	const {stdout} = await ckptop(['export', fixture('hf-bin').source, dst, '--overwrite', '--json']);
	t.is(JSON.parse(stdout).code, 'needs-local-disk');

	fs.rmSync(save, {recursive: true});
	await restoreFromPin(dst, root, control);
	t.deepEqual(snapshot(save), original);
	t.is(fs.statSync(weightsFile).mtimeMs, 1_000_000);
	const elsewhere = await restoreFromPin(dst, bucket.newUrl(), control);
	t.deepEqual(await bucket.snapshot(elsewhere.dst), original);

	const weights = await bucket.read(`${dst}/model.safetensors`);
	await bucket.put(dst, {'model.safetensors': weights.fill(0, weights.length - 4)});
	refresh(dst);
	t.like(await ckptopJson(['verify', dst], {code: 1}), {status: 'corrupt'});
});

test('a pin that fails in a bucket leaves nothing there', async t => {
	const keptDir = bucket.newUrl();
	const save = path.join(trainerRun(t, 4), 'checkpoint-4');
	const denied = {pattern: /^GET \S*optimizer\.pt/, times: 100, status: 403, code: 'AccessDenied'};
	await t.throwsAsync(bucket.during([denied], async () => pin(save, {keptDir})), {code: 'EACCES'});
	t.deepEqual(await bucket.snapshot(keptDir), {});
});

test('prune in a bucket keeps its protections, and removes the marker first', async t => {
	const root = trainerRun(t, 1, 2, 3);
	addTrainerSave(root, 4, {state: {best_model_checkpoint: 'output/checkpoint-1'}});
	writeTree(root, {'checkpoint-2/NOTES.md': 'mine'});
	const url = await bucket.upload(root);

	const {log} = await bucket.during([], async () => prune(url, {keepLast: 1, stallAfter: 0}));
	const kept = Object.entries(snapshot(root)).filter(([name]) => !name.startsWith('checkpoint-3/'));
	t.deepEqual(await bucket.snapshot(url), Object.fromEntries(kept));
	t.regex(log.find(({line}) => line.startsWith('DELETE')).line, /checkpoint-3\/trainer_state\.json/);
});
