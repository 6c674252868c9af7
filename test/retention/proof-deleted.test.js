// What prune deletes must be proved unwanted.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {run, succeed} from '../faults/helpers/in-process.js';
import {backdate} from '../helpers/saves.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {startWatcher} from '../helpers/watcher.js';
import {startBucket} from '../storage/helpers/bucket.js';
import {duringOutage, moveByCopying, outages, saveAt, stamp, stepsIn, train, trainedRun} from './training.js';

const bucket = await startBucket();
process.env.AWS_MAX_ATTEMPTS = '1';

const prune = async (root, ...flags) => succeed(['prune', root, '--yes', ...flags]);
const byAccuracy = ['--keep-last', 1, '--keep-best', 1, '--metric', 'accuracy'];
const score = async (root, step, accuracy) => succeed(['metric', saveAt(root, step), `accuracy=${accuracy}`]);

/** Saves 10, 20 and so on, with these validation losses. */
const evaluatedRun = (t, ...losses) => trainedRun(t, ...losses.map((evalLoss, at) => [10 * (at + 1), {evalLoss}]));

async function accuraciesIn(root) {
	const rows = await succeed(['list', root]);
	return Object.fromEntries(rows.map(({name, metrics}) => [name, metrics?.accuracy]));
}

for (const code of ['EIO', 'EACCES', 'ESTALE']) {
	test(`a save whose files answer ${code} is spared, and named`, async t => {
		const root = trainedRun(t, 10, 20, 30);
		const before = snapshot(saveAt(root, 10));
		const outage = duringOutage(saveAt(root, 10), 'no file can be read', code);
		const {stdout, stderr} = await run(['prune', root, '--keep-last', 1, '--yes'], outage);
		t.deepEqual(snapshot(saveAt(root, 10)), before);
		t.regex(stdout + stderr, /checkpoint-10/);
	});
}

for (const outage of Object.keys(outages)) {
	test(`when ${outage} in the newest save, that is neither deleted nor relied on`, async t => {
		const root = trainedRun(t, 10, 20, 30);
		await succeed(['verify', saveAt(root, 30)]);
		await run(['prune', root, '--keep-last', 1, '--yes'], duringOutage(saveAt(root, 30), outage));
		t.deepEqual(stepsIn(root).slice(-2), [20, 30]);
	});

	test(`when ${outage} in the best save, --keep-best spares it`, async t => {
		const root = evaluatedRun(t, 3, 1, 2, 4);
		const before = snapshot(saveAt(root, 20));
		await run(['prune', root, '--keep-best', 1, '--yes'], duringOutage(saveAt(root, 20), outage));
		t.deepEqual(snapshot(saveAt(root, 20)), before);
	});

	test(`when ${outage} in the best save, latest --best and average --best pick no other`, async t => {
		const root = evaluatedRun(t, 3, 1, 2, 4);
		const options = duringOutage(saveAt(root, 20), outage);
		const {code, stdout, stderr} = await run(['latest', root, '--best'], options);
		t.deepEqual({code, stdout}, {code: 1, stdout: ''});
		t.regex(stderr, /checkpoint-20/);

		const soup = path.join(root, '../soup');
		t.like(await run(['average', '--run', root, '--best', 2, '--output', soup], options), {code: 1});
		t.false(fs.existsSync(soup));
	});
}

for (const [status, code] of [[503, 'SlowDown'], [403, 'InvalidObjectState']]) {
	test(`in a bucket, a best save that answers ${code} is spared, and no other is called best`, async t => {
		const root = evaluatedRun(t, 3, 1, 2, 4);
		const url = await bucket.upload(root);
		const faults = [{pattern: /^GET [^?]*checkpoint-20\//, times: Infinity, status, code}];
		const {result} = await bucket.during(faults, async () => {
			await run(['prune', url, '--keep-best', 1, '--stall-after', 0, '--yes']);
			return run(['latest', url, '--best']);
		});
		t.like(result, {code: 1, stdout: ''});
		t.deepEqual(await bucket.snapshot(`${url}/checkpoint-20`), snapshot(saveAt(root, 20)));
	});
}

test('--keep-best spares the saves that still wait for their score, until they have it', async t => {
	const root = trainedRun(t, 10, 20, 30, 40, 50, 60);
	await score(root, 10, 0.5);
	await score(root, 30, 0.4);
	await prune(root, ...byAccuracy);
	t.deepEqual(stepsIn(root), [10, 40, 50, 60]);

	await score(root, 40, 0.9);
	await score(root, 50, 0.1);
	await prune(root, ...byAccuracy);
	t.deepEqual(stepsIn(root), [40, 60]);
});

test('--keep-best spares the saves since the trainer\'s last evaluation', async t => {
	const root = evaluatedRun(t, 2, 1, undefined, undefined, undefined);
	await prune(root, '--keep-best', 1);
	t.deepEqual(stepsIn(root), [20, 30, 40, 50]);
});

test('after a restart, a lower step that was written later still waits for its score', async t => {
	const root = trainedRun(t, 10, 20, 50, 60, 25, 35, 45);
	for (const step of [10, 20, 50, 60]) {
		// eslint-disable-next-line no-await-in-loop
		await score(root, step, step / 100);
	}

	await prune(root, ...byAccuracy);
	t.deepEqual(stepsIn(root).filter(step => step % 10 === 5), [25, 35, 45]);
});

test('--keep-best deletes nothing if no save has the score', async t => {
	const root = trainedRun(t, 10, 20, 30);
	await run(['prune', root, '--yes', ...byAccuracy]);
	t.deepEqual(stepsIn(root), [10, 20, 30]);
});

const stateFilesWith = text => Object.keys(snapshot(process.env.XDG_STATE_HOME))
	.map(name => path.join(process.env.XDG_STATE_HOME, name))
	.filter(file => fs.readFileSync(file, 'utf8').includes(text));

for (const [loss, lose] of Object.entries({
	deleted: file => fs.rmSync(file),
	overwritten: file => fs.writeFileSync(file, '\0'.repeat(fs.statSync(file).size)),
})) {
	test(`--keep-best does not rank by what is left after the stored scores were ${loss}`, async t => {
		const root = trainedRun(t, 10, 20, 30, 40);
		await score(root, 10, 0.987_654);
		await score(root, 20, 0.5);
		const files = stateFilesWith('0.987654');
		t.not(files.length, 0);
		for (const file of files) {
			lose(file);
		}

		await run(['metric', saveAt(root, 30), 'accuracy=0.3']);
		await run(['metric', saveAt(root, 40), 'accuracy=0.2']);
		await run(['prune', root, '--yes', ...byAccuracy]);
		t.true(stepsIn(root).includes(10));
	});
}

test('--keep-best refuses while the stored scores cannot be read', async t => {
	const root = evaluatedRun(t, 3, 2, 4);
	await succeed(['metric', saveAt(root, 10), 'eval_loss=0.123456']);
	// A directory in a file's place fails every read, even root's.
	for (const file of stateFilesWith('0.123456')) {
		fs.rmSync(file);
		fs.mkdirSync(file);
		t.teardown(() => fs.rmSync(file, {recursive: true}));
	}

	t.like(await run(['prune', root, '--keep-best', 1, '--yes']), {code: 1});
	t.deepEqual(stepsIn(root), [10, 20, 30]);
});

test('after a restart from an earlier step, --keep-best keeps the best of both attempts', async t => {
	const root = evaluatedRun(t, 5, 4, 1, 9, 9.5);
	for (const [step, evalLoss] of [[25, 3], [35, 2], [45, 6]]) {
		train(root, step, {evalLoss});
	}

	await prune(root, '--keep-last', 1, '--keep-best', 1);
	t.deepEqual([10, 25, 30, 35, 45].filter(step => stepsIn(root).includes(step)), [30, 35, 45]);
});

test('a save that the trainer wrote again does not inherit the score of the one it replaced', async t => {
	const root = trainedRun(t, 10, 20, 30);
	await score(root, 10, 0.5);
	await score(root, 20, 0.9);
	train(root, 20);
	train(root, 30);
	await score(root, 30, 0.1);
	t.deepEqual(await accuraciesIn(root), {'checkpoint-10': 0.5, 'checkpoint-20': undefined, 'checkpoint-30': 0.1});
	await run(['prune', root, '--yes', ...byAccuracy]);
	t.true(stepsIn(root).includes(10));
});

for (const [how, move] of Object.entries({renamed: fs.renameSync, 'moved to another filesystem': moveByCopying})) {
	test(`scores follow a run that is ${how}`, async t => {
		const first = trainedRun(t, 10, 20, 30);
		await score(first, 10, 0.9);
		await score(first, 20, 0.5);
		const root = path.join(trainedRun(t), 'archived');
		move(first, root);
		await score(root, 30, 0.3);
		t.deepEqual(await accuraciesIn(root), {'checkpoint-10': 0.9, 'checkpoint-20': 0.5, 'checkpoint-30': 0.3});
		await prune(root, ...byAccuracy);
		t.deepEqual(stepsIn(root), [10, 30]);
	});
}

test('a score follows a save that is renamed', async t => {
	const root = trainedRun(t, 10, 20);
	await score(root, 10, 0.9);
	fs.renameSync(saveAt(root, 10), path.join(root, 'favourite-10'));
	t.deepEqual(await accuraciesIn(root), {'favourite-10': 0.9, 'checkpoint-20': undefined});
});

test('a new run under a moved run\'s name neither takes its scores nor erases them', async t => {
	const root = trainedRun(t, 10);
	await score(root, 10, 0.9);
	fs.renameSync(root, `${root}-first`);
	train(root, 10);
	t.deepEqual(await accuraciesIn(root), {'checkpoint-10': undefined});
	await score(root, 10, 0.2);
	t.deepEqual(await accuraciesIn(`${root}-first`), {'checkpoint-10': 0.9});
});

test('the scores of a run that is not mounted outlast a year of work on other runs', async t => {
	const root = trainedRun(t, 10, 20);
	await score(root, 10, 0.9);
	fs.renameSync(root, `${root}-unmounted`);
	// An unmounted filesystem leaves its mount point behind, empty.
	fs.mkdirSync(root);
	await run(['list', root]);
	backdate(process.env.XDG_STATE_HOME, 400 * 86_400);

	const other = trainedRun(t, 10, 20);
	await prune(other, '--keep-last', 1);
	const watcher = startWatcher(t, {root: other, env: {}});
	await watcher.event({event: 'checkpoint', status: 'ok'});
	await watcher.stop();

	fs.renameSync(`${root}-unmounted`, root);
	t.like(await accuraciesIn(root), {'checkpoint-10': 0.9});
});

for (const name of ['checkpoint-40', 'tmp-checkpoint-40', 'checkpoint-40-tmp']) {
	test(`the newest save, unfinished as ${name}, is spared however long it has been still`, async t => {
		const root = trainedRun(t, 10, 20, 30, [40, {name, fault: 'unfinished'}]);
		const before = snapshot(path.join(root, name));
		await prune(root, '--keep-last', 1, '--stall-after', 1);
		await prune(root, '--keep-every', 7);
		t.deepEqual(stepsIn(root), [30, 40]);
		t.deepEqual(snapshot(path.join(root, name)), before);
	});
}

test('so is the unfinished first save of a restart from an earlier step', async t => {
	const root = trainedRun(t, 10, 20, 30, 40, [25, {name: 'tmp-checkpoint-25', fault: 'unfinished'}]);
	await prune(root, '--keep-last', 1);
	t.true(stepsIn(root).includes(25));
});

test('an unfinished save goes once a later one has finished', async t => {
	const root = trainedRun(t, 10, [20, {name: 'tmp-checkpoint-20', fault: 'unfinished'}], 30);
	await prune(root, '--keep-last', 1);
	t.deepEqual(stepsIn(root), [30]);
});

const trainerFile = name => fs.readFileSync(path.join(fixture('hf-trainer').root, 'run/checkpoint-3', name));

/** Files that are numbered by rank, as a run's may be by step. */
const rankFiles = folder => Object.fromEntries([0, 1, 2].flatMap(rank => [
	[`${folder}/model_${rank}.pt`, fs.readFileSync(fixture('torch-cuda').source)],
	[`${folder}/optimizer_${rank}.pt`, trainerFile('optimizer.pt')],
]));

const copyOf = (name, inner) => root => fs.cpSync(path.join(fixture(name).root, inner), root, {recursive: true});
const withRankFiles = folder => root => writeTree(root, rankFiles(folder));

for (const [what, target, build] of [
	['a save with files for each rank', 'step-10', withRankFiles('step-10')],
	['a save of the Trainer with files for each rank', 'checkpoint-10', withRankFiles('checkpoint-10')],
	['a folder in a save', 'global_step_10/actor', withRankFiles('global_step_10/actor')],
	['a folder deep in a save', 'step_10/policy/weights', withRankFiles('step_10/policy/weights')],
	['verl\'s actor', 'global_step_2/actor', copyOf('dtensor-verl', 'run')],
	['a DeepSpeed save', 'global_step2', copyOf('deepspeed-zero1', 'run')],
	['an Accelerate save', 'checkpoint_0', copyOf('dcp-accelerate', 'checkpoints')],
]) {
	test(`${what} is not pruned as if it were a run`, async t => {
		const root = trainedRun(t);
		build(root);
		const before = snapshot(stamp(root));
		const directory = path.join(root, target);
		t.like(await run(['prune', directory, '--keep-last', 1, '--yes']), {code: 1});
		await run(['prune', directory, '--only', fs.readdirSync(directory).toSorted()[0], '--yes']);
		t.deepEqual(snapshot(root), before);
	});
}

test('what --leave-unknown leaves is not listed as an unfinished save, now or later', async t => {
	const root = trainedRun(t, 10, 20, 30);
	writeTree(root, {'checkpoint-10/eval/mmlu.json': '{}', 'checkpoint-20/NOTES.md': 'mine'});
	for (const step of [10, 20, 30]) {
		stamp(saveAt(root, step));
	}

	await prune(root, '--keep-last', 1, '--leave-unknown');
	t.deepEqual(fs.readdirSync(saveAt(root, 20)), ['NOTES.md']);
	const unfinishedIn = async directory => {
		const rows = await succeed(['list', directory]);
		return rows.filter(({status}) => ['stalled', 'writing'].includes(status)).map(({name}) => name);
	};

	t.deepEqual(await unfinishedIn(root), []);
	t.deepEqual(await unfinishedIn(backdate(root)), []);
	const {alerts} = await succeed(['status', root]);
	t.notRegex(JSON.stringify(alerts), /stalled/);

	// The trainer may come back to that step.
	writeTree(saveAt(root, 20), {'model.safetensors': trainerFile('model.safetensors').subarray(0, 99)});
	t.deepEqual(await unfinishedIn(root), ['checkpoint-20']);
});
