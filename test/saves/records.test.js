// What trainers record beside their weights: metrics, logs, and the saves that they mean to keep.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {readCurves} from '../helpers/curves.js';
import {saveArchive} from '../helpers/engine.js';
import {fixture} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {Float, Global, Instance, dict} from '#source/formats/codecs/pickle/values.js';
import {continuedMarks, readMetrics, whyLogUnread} from '#source/saves/metrics.js';
import {openSave} from '#source/saves/save.js';
import {savesNamedByTrainer} from '#source/saves/trackers.js';

const log = [
	{step: 4, loss: 3, grad_norm: 1, learning_rate: 0.1, epoch: 1},
	{step: 4, eval_loss: 2, eval_f1: 0.7, eval_runtime: 9},
	{step: 8, loss: 1, grad_norm: 'NaN', learning_rate: 0.05},
	{step: 8, eval_loss: 2.5, eval_f1: 0.6},
];

/** As Python writes it, with a bare NaN. */
const stateText = members => JSON.stringify({log_history: log, ...members}, undefined, 2).replace('"NaN"', 'NaN');

function trainerSave(t, text) {
	return path.join(makeTree(t, {'checkpoint-8/trainer_state.json': text}), 'checkpoint-8');
}

test('the Trainer\'s metrics are those of the save\'s own step, and its direction shows in the log', t => {
	t.like(readMetrics(trainerSave(t, stateText({global_step: 8, max_steps: 8, best_metric: 0.7}))), {
		metrics: {loss: 1, eval_loss: 2.5, eval_f1: 0.6},
		monitor: {name: 'eval_f1', mode: 'max'},
		isFinished: true,
	});

	const later = readMetrics(trainerSave(t, stateText({global_step: 10, max_steps: 20, best_metric: 2})));
	t.deepEqual([later.metrics, later.monitor, later.isFinished], [{loss: 1}, {name: 'eval_loss', mode: 'min'}, false]);
});

test('the Trainer\'s arguments name its metric and direction', async t => {
	const save = trainerSave(t, stateText({global_step: 8}));
	const trainingArguments = new Instance(new Global('transformers.training_args', 'TrainingArguments'), [], true);
	trainingArguments.state = dict({metric_for_best_model: 'f1', greater_is_better: true});
	await saveArchive(path.join(save, 'training_args.bin'), trainingArguments);
	t.deepEqual(readMetrics(save).monitor, {name: 'eval_f1', mode: 'max'});
});

test('the Trainer\'s curves keep a NaN, and leave out its timings', t => {
	t.deepEqual(readCurves(trainerSave(t, stateText({global_step: 8}))), {
		loss: [[4, 3], [8, 1]],
		grad_norm: [[4, 1], [8, Number.NaN]],
		learning_rate: [[4, 0.1], [8, 0.05]],
		eval_loss: [[4, 2], [8, 2.5]],
		eval_f1: [[4, 0.7], [8, 0.6]],
	});
});

test('a long log is read in blocks, to the same result, and a cut in it is found', t => {
	const note = 'é"}],\\'.repeat(30);
	const rows = Array.from({length: 9000}, (_, index) => ({loss: index / 8, note, step: index + 1}));
	const state = {before: [1, 2], global_step: 9000, log_history: rows, after: [{}, {}], max_steps: 9000};
	const text = JSON.stringify(state, undefined, 2);
	const model = fs.readFileSync(path.join(fixture('hf-trainer').source, 'model.safetensors'));

	for (const spelling of [JSON.stringify(state), `\uFEFF${text.replaceAll('\n', '\r\n')}`]) {
		const save = trainerSave(t, spelling);
		t.deepEqual(readCurves(save).loss, rows.map(({step, loss}) => [step, loss]));
		t.true(readMetrics(save).isFinished);
	}

	const cut = trainerSave(t, text.slice(0, text.length / 2));
	writeTree(cut, {'model.safetensors': model});
	t.like(openSave(cut).problems, [{status: 'incomplete', file: path.join(cut, 'trainer_state.json')}]);
});

const namesKept = async run => {
	const kept = await savesNamedByTrainer(run, fs.readdirSync(run));
	return kept.map(({name}) => name).toSorted();
};

test('the best save is the one that the newest readable trainer_state.json names', async t => {
	const run = makeTree(t, {
		'checkpoint-2/trainer_state.json': stateText({best_model_checkpoint: '/elsewhere/checkpoint-2'}),
		'checkpoint-4/trainer_state.json': stateText({best_model_checkpoint: '/elsewhere/checkpoint-4'}),
		'checkpoint-8/trainer_state.json': stateText({best_model_checkpoint: 'C:\\runs\\checkpoint-4\\'}),
		'checkpoint-12/trainer_state.json': '{"best_',
	});
	fs.utimesSync(path.join(run, 'checkpoint-2'), 1, 1);
	t.deepEqual(await namesKept(run), ['checkpoint-4']);
});

for (const [spelling, text] of [['bare', '100'], ['CRLF', '100\r\n'], ['a byte order mark', '\uFEFF100\n']]) {
	test(`a tracker names its save, written with ${spelling}`, async t => {
		const run = makeTree(t, {'latest_checkpointed_iteration.txt': text, 'iter_0000100/': '', 'iter_0000200/': ''});
		t.deepEqual(await namesKept(run), ['iter_0000100']);
	});
}

test('Lightning\'s callback gives its metric, its direction and the saves that it keeps', async t => {
	const home = makeTree(t, {
		'checkpoints/epoch=0.ckpt': '',
		'checkpoints/epoch=1.ckpt': '',
		'metrics.csv': 'epoch,lr-Adam,step,train_loss,val_acc\r\n0,0.1,9,2.5,\r\n2,,29,,0.75\r\n3,,39,,0.25\r\n3,,4',
	});
	const run = path.join(home, 'checkpoints');
	const callback = dict({
		monitor: 'val_acc',
		best_model_path: '/old/epoch=2.ckpt',
		current_score: new Float(0.75),
		best_k_models: dict({'/old/epoch=1.ckpt': new Float(0.5), '/old/epoch=2.ckpt': new Float(0.75)}),
		last_model_path: '/old/last.ckpt',
	});
	const callbacks = dict({'ModelCheckpoint{\'monitor\': \'val_acc\', \'mode\': \'max\'}': callback});
	const best = await saveArchive(path.join(run, 'epoch=2.ckpt'), dict({epoch: 2, global_step: 30, callbacks}));
	const last = await saveArchive(path.join(run, 'last.ckpt'), dict({epoch: 3, global_step: 40, callbacks}));

	t.like(readMetrics(best), {metrics: {val_acc: 0.75}, monitor: {name: 'val_acc', mode: 'max'}, epoch: 2});
	t.deepEqual(openSave(best).readRecord(), readMetrics(best));
	t.deepEqual(readMetrics(last).metrics, {loss: 2.5, val_acc: 0.25});
	t.deepEqual(readCurves(last), {learning_rate: [[10, 0.1]], loss: [[10, 2.5]], val_acc: [[30, 0.75], [40, 0.25]]});
	t.deepEqual(await namesKept(run), ['epoch=1.ckpt', 'epoch=2.ckpt', 'last.ckpt']);
});

test('Lightning\'s best save is also found in the directories that it writes under DeepSpeed', async t => {
	const run = makeTree(t, {'epoch=0.ckpt/': '', 'epoch=1.ckpt/': '', 'epoch=2.ckpt/checkpoint/': ''});
	const callbacks = dict({ModelCheckpoint: dict({best_model_path: '/old/epoch=0.ckpt'})});
	await saveArchive(path.join(run, 'epoch=2.ckpt/checkpoint/mp_rank_00_model_states.pt'), dict({callbacks}));
	t.deepEqual(await namesKept(run), ['epoch=0.ckpt']);
});

test('a metrics.csv that a spreadsheet has saved gives its curves, or a message that says why not', t => {
	const saveWith = text => path.join(makeTree(t, {'metrics.csv': text, 'last.ckpt': ''}), 'last.ckpt');
	for (const text of ['\uFEFF"step","loss"\r\n"9","2.5"\r\n', 'step,loss\r9,2.5\r']) {
		const save = saveWith(text);
		t.deepEqual([readCurves(save), whyLogUnread(save)], [{loss: [[10, 2.5]]}, undefined]);
	}

	t.regex(whyLogUnread(saveWith('step;loss\n9;2,5\n')), /metrics\.csv has no column named step.*commas/);
});

test('a plain loop\'s metrics are the numbers beside its weights, and those in its name', async t => {
	const state = dict({
		val_loss: new Float(1.5),
		best_val_loss: new Float(1.25),
		metrics: dict({hellaswag: new Float(0.5)}),
		lr: new Float(0.1),
		loss_scale: 1024,
	});
	const save = await saveArchive(path.join(makeTree(t), 'step=4-acc=0.5.pt'), state);
	t.deepEqual(readMetrics(save).metrics, {acc: 0.5, val_loss: 1.5, best_val_loss: 1.25, hellaswag: 0.5});
	t.deepEqual(openSave(save).readRecord(), readMetrics(save));
});

/** A save after `batches`, as Lightning records its loops. At a batch's end, that batch is not yet completed. */
async function lightningSave(t, name, {batches, optimizers = 1, validations = 1, isAtBatchEnd = false, csv}) {
	const total = members => dict({total: dict(members)});
	const manualSteps = optimizers > 1 ? batches * optimizers : 0;
	const loop = dict({
		'epoch_loop.batch_progress': total({processed: batches, completed: batches - Number(isAtBatchEnd)}),
		'epoch_loop.manual_optimization.optim_step_progress': total({completed: manualSteps}),
		'epoch_loop.val_loop.batch_progress': total({completed: validations}),
	});
	const home = makeTree(t, csv === undefined ? {} : {'metrics.csv': csv});
	const state = dict({epoch: 1, global_step: batches * optimizers, loops: dict({fit_loop: loop})});
	return saveArchive(path.join(home, name), state);
}

test('a Lightning save has only the scores that were measured on its own weights', async t => {
	const csv = 'step,val_loss\n3,0.9\n7,0.7\n15,0.25\n';
	const cases = [
		['step=16.ckpt', {batches: 8, optimizers: 2, csv}, {val_loss: 0.7}],
		['step=4-val_loss=0.00.ckpt', {batches: 4, isAtBatchEnd: true, csv}, {val_loss: 0.9}],
		['step=2-val_loss=0.00.ckpt', {batches: 2, csv}, {}],
		['step=10-val_loss=0.70.ckpt', {batches: 10, csv}, {}],
		['step=4-val_loss=0.00.ckpt', {batches: 4, validations: 0}, {}],
		['step=8-val_loss=0.90.ckpt', {batches: 8, isAtBatchEnd: true}, {}],
		['step=8-val_loss=0.00.ckpt', {batches: 8}, {val_loss: 0}],
	];
	const saves = await Promise.all(cases.map(([name, options]) => lightningSave(t, name, options)));
	t.deepEqual(saves.map(save => readMetrics(save).metrics), cases.map(each => each[2]));
	t.deepEqual(saves.map(save => openSave(save).readRecord().metrics), cases.map(each => each[2]));
	t.deepEqual(readCurves(saves[0]).val_loss, [[8, 0.9], [16, 0.7], [32, 0.25]]);
});

test('a record that cannot be parsed is told from one with no score', async t => {
	t.is(readMetrics(trainerSave(t, '{"global_step": 8}')).unparsed, undefined);
	t.regex(readMetrics(trainerSave(t, '{"global_')).unparsed, /trainer_state\.json/);
	t.regex(readMetrics(await lightningSave(t, 'step=8.ckpt', {batches: 8, csv: 'a;b\n'})).unparsed, /metrics\.csv/);
});

test('a final model into which the Trainer loaded its best save has the scores of that save', async t => {
	const ended = [...log, {step: 8, train_runtime: 1}];
	const state = {global_step: 8, best_model_checkpoint: 'out/checkpoint-4', log_history: ended};
	const final = makeTree(t, {'trainer_state.json': JSON.stringify(state)});
	const trainingArguments = new Instance(new Global('transformers.training_args', 'TrainingArguments'), [], true);
	trainingArguments.state = dict({load_best_model_at_end: true});
	await saveArchive(path.join(final, 'training_args.bin'), trainingArguments);
	t.like(readMetrics(final).metrics, {eval_loss: 2, eval_f1: 0.7});
});

test('a save shows which logs it continues, and which run it is of', t => {
	const saveWith = rows => trainerSave(t, JSON.stringify({log_history: rows}));
	const logs = [log.slice(0, 2), log, [...log.slice(0, 2), {step: 8, loss: 2}], [{step: 4, loss: 5}]];
	const [start, whole, restarted, other] = logs.map(rows => saveWith(rows));
	const records = [start, whole, restarted, other].map(save => readMetrics(save));
	t.deepEqual(continuedMarks(whole, records.map(({logMark}) => logMark)), [true, true, false, false]);
	t.deepEqual(records.map(({runId}) => runId.id === records[0].runId.id), [true, true, true, false]);
	t.is(records[3].runId.basis, records[0].runId.basis);
});

test('the hyperparameters are the Trainer\'s arguments, without its paths', t => {
	const {hyperparameters} = readMetrics(fixture('hf-trainer').source);
	t.like(hyperparameters, {lr_scheduler_type: 'linear', seed: 42, adam_beta1: 0.9, output_dir: undefined});
	t.true(hyperparameters.per_device_train_batch_size > 0);
});
