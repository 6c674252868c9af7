// A run's progress and its alerts, in `status` and in the watcher.
import fs from 'node:fs';
import path from 'node:path';
import {mock} from 'node:test';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {sharedState, writeTrainerSave} from '../helpers/runs.js';
import {f32} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {startWatcher} from '../helpers/watcher.js';
import {logEvents, rowsOf} from './helpers/events.js';
import {AlertLog} from '#source/watch/alert-log.js';
import {LogThread} from '#source/watch/log-thread.js';

const calm = step => 1.6 + (0.02 * Math.sin(step));

/** It takes a step every 2 seconds and saves every 100, and took its last `silence` seconds ago. */
function loggedRun(t, {last = 350, planned = 1000, silence = 0, lossAt = calm} = {}) {
	const root = makeTree(t);
	const ageAt = step => silence + (2 * (last - step));
	for (let step = 100; step <= last; step += 100) {
		writeTrainerSave(root, step, {age: ageAt(step), state: {max_steps: planned}});
	}

	const now = Date.now() / 1000;
	logEvents(path.join(root, 'runs/a'), rowsOf(1, last, step => ({time: now - ageAt(step), loss: lossAt(step)})));
	return root;
}

async function alertsOf(root) {
	const {alerts} = await ckptopJson(['status', root]);
	return alerts.map(({kind, last_good: lastGood}) => lastGood ? `${kind} after ${path.basename(lastGood)}` : kind);
}

test('status gives the progress of a live run, and no alert', async t => {
	const {state, progress, alerts, summary} = await ckptopJson(['status', loggedRun(t)]);
	t.like(
		{state, alerts, ...progress},
		{state: 'training', alerts: [], step: 350, planned_steps: 1000, steps_at_risk: 50},
	);
	t.deepEqual([progress.steps_per_second.toFixed(3), Math.round(progress.seconds_left)], ['0.500', 1300]);
	t.true(Date.parse(progress.next_save) > Date.parse(progress.last_sign_of_life));
	t.regex(summary, /step 350\/1000 · 2.00 s\/step · 22 min left · 50 steps at risk/);
});

test('without a log, the work at risk is not known, and is left out', async t => {
	const root = makeTree(t);
	writeTrainerSave(root, 100, {logged: {loss: 2}});
	t.like(
		await ckptopJson(['status', root]),
		{progress: {step: 100, steps_at_risk: undefined, seconds_left: undefined}},
	);
});

test('a divergence names the save from before it, however many came since, and latest says so', async t => {
	const root = loggedRun(t, {last: 850, lossAt: step => step < 220 ? calm(step) : 5.6});
	t.deepEqual(await alertsOf(root), ['diverged after checkpoint-200']);
	t.like(await ckptopJson(['status', root]), {progress: {steps_at_risk: 650}});
	const {stdout, stderr} = await ckptop(['latest', root]);
	t.regex(stdout + stderr, /checkpoint-800\n.*comes after the trouble.*checkpoint-200/);
});

test('once the last good save is rotated away, all that speaks of the trouble names its pin', async t => {
	const root = loggedRun(t, {last: 450, lossAt: step => step < 220 ? calm(step) : 5.6});
	const {dst} = await ckptopJson(['pin', path.join(root, 'checkpoint-200')]);
	t.teardown(() => fs.rmSync(path.dirname(dst), {recursive: true, force: true}));
	for (const step of [100, 200]) {
		fs.rmSync(path.join(root, `checkpoint-${step}`), {recursive: true});
	}

	const {alerts, progress, summary} = await ckptopJson(['status', root]);
	t.like({alerts, progress}, {alerts: [{kind: 'diverged', last_good: dst}], progress: {steps_at_risk: 250}});
	t.regex(alerts[0].message, /^last good: \S+-kept\/checkpoint-200; the loss .*ckptop restore/);
	t.regex(summary, /^▲ diverged at step 220, last good \S+-kept\/checkpoint-200 · /);
	const {stderr} = await ckptop(['latest', root]);
	t.true(stderr.includes(dst));
	const history = await ckptopJson(['history', root]);
	t.like(history.last_good, {path: dst, step: 200});
	t.regex(history.resume, /ckptop restore/);
});

test('a spike is an alert until the run has saved again', async t => {
	const spikeAt = spike => loggedRun(t, {lossAt: step => step === spike ? 9 : calm(step)});
	t.deepEqual(await alertsOf(spikeAt(320)), ['spike after checkpoint-300']);
	const root = spikeAt(120);
	t.deepEqual(await alertsOf(root), []);
	t.like(await ckptop(['latest', root]), {stderr: ''});
});

test('a log that has stopped is silent, unless the run has finished or saved its last step', async t => {
	t.deepEqual(await alertsOf(loggedRun(t, {silence: 200})), ['silent after checkpoint-300']);
	t.deepEqual(await alertsOf(loggedRun(t, {silence: 20})), []);
	t.deepEqual(await alertsOf(loggedRun(t, {silence: 200, last: 300})), []);
	t.deepEqual(await alertsOf(loggedRun(t, {silence: 9000, planned: 350})), []);
});

test('a pause that the run has made before, as for an evaluation, is no silence', async t => {
	const root = makeTree(t);
	const now = Date.now() / 1000;
	logEvents(root, rowsOf(1, 20, step => ({time: now - 420 + step - (step <= 10 ? 600 : 0), loss: 1})));
	t.deepEqual(await alertsOf(root), []);
});

test('the ledger knows that a run which keeps two saves is overdue', async t => {
	const root = makeTree(t);
	const saves = [1, 2, 3, 4].map(index => writeTrainerSave(root, index * 100, {age: 90_000 - (index * 1800)}));
	await ckptop(['verify', ...saves]);
	for (const save of saves.slice(0, 2)) {
		fs.rmSync(save, {recursive: true});
	}

	t.deepEqual(await alertsOf(root), ['overdue']);
});

test('a jump in the norm is an anomaly, which names the save before it', async t => {
	const root = makeTree(t);
	const saves = [1, 1.001, 1.002, 1.6].map((weight, index) =>
		writeTrainerSave(root, (index + 1) * 100, {tensors: {weight: f32([1], [weight])}}));
	await ckptop(['verify', ...saves]);
	t.deepEqual(await alertsOf(root), ['anomaly after checkpoint-300']);
});

test('the watcher follows the log, and raises a leap of the loss once as a spike and once as a divergence', async t => {
	const root = loggedRun(t);
	const watcher = startWatcher(t, {root, ...sharedState}, '--verify', 'structure');
	await watcher.event({event: 'checkpoint', name: 'checkpoint-300'});
	logEvents(path.join(root, 'runs/a'), [{step: 351, loss: 5.6}]);
	t.like(await watcher.event({kind: 'spike'}), {last_good: path.join(root, 'checkpoint-300')});
	logEvents(path.join(root, 'runs/a'), rowsOf(352, 370, () => ({loss: 5.6})));
	await watcher.event({kind: 'diverged'});
	t.is(watcher.matching({kind: /spike|diverged/}).length, 2);
});

test('a log that begins while the thread rests is found when it wakes', async t => {
	const root = makeTree(t);
	const query = {run: root, request: {root, saves: [{path: 'step_1', step: 1, writtenAt: 0}]}, questions: []};
	const thread = new LogThread();
	const clock = mock.method(Date, 'now');
	t.teardown(() => {
		clock.mock.restore();
		thread.close();
	});
	const stepAt = async seconds => {
		clock.mock.mockImplementation(() => seconds * 1000);
		const {log} = await thread.ask(query);
		return log?.step;
	};

	await stepAt(0);
	await stepAt(30);
	logEvents(root, [{step: 7, loss: 1}]);
	t.deepEqual([await stepAt(60), await stepAt(200)], [undefined, 7]);
});

test('saves that go out of sight with their whole run were not rotated away', async t => {
	const root = path.join(makeTree(t), 'run');
	writeTrainerSave(root, 100);
	const watcher = startWatcher(t, {root, ...sharedState}, '--verify', 'structure');
	await watcher.event({event: 'checkpoint'});
	fs.renameSync(root, `${root}-away`);
	await watcher.event({event: 'watching', problem: /does not exist/});
	t.deepEqual(watcher.matching({event: 'removed'}), []);
});

test('memory is short when the cgroup is nearly full, however much the host has', t => {
	const gibibyte = 2 ** 30;
	const kindsAt = (free, total) => new AlertLog()
		.current(
			{hostAvailable: 500 * gibibyte, cgroupAvailable: free * gibibyte, total: total * gibibyte, floor: gibibyte},
			0,
		)
		.map(({kind}) => kind);
	t.deepEqual([kindsAt(0.5, 64), kindsAt(2, 64), kindsAt(0.5, 1)], [['memory'], [], []]);
});
