import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {writeTrainerSave} from '../helpers/runs.js';
import {backdate, runWith, writeSave} from '../helpers/saves.js';
import {makeTree} from '../helpers/tree.js';
import {until} from '../helpers/watcher.js';
import {watchInProcess} from './helpers/in-process.js';

const statusesOf = run => run?.rows.map(({status}) => status).join(' ');

test('a snapshot has the newest row first, and keeps the objects of all that has not changed', async t => {
	const {root} = runWith(t, 100);
	const watcher = watchInProcess(t, {directory: root});
	const before = await watcher.until(({runs}) => statusesOf(runs[0]) === 'ok');
	watcher.rescan();
	const unchanged = await watcher.until(snapshot => snapshot !== before);
	t.is(unchanged.runs[0].rows, before.runs[0].rows);
	t.is(unchanged.jobs, before.jobs);

	writeSave(root, 200, {fault: 'unfinished'});
	const after = await watcher.until(({runs}) => statusesOf(runs[0]) === 'writing ok');
	t.is(after.runs[0].rows[1], before.runs[0].rows[0]);
	t.is(statusesOf(before.runs[0]), 'ok');
});

test('a sweep is watched through one queue, and each run is exported to a folder of its own', async t => {
	const home = makeTree(t);
	const [sweep, exports] = ['sweep', 'exports'].map(name => path.join(home, name));
	writeTrainerSave(path.join(sweep, 'a'), 10, {logged: {eval_loss: 3}});
	fs.truncateSync(path.join(writeTrainerSave(path.join(sweep, 'b'), 10), 'model.safetensors'), 20);
	backdate(sweep);
	const watcher = watchInProcess(t, {directory: sweep, autoExport: exports, exportOptions: {dtype: 'BF16'}});

	const weights = path.join(exports, 'a/checkpoint-10/model.safetensors');
	await until(() => fs.existsSync(weights));
	t.regex(fs.readFileSync(weights, 'latin1'), /BF16/);
	const {isSweep, runs, alerts} = await watcher.until(({
		alerts,
		runs,
	}) => alerts.length > 0 && runs[0].curves.eval_loss);
	t.true(isSweep);
	t.like(
		runs,
		[{name: 'a', curves: {eval_loss: [[10, 3]]}, metrics: {eval_loss: 3}, best: {status: 'ok'}}, {name: 'b'}],
	);
	t.regex(alerts[0].message, /^b: .*checkpoint-10/);
});

test('a watcher that starts beside a model finds the runs that begin later', async t => {
	const sweep = makeTree(t);
	writeTrainerSave(sweep, 0, {name: 'final', isWeightsOnly: true});
	const watcher = watchInProcess(t, {directory: sweep});
	await watcher.until(({runs}) => runs[0]?.rows.some(({status}) => status === 'ok'));
	writeTrainerSave(path.join(sweep, 'a'), 10);
	t.like(await watcher.until(({isSweep}) => isSweep), {runs: [{name: 'a'}]});
});

test('--auto-export takes a directory that is there for its own only if it holds the same weights', async t => {
	const {home, root} = runWith(t, 100, 200);
	const [exports, log] = ['exports', 'log'].map(name => path.join(home, name));
	for (const step of [100, 200]) {
		writeSave(exports, 100, {name: `micro_${step}`});
	}

	const watcher = watchInProcess(t, {directory: root, autoExport: exports, onOk: [`echo $CKPTOP_NAME >> '${log}'`]});
	const {alerts} = await watcher.until(({alerts}) => alerts.length > 0);
	t.regex(alerts[0].message, /^micro_200 was not exported: .* does not hold its weights.*own with --auto-export/);
	t.is(await until(() => fs.existsSync(log) && fs.readFileSync(log, 'utf8')), 'micro_100\n');
});
