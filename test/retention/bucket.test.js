import path from 'node:path';
import test from 'ava';
import {snapshot} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {startBucket} from '../storage/helpers/bucket.js';
import {addTrainerSave, pin, prune, trainerRun, unpin} from './scene.js';

const bucket = await startBucket();

test.serial('a pin in a bucket is copied by the server, and released without a download', async t => {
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

test.serial('prune in a bucket keeps its protections, and removes the marker first', async t => {
	const root = trainerRun(t, 1, 2, 3);
	addTrainerSave(root, 4, {state: {best_model_checkpoint: 'output/checkpoint-1'}});
	writeTree(root, {'checkpoint-2/NOTES.md': 'mine'});
	const url = await bucket.upload(root);

	const {log} = await bucket.during([], async () => prune(url, {keepLast: 1, stallAfter: 0}));
	const kept = Object.entries(snapshot(root)).filter(([name]) => !name.startsWith('checkpoint-3/'));
	t.deepEqual(await bucket.snapshot(url), Object.fromEntries(kept));
	t.regex(log.find(({line}) => line.startsWith('DELETE')).line, /checkpoint-3\/trainer_state\.json/);
});
