import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {control, latestOf, listOf, writeTrainerSave} from '../helpers/runs.js';
import {backdate} from '../helpers/saves.js';
import {makeTree} from '../helpers/tree.js';
import {bestSaves, newestSaves} from '#source/runs/choose.js';
import {openRun} from '#source/runs/read-run.js';

const namesOf = rows => rows.map(({save}) => save.name);

/** A Trainer's run. Each save is `[step, options]`. */
function trainerRun(t, ...saves) {
	const root = makeTree(t);
	for (const [step, options] of saves) {
		writeTrainerSave(root, step, options);
	}

	return root;
}

test('latest prefers a save that resumes to an export beside it, and says why', async t => {
	const root = trainerRun(t, [10], [20, {name: 'checkpoint-20-hf', isWeightsOnly: true}]);
	const {name, skipped} = await latestOf(root);
	t.is(name, 'checkpoint-10');
	t.regex(skipped[0], /^checkpoint-20-hf: training cannot resume from it, since it lacks optimizer state/);
	t.like(await listOf(root), [{resumable: true}, {resumable: false}]);
});

test('in a run of weights only, latest gives the newest save and not the final model beside it', async t => {
	const root = trainerRun(t, [10, {isWeightsOnly: true}], [20, {isWeightsOnly: true}]);
	fs.copyFileSync(path.join(root, 'checkpoint-20/model.safetensors'), path.join(root, 'model.safetensors'));
	t.like(await latestOf(root), {name: 'checkpoint-20'});
});

test('a save that is still being copied is not the last good one', async t => {
	const root = trainerRun(t, [10], [20]);
	fs.writeFileSync(path.join(root, 'checkpoint-20/.tokenizer.json.Ab3xYz'), '');
	const {name, skipped} = await latestOf(root);
	t.is(name, 'checkpoint-10');
	t.regex(skipped[0], /half copied, since it holds \.tokenizer\.json\.Ab3xYz/);
});

test('a save that lacks a part of the earlier ones is half copied, but an old one that was trimmed is not', async t => {
	const root = trainerRun(t, [10, {isWeightsOnly: true}], [20], [30], [40], [50]);
	fs.rmSync(path.join(root, 'checkpoint-50/rng_state.pth'));
	const rows = await listOf(root);
	t.deepEqual(rows.map(row => row.partial_copy !== null), [false, false, false, false, true]);
	t.like(await latestOf(root), {name: 'checkpoint-40'});
});

test('after a restart from an earlier step, latest gives the live run\'s save and says why', async t => {
	const root = trainerRun(t, [100, {age: 9000}], [200, {age: 600}], [300, {age: 7000}], [400, {age: 6030}]);
	const {name, note} = await latestOf(root);
	t.is(name, 'checkpoint-200');
	t.regex(note, /checkpoint-200 was written 90m after checkpoint-400.*2 saves of an earlier attempt/);
});

test('one rewritten file does not make an old save the live one', async t => {
	const root = trainerRun(t, [100], [200]);
	fs.writeFileSync(path.join(root, 'checkpoint-100/eval_results.json'), '{}');
	backdate(path.join(root, 'checkpoint-100/model.safetensors'), 0);
	t.like(await latestOf(root), {name: 'checkpoint-200', note: undefined});
});

test('the last saves to average are those of the run\'s own series', async t => {
	const root = trainerRun(t, [10], [20], [20, {name: 'checkpoint-20-backup'}], [30, {name: 'ema-checkpoint-30'}]);
	const rows = await newestSaves(await openRun(root, {scope: 'files'}), {last: 2}, control);
	t.deepEqual(namesOf(rows), ['checkpoint-10', 'checkpoint-20']);
});

test('the best saves go by the validation loss, pass over a bad one, and count a copy once', async t => {
	const evaluated = (step, loss, name) => [step, {name, logged: {eval_loss: loss, loss: 100 - step}}];
	const root = trainerRun(t, evaluated(10, 2), evaluated(20, 1), evaluated(30, 3), evaluated(10, 2, 'best'));
	fs.truncateSync(path.join(root, 'checkpoint-20/optimizer.pt'), 100);
	backdate(root);
	t.deepEqual(namesOf(await bestSaves(await openRun(root), 2, control)), ['checkpoint-10', 'checkpoint-30']);
});

test('the direction comes from --mode or from the name, and is asked for where neither gives it', async t => {
	const root = trainerRun(t, ...[10, 20].map(step => [step, {logged: {eval_accuracy: step, eval_judge: step}}]));
	const best = async options => namesOf(await bestSaves(await openRun(root, options), 1, control));
	t.deepEqual(await best({metric: 'accuracy'}), ['checkpoint-20']);
	t.deepEqual(await best({metric: 'eval_judge', mode: 'min'}), ['checkpoint-10']);
	const bothModes = /mode: 'min'.* or .*mode: 'max'/;
	await t.throwsAsync(best({metric: 'eval_judge'}), {code: 'unknown-mode', message: bothModes});
	await t.throwsAsync(best({}), {code: 'unknown-metric', message: /one of eval_accuracy, eval_judge/});
	await t.throwsAsync(best({metric: 'bleu'}), {code: 'unknown-metric', message: /has bleu/});
});
