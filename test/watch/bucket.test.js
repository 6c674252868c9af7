import test from 'ava';
import {runWith} from '../helpers/saves.js';
import {startBucket} from '../storage/helpers/bucket.js';
import {watchInProcess} from './helpers/in-process.js';

const bucket = await startBucket();

test('a run in a bucket gets the structural check until asked, and a quiet scan costs one listing', async t => {
	const url = await bucket.upload(runWith(t, 100, [200, {fault: 'flip'}]).root);
	const watcher = watchInProcess(t, {directory: url});
	const checked = await watcher.until(({runs: [run]}) => run.rows.filter(row => row.status === 'ok').length === 2);
	t.deepEqual(checked.jobs, []);
	t.is(checked.runs[0].disk, undefined);
	t.true(checked.traffic.requests > 0);

	const scanned = await watcher.until(({now}) => now > checked.now + 5000);
	t.is(scanned.traffic.requests - checked.traffic.requests, 1);

	watcher.verify(`${url}/micro_200`);
	const verified = await watcher.until(({runs: [run]}) => run.rows[0].status === 'corrupt');
	t.true(verified.traffic.bytes > scanned.traffic.bytes);
});
