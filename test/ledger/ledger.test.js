import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {control, listOf, sharedState, writeTrainerSave} from '../helpers/runs.js';
import {f32} from '../helpers/safetensors.js';
import {backdate} from '../helpers/saves.js';
import {makeTree} from '../helpers/tree.js';
import {bestSaves} from '#source/runs/choose.js';
import {readHistory} from '#source/runs/history/history.js';
import {Duties} from '#source/runs/ledger/duties.js';
import {openLedgerOf} from '#source/runs/ledger/open.js';
import {recordScore} from '#source/runs/ledger/scores.js';
import {openRun} from '#source/runs/read-run.js';

let runCount = 0;

/** No two runs have the same weights, since they share a state directory. */
function trainerRun(t, ...steps) {
	const root = path.join(makeTree(t), 'run');
	runCount++;
	for (const step of steps) {
		writeTrainerSave(root, step, {tensors: {weight: f32([2], [runCount, step])}, age: 3600 - step});
	}

	return root;
}

async function ledgerOf(root, step) {
	const {rows} = await openRun(root);
	const {path: save, metadata, fileSummary} = rows.find(row => row.save.number === step).save;
	return openLedgerOf({path: save, identity: metadata.identity, writtenAt: fileSummary.writtenAt});
}

async function score(root, step, metrics, signature) {
	const {ledger, key} = await ledgerOf(root, step);
	await recordScore(ledger, key, {metrics, signature});
}

const best = async root => bestSaves(await openRun(root, {metric: 'accuracy'}), 1, control);

test('scores, history and finished duties follow a run that is moved, also once its saves have rotated', async t => {
	const root = trainerRun(t, 100, 200);
	const duty = {kind: 'on-ok', target: 'evaluate'};
	await readHistory(await openRun(root), 100, control);
	await score(root, 200, {accuracy: 0.9});
	const before = await ledgerOf(root, 200);
	t.true(await new Duties(before.ledger, before.key).record(duty));

	const moved = `${root}-moved`;
	fs.rmSync(path.join(root, 'checkpoint-100'), {recursive: true});
	fs.renameSync(root, moved);
	t.like(await listOf(moved), [{metrics: {accuracy: 0.9}}]);
	const after = await ledgerOf(moved, 200);
	t.truthy(await new Duties(after.ledger, after.key).outcomeOf(duty));

	fs.rmSync(path.join(moved, 'checkpoint-200'), {recursive: true});
	writeTrainerSave(moved, 300, {age: 60});
	const {saves} = await readHistory(await openRun(moved), 100, control);
	t.deepEqual(saves.map(({step}) => step), [100, 200, 300]);
});

test('a score follows a save that is renamed, and not new weights under its name', async t => {
	const root = trainerRun(t, 100);
	await score(root, 100, {accuracy: 0.9});
	fs.renameSync(path.join(root, 'checkpoint-100'), path.join(root, 'best'));
	writeTrainerSave(root, 100);
	const rows = await listOf(root);
	const accuracies = rows.map(({name, metrics}) => [name, metrics.accuracy]);
	t.deepEqual(accuracies, [['best', 0.9], ['checkpoint-100', undefined]]);
});

test('once its times have changed, a save has its score only if the signature of its weights proves it', async t => {
	const root = trainerRun(t, 100, 200);
	const run = await openRun(root);
	const {signature} = await run.verify(run.rows[0], control);
	await score(root, 100, {accuracy: 0.9}, signature);
	await score(root, 200, {accuracy: 0.5});
	backdate(path.join(root, 'checkpoint-100'), 7200);
	await t.throwsAsync(best(root), {code: 'scores-lost'});

	const touched = await openRun(root);
	await touched.verify(touched.rows[0], control);
	t.like(await best(root), [{save: {name: 'checkpoint-100'}}]);
});

test('a score that cannot be read is not taken for no score', async t => {
	const root = trainerRun(t, 100, 200);
	await score(root, 100, {accuracy: 0.9});
	const {ledger} = await ledgerOf(root, 100);
	const [file] = fs.readdirSync(ledger.pathOf('scores'));
	await score(root, 200, {accuracy: 0.5});
	fs.truncateSync(ledger.pathOf('scores', file), 10);
	await t.throwsAsync(best(root), {code: 'scores-lost'});
	const rows = await listOf(root);
	t.false(rows.some(row => row.best));
});

test('many writers at once lose no score, and only one of them gets a duty', async t => {
	const root = trainerRun(t, 100);
	const {ledger, key} = await ledgerOf(root, 100);
	const metrics = Object.fromEntries(Array.from({length: 20}, (_, index) => [`task_${index}`, index]));
	const claims = await Promise.all(Object.entries(metrics).map(async ([name, value]) => {
		await recordScore(ledger, key, {metrics: {[name]: value}});
		return new Duties(ledger, key).record({kind: 'on-ok', target: 'evaluate'});
	}));
	t.is(claims.filter(Boolean).length, 1);
	t.like(await listOf(root), [{metrics}]);
	t.true(ledger.pathOf('scores').startsWith(sharedState.env.XDG_STATE_HOME));
});
