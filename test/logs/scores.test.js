// Whose log a run takes, and what its saves get from it.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {listOf, writeTrainerSave} from '../helpers/runs.js';
import {makeTree} from '../helpers/tree.js';
import {logEvents, rowsOf} from './helpers/events.js';
import {LogReader} from '#source/runs/logs/reader.js';

const wandbLog = fs.readFileSync(path.join(import.meta.dirname, 'fixtures/run-abc123.wandb'));
const events = 'events.out.tfevents.1.node';

function logsOf(t, root, files) {
	const top = makeTree(t, Object.fromEntries(files.map(name => [name, name.endsWith('.wandb') ? wandbLog : ''])));
	const saves = [{path: path.join(top, root, 'step_1'), step: 1, writtenAt: 0}];
	return new LogReader().read({root: path.join(top, root), saves}).files.map(file => path.relative(top, file));
}

const wandbFile = 'wandb/offline-run-20260101_000000-abc123/run-abc123.wandb';
const layouts = [
	[
		'inside the run, but not in a run below it',
		'run',
		[`run/tb/${events}`],
		[`run/ablation/tb/${events}`, 'run/ablation/step_1.pt'],
	],
	[
		'torchtitan\'s, of the last rank',
		'out/checkpoint',
		[`out/tb/0853/rank_10/${events}`],
		[`out/tb/0853/rank_2/${events}`],
	],
	[
		'Megatron-Bridge\'s',
		'out/checkpoints',
		[`out/tb_logs/${events}`],
		[`out/runs/other/${events}`, `out/tb_logs/a/version_0/${events}`],
	],
	['Lightning\'s', 'logs/version_0/checkpoints', [`logs/version_0/${events}`], [`logs/version_1/${events}`]],
	[
		'verl\'s, by exact name',
		'checkpoints/p/e',
		[`tensorboard_log/p/e/${events}`, 'p/e.jsonl'],
		[`tensorboard_log/p/e2/${events}`, 'p/e2.jsonl'],
	],
	['a plain loop\'s, beside its saves', 'out/checkpoints', [`out/tb/${events}`], [`tb/${events}`, `out/x/${events}`]],
	['a loop\'s, above its saves', 'out/ckpt', [`out/${events}`], ['out/ckpt-kept/step_1.pt', 'out/hf/step_1.pt']],
	['SummaryWriter\'s default', 'out/ckpt', [`out/runs/Jan01_node/${events}`], []],
	['none beside the saves of two runs', 'out/checkpoints', [], [`out/logs/${events}`, 'out/outputs/b/step_1.pt']],
	['none beside a run that is named for itself', 'out/lr3', [], [`out/tb/${events}`]],
	['the W&B log whose config names the run', 'out/sft', [wandbFile], []],
	['no W&B log that names a neighbour', 'out/sft2', [], [wandbFile, 'out/sft/']],
	['no W&B log inside it that names another run', '.', [], [wandbFile, 'out/sft/']],
	['the W&B log whose ID names Lightning\'s folder', 'project/abc123/checkpoints', [wandbFile], []],
];
for (const [title, root, own, others] of layouts) {
	test(`a run's log: ${title}`, t => {
		t.deepEqual(logsOf(t, root, [`${root}/`, ...own, ...others]), own);
	});
}

const now = Date.now() / 1000;
const scoresOf = (log, saves) => saves.map(save => log.scores[save.path]);
const saveAt = (step, values) => ({path: `step_${step}`, step, writtenAt: 0, ...values});

test('of several folders of logs beside the saves, only one may begin at the start', t => {
	const top = makeTree(t, {'checkpoints/': ''});
	const log = (name, first, start) =>
		logEvents(path.join(top, 'runs', name), rowsOf(first, first + 9, () => ({loss: 1})), start);
	const taken = () => new LogReader().read({root: path.join(top, 'checkpoints'), saves: [saveAt(5)]}).files;
	const own = [log('first', 1, 1), log('resumed', 6, 2)];
	t.deepEqual(taken(), own);
	log('neighbour', 1, 3);
	t.deepEqual(taken(), []);
});

test('a save gets the last loss at or before its step, and other values only of its very step', t => {
	const root = makeTree(t);
	logEvents(
		root,
		[{step: 8, loss: 3, acc: 0.25}, {step: 10, acc: 0.5, lr: 1, 'perf/throughput': 9}, {step: 16, loss: 2, acc: 1}],
	);
	const saves = [saveAt(10), saveAt(20), saveAt(500)];
	t.deepEqual(scoresOf(new LogReader().read({root, saves}), saves), [{loss: 3, acc: 0.5}, {loss: 2}, {}]);
});

test('a save that turns up after its step has been thinned out still gets its exact values', t => {
	const root = makeTree(t);
	logEvents(root, rowsOf(1, 6000, step => ({reward: step})));
	const reader = new LogReader();
	reader.read({root, saves: []});
	t.deepEqual(reader.read({root, saves: [saveAt(1002)]}).scores, {step_1002: {reward: 1002}});
});

test('a restart replaces every tag from its first loss on, but a save of the dead attempt keeps its values', t => {
	const root = makeTree(t);
	logEvents(
		path.join(root, 'a'),
		rowsOf(1, 30, step => ({time: step, loss: 2, ...step % 5 === 0 && {val: step}})),
		1,
	);
	const again = rowsOf(11, 22, step => ({time: 100 + step, lr: 1, loss: 1, ...step === 20 && {val: 0}}));
	logEvents(path.join(root, 'b'), [{step: 0, time: 100, batch: 8}, {step: 10, time: 100, val: 9}, ...again], 100);
	const saves = [
		saveAt(10, {writtenAt: 10_500}),
		saveAt(20, {writtenAt: 20_500}),
		saveAt(20, {path: 'new', writtenAt: 120_500}),
	];
	const log = new LogReader().read({root, saves});
	t.deepEqual([log.step, log.curves.val, log.curves.learning_rate.length], [22, [[5, 5], [10, 9], [20, 0]], 12]);
	t.deepEqual(scoresOf(log, saves), [{loss: 2, val: 9}, {loss: 2, val: 20}, {loss: 1, val: 0}]);
});

test('the folders of a training and a validation writer are two series, and no restart', t => {
	const root = makeTree(t);
	logEvents(path.join(root, 'tb/train'), [{step: 1, loss: 3}, {step: 2, loss: 2}], 1);
	logEvents(path.join(root, 'tb/val'), [{step: 2, loss: 4}], 2);
	t.deepEqual(new LogReader().read({root, saves: []}).curves, {loss: [[1, 3], [2, 2]], 'val/loss': [[2, 4]]});
});

test('DeepSpeed\'s samples become steps by the saves, also after the batch size has changed', t => {
	const root = makeTree(t);
	logEvents(root, [0, 4, 8, 16].map((samples, index) => ({step: samples, 'Train/Samples/train_loss': index + 1})));
	const saves = [saveAt(2, {samples: 8}), saveAt(4, {samples: 24})];
	const log = new LogReader().read({root, saves});
	t.deepEqual([log.curves.loss, scoresOf(log, saves)], [[[1, 1], [2, 2], [3, 3], [4, 4]], [{loss: 2}, {loss: 4}]]);
});

test('Lightning\'s batches count from 0, and two optimizers make two steps of each', t => {
	const root = makeTree(t, {'hparams.yaml': ''});
	logEvents(
		root,
		[{step: 0, hp_metric: -1}, {step: 1, val_acc_step: 9, val_acc_epoch: 0.25}, {step: 3, val_acc_epoch: 0.5}],
	);
	const saves = [saveAt(4, {batches: 2}), saveAt(8, {batches: 4})];
	const log = new LogReader().read({root, saves});
	t.deepEqual(
		[log.curves, scoresOf(log, saves)],
		[{val_acc: [[4, 0.25], [8, 0.5]]}, [{val_acc: 0.25}, {val_acc: 0.5}]],
	);
});

/** Three saves, of which the second has the best reward. */
function rewardedRun(t) {
	const top = makeTree(t);
	const root = path.join(top, 'run');
	for (const step of [10, 20, 30]) {
		writeTrainerSave(root, step, {age: 3600 - step});
	}

	const rows = rowsOf(
		1,
		30,
		step => ({time: now - 3601 + step, 'critic/rewards/mean': step === 20 ? 1 : step / 64, entropy: 1}),
	);
	return {root, log: logEvents(path.join(top, 'elsewhere'), rows)};
}

test('a named log ranks the saves, and prune\'s plan says which log it took', async t => {
	const {root, log} = rewardedRun(t);
	const ranking = ['--metric', 'reward', '--logs', path.dirname(log)];
	t.like(await ckptopJson(['latest', root, '--best', ...ranking]), {name: 'checkpoint-20'});
	t.like(
		await ckptopJson(['prune', root, '--keep-best', '1', ...ranking]),
		{logs: [log], deleted: [{name: 'checkpoint-10'}]},
	);
	t.like(await listOf(root), [{metrics: {}, best: false}]);
});

test('prune deletes nothing by scores that a damaged log may have lost', async t => {
	const {root, log} = rewardedRun(t);
	const bytes = fs.readFileSync(log);
	const best = bytes.indexOf(new Uint8Array([0x10, 20]), bytes.length / 2);
	fs.writeFileSync(log, bytes.fill(7, best, best + 1));
	const {stdout} = await ckptop([
		'prune',
		root,
		'--keep-best',
		'1',
		'--metric',
		'reward',
		'--logs',
		log,
		'--yes',
		'--json',
	]);
	t.like(JSON.parse(stdout), {code: 'scores-lost'});
	t.is(fs.readdirSync(root).length, 3);
});

test('a named log that is missing is said to be', async t => {
	const {root} = rewardedRun(t);
	const {stderr} = await ckptop(['list', root, '--logs', `${root}-logs`]);
	t.regex(stderr, /run-logs does not exist/);
});

test('the other values of a log do not displace the only evaluation as the default metric', async t => {
	const {root} = rewardedRun(t);
	logEvents(root, [10, 20, 30].map(step => ({step, entropy: 1, 'val-core/gsm8k/acc/mean@1': 1 / step})));
	t.like(await ckptopJson(['list', root]), [{ranked_by: 'val-core/gsm8k/acc/mean@1', best: true}]);
});
