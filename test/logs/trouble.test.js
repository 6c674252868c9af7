// Which save is the last good one once a run has gone wrong or gone back, and that prune spares it.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {listOf, sharedState, writeTrainerSave} from '../helpers/runs.js';
import {f32} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {startWatcher} from '../helpers/watcher.js';
import {logEvents, rowsOf} from './helpers/events.js';

const now = Date.now() / 1000;
const calm = step => 1.6 + (0.02 * Math.sin(step));
const diverging = step => step <= 90 ? calm(step) : 6;
const stepsOf = saves => saves.map(({step}) => step);

/** It saved every 20 steps up to 120, at one step a second, an hour ago. `weightAt` gives the norm of each save. */
function oldRun(t, {lossAt = diverging, weightAt = step => 1 + (step / 1e5), logged = 130, logs = 'run/tb'} = {}) {
	const top = makeTree(t);
	const root = path.join(top, 'run');
	const save = (step, age = 3600 - step) =>
		writeTrainerSave(root, step, {age, tensors: {weight: f32([1], [weightAt(step)])}});
	for (let step = 20; step <= 120; step += 20) {
		save(step);
	}

	const folder = path.join(top, logs);
	if (logged > 0) {
		logEvents(folder, rowsOf(1, logged, step => ({time: now - 3601 + step, loss: lossAt(step)})));
	}

	let starts = 1;
	const start = (rows, age = 100) =>
		logEvents(folder, rows.map((row, at) => ({time: now - age + at, loss: calm(row.step), ...row})), ++starts);
	return {root, folder, save, start, restart: (first, last, age) => start(rowsOf(first, last, () => ({})), age)};
}

async function prune(root, ...flags) {
	const {deleted} = await ckptopJson(['prune', root, ...flags, '--yes']);
	return stepsOf(deleted);
}

async function abandonedIn(root) {
	const saves = await listOf(root);
	return stepsOf(saves.filter(({abandoned}) => abandoned));
}

test('the policy applies on each side of a divergence, and the plan names the last good save', async t => {
	const {root} = oldRun(t);
	const {kept} = await ckptopJson(['prune', root, '--keep-last', '1']);
	t.deepEqual(stepsOf(kept), [80, 120]);
	t.regex(kept[0].reason, /last good checkpoint before the trouble: the loss has risen/);
	t.like(await ckptop(['prune', root, '--only', 'checkpoint-80', '--yes']), {code: 1});
	t.deepEqual(await prune(root, '--keep-last', '2'), [20, 40]);
});

test('the last good save before a divergence is proved, and a damaged one gives way', async t => {
	const {root} = oldRun(t);
	fs.writeFileSync(path.join(root, 'checkpoint-80/optimizer.pt'), 'rot', {flag: 'r+'});
	t.deepEqual(await prune(root, '--keep-last', '1'), [20, 40, 100]);
});

test('a spike keeps the save before it only until the run has saved after its end', async t => {
	const spiking = (first, last) => step => step >= first && step <= last ? 9 : calm(step);
	t.deepEqual(await prune(oldRun(t, {lossAt: spiking(119, 121)}).root, '--keep-last', '1'), [20, 40, 60, 80]);
	t.deepEqual(await prune(oldRun(t, {lossAt: spiking(99, 101)}).root, '--keep-last', '1'), [20, 40, 60, 80, 100]);
});

const jumpingBy = factor => step => (step <= 80 ? 1 : factor) + (step / 1e5);

test('with no log, all that speaks of a jump in the norm names the save before it', async t => {
	const {root} = oldRun(t, {logged: 0, weightAt: jumpingBy(15)});
	const lastGood = path.join(root, 'checkpoint-80');
	t.like(await ckptopJson(['history', root]), {last_good: {path: lastGood}});
	t.like(await ckptopJson(['status', root]), {alerts: [{kind: 'anomaly', last_good: lastGood}]});
	for (const command of ['latest', 'resume']) {
		// eslint-disable-next-line no-await-in-loop -- They share a state directory.
		const {stdout, stderr} = await ckptop([command, root]);
		t.regex(stdout, /checkpoint-120/);
		t.regex(stderr, /checkpoint-100 is odd.*last good save before that is checkpoint-80/);
	}
});

async function prunedAfterEachSave(t, factor) {
	const {root, save} = oldRun(t, {logged: 0, weightAt: jumpingBy(factor)});
	for (const step of [140, 160, 180, 200]) {
		save(step);
		// eslint-disable-next-line no-await-in-loop -- Each finds what the last one left.
		await prune(root, '--keep-last', '1');
	}

	return stepsOf(await listOf(root));
}

test('prune finds a jump in saves that were never verified, and keeps what came before while it lasts', async t => {
	t.deepEqual(await prunedAfterEachSave(t, 15), [80, 100, 200]);
	t.deepEqual(await prunedAfterEachSave(t, 1.6), [200]);
});

test('between a run\'s first saves, only a norm that has more than tripled keeps the earlier one', async t => {
	const deletedAfter = async growth => {
		const root = makeTree(t);
		writeTrainerSave(root, 20, {age: 3600, tensors: {weight: f32([1], [1])}});
		writeTrainerSave(root, 40, {age: 3500, tensors: {weight: f32([1], [growth])}});
		return prune(root, '--keep-last', 1);
	};

	t.deepEqual([await deletedAfter(2), await deletedAfter(15)], [[20], []]);
});

test('between a run\'s first saves, an alert blames a jump only where prune would', async t => {
	const alertsAfter = async growth => {
		const root = makeTree(t);
		writeTrainerSave(root, 20, {age: 3600, tensors: {weight: f32([1], [1])}});
		writeTrainerSave(root, 40, {age: 3500, tensors: {weight: f32([1], [growth])}});
		await ckptopJson(['history', root]);
		const {alerts} = await ckptopJson(['status', root]);
		return alerts.filter(({kind}) => kind === 'anomaly').map(alert => path.basename(alert.last_good));
	};

	t.deepEqual([await alertsAfter(2), await alertsAfter(15)], [[], ['checkpoint-20']]);
});

test('once the log has gone back, the saves beyond it are an earlier attempt\'s', async t => {
	const {root, restart, save} = oldRun(t);
	restart(81, 95);
	t.deepEqual(await abandonedIn(root), [100, 120]);
	t.like(await ckptopJson(['latest', root]), {step: 80});
	t.like(await ckptopJson(['resume', root]), {src: path.join(root, 'checkpoint-80')});
	t.like(await ckptopJson(['status', root]), {
		state: 'training', alerts: [{kind: 'resume'}], progress: {step: 95, steps_at_risk: 15},
	});
	const {stderr} = await ckptop(['resume', path.join(root, 'checkpoint-120')]);
	t.regex(stderr, /comes after the trouble.*checkpoint-80/);
	t.deepEqual(await prune(root, '--keep-last', '1'), [100, 20, 40, 60]);

	save(150, 20);
	t.like(await ckptopJson(['latest', root]), {step: 150});
	const {alerts} = await ckptopJson(['status', root]);
	t.deepEqual(alerts, []);
});

test('the watcher follows the log back', async t => {
	const {root, restart} = oldRun(t);
	const watcher = startWatcher(t, {root, ...sharedState}, '--verify', 'structure');
	await watcher.event({event: 'alert', kind: 'diverged'});
	restart(81, 95);
	const {message} = await watcher.event({event: 'alert', kind: 'resume'});
	t.regex(message, /checkpoint-120, which was left by an earlier attempt/);
});

test('a log of lines shows that the run went back by its steps alone', async t => {
	const {root} = oldRun(t, {logged: 0});
	const lines = [...rowsOf(1, 130, () => ({})), ...rowsOf(81, 95, () => ({}))]
		.map(({step}) => `${JSON.stringify({current_steps: step, loss: calm(step)})}\n`);
	fs.writeFileSync(path.join(root, 'trainer_log.jsonl'), lines.join(''));
	t.deepEqual(await abandonedIn(root), [100, 120]);
});

test('a run that diverged and began anew has not left the diverged saves good', async t => {
	const {root, restart} = oldRun(t);
	restart(1, 15);
	t.deepEqual(await abandonedIn(root), [100, 120]);
});

const noRollbacks = [
	['a log that lags', {logged: 70}, () => undefined],
	['a resume from the newest save', {}, ({restart}) => restart(121, 125)],
	['a resume that logs its save\'s step again', {}, ({restart}) => restart(120, 125)],
	['a counter that was reset', {}, ({restart}) => restart(1, 15)],
	['a log of epochs', {logged: 12}, ({restart}) => restart(9, 11)],
	['a job that evaluates once', {}, ({start}) => start([{step: 81}])],
	['a job that evaluates each save', {}, ({start}) => start([{step: 40}, {step: 60}])],
	['another rank\'s file', {}, ({restart}) => restart(50, 70, 3550)],
	['a requeue that took the newest save after all', {}, ({restart}) => [restart(81, 95), restart(121, 125, 50)]],
	['a copy that lost its times', {}, ({restart, save}) => [restart(81, 125), save(100, 1), save(120, 1)]],
];
for (const [title, options, act] of noRollbacks) {
	test(`no save is left behind by ${title}`, async t => {
		const run = oldRun(t, {lossAt: calm, ...options});
		act(run);
		t.deepEqual(await abandonedIn(run.root), []);
	});
}

test('resume reads the log that is named, for a run and for a save', async t => {
	const {root, folder} = oldRun(t, {logs: 'elsewhere'});
	const results = await Promise.all([root, path.join(root, 'checkpoint-100')].map(async source =>
		ckptop(['resume', source, '--logs', folder])));
	t.true(results.every(({stderr}) => /comes after the trouble.*checkpoint-80/.test(stderr)));
});

test('an old save that was copied back is no restart, even while the watcher has yet to read it', async t => {
	const root = makeTree(t);
	const log = last => rowsOf(1, last / 20, () => ({loss: 1})).map(row => ({...row, step: row.step * 20}));
	for (const [step, age] of [[40, 100], [60, 3000], [80, 2000]]) {
		writeTrainerSave(root, step, {age, state: {log_history: log(step), max_steps: 80}});
	}

	const {stdout} = await ckptop(['watch', root, '--once', '--json'], sharedState);
	t.regex(stdout, /"status":"ok"/);
	t.notRegex(stdout, /earlier attempt/);
});
