// The records here are laid out as ckptop 0.1 and 0.2 wrote them, without any code of today's.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {control, listOf, sharedState, writeTrainerSave} from '../helpers/runs.js';
import {sha256} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {readHistory} from '#source/runs/history/history.js';
import {Duties} from '#source/runs/ledger/duties.js';
import {openLedgerOf} from '#source/runs/ledger/open.js';
import {openRun} from '#source/runs/read-run.js';

const digestOf = parts => sha256(parts.join('\0\0')).slice(0, 32);
const state = path.join(sharedState.env.XDG_STATE_HOME, 'ckptop');
const versioned = record => JSON.stringify({version: 1, ...record});

function trainerRun(t, ...steps) {
	const root = path.join(makeTree(t), 'run');
	return {root, saves: steps.map(step => writeTrainerSave(root, step))};
}

function storeOldVerdict(save, extra) {
	const files = fs.readdirSync(save).toSorted()
		.map(name => [name, fs.statSync(path.join(save, name), {bigint: true})]);
	const stamp = digestOf(files.map(([name, stats]) => `${name}\0${stats.size}\0${stats.mtimeNs}\0${stats.ino}`));
	const verdict = {
		path: save,
		status: 'ok',
		evidence: 'crc32',
		warnings: [],
		problems: [],
		norm: 1,
		signature: 'old',
	};
	const record = versioned({path: save, stamp, verdict, ...extra});
	writeTree(state, {[`checkpoints/${digestOf([save])}/verdict.json`]: record});
}

function storeOldAction(save, ...action) {
	const file = `checkpoints/${digestOf([save])}/done-${digestOf(action)}.json`;
	// 0.1 and 0.2 had different keys for it, so each is tried.
	writeTree(state, {[file]: versioned(action[0] === 'export' ? {deed: action} : {action})});
	return path.join(state, file);
}

function storeOldScores(root, ...scores) {
	const lines = scores.map(([save, metrics]) => {
		const {size, mtimeMs} = fs.statSync(path.join(save, 'model.safetensors'), {bigint: true});
		const weightsStamp = digestOf([`model.safetensors\0${size}\0${mtimeMs}`]);
		return `\n${versioned({name: path.basename(save), weightsStamp, metrics})}`;
	});
	writeTree(state, {[`runs/${digestOf([root])}/metrics.jsonl`]: `${lines.join('')}\n{"version":1,"na`});
}

async function dutiesOf(save) {
	const {rows} = await openRun(path.dirname(save));
	const {identity} = rows.find(row => row.save.path === save).save.metadata;
	const {ledger, key} = await openLedgerOf({path: save, identity, writtenAt: 0});
	return new Duties(ledger, key);
}

const hook = {kind: 'on-ok', target: 'evaluate'};

test.serial('an old verdict is checked again', async t => {
	const {root, saves: [save]} = trainerRun(t, 100);
	storeOldVerdict(save, {coversWholeSave: true});
	t.like(await listOf(root), [{status: 'unchecked'}]);
	t.false(fs.existsSync(path.join(state, 'checkpoints', digestOf([save]))));
});

test.serial('finished hooks and exports stay finished, under the name that they were given', async t => {
	const {saves: [save]} = trainerRun(t, 100);
	storeOldVerdict(save);
	storeOldAction(save, 'on-ok', 'evaluate', 'old');
	storeOldAction(save, 'export', '/exports/as-named-then', 'old');
	const duties = await dutiesOf(save);
	t.deepEqual(await duties.outcomeOf(hook), {});
	t.is(await duties.outcomeOf({...hook, target: 'another'}), undefined);
	t.deepEqual(await duties.outcomeOf({kind: 'export', target: '/exports'}), {destination: '/exports/as-named-then'});
});

test.serial('a finished hook outlives a file that is added to the save, but not new weights', async t => {
	const {root, saves} = trainerRun(t, 100, 200);
	for (const save of saves) {
		storeOldVerdict(save);
	}

	fs.utimesSync(storeOldAction(saves[0], 'on-ok', 'evaluate', 'old'), new Date(), new Date(Date.now() + 1000));
	fs.utimesSync(storeOldAction(saves[1], 'on-ok', 'evaluate', 'old'), new Date(), new Date(Date.now() - 1000));
	writeTree(saves[0], {'eval.json': '{}'});
	writeTrainerSave(root, 200, {age: 60});
	const [first, second] = [await dutiesOf(saves[0]), await dutiesOf(saves[1])];
	t.deepEqual([await first.outcomeOf(hook), await second.outcomeOf(hook)], [{}, undefined]);
});

test.serial('scores come over with their last values, however many processes migrate at once', async t => {
	const {root, saves} = trainerRun(t, 100, 200);
	const recorded = [[saves[0], {accuracy: 0.1, f1: 0.3}], [saves[1], {accuracy: 0.5}], [saves[0], {accuracy: 0.9}]];
	storeOldScores(root, ...recorded);
	const expected = [{metrics: {accuracy: 0.9, f1: 0.3}}, {metrics: {accuracy: 0.5}}];
	for (const rows of [...await Promise.all([listOf(root), listOf(root), listOf(root)]), await listOf(root)]) {
		t.like(rows, expected);
	}
});

test.serial('the scores of a run that was renamed before the upgrade are found', async t => {
	const {root, saves} = trainerRun(t, 100);
	storeOldScores(root, [saves[0], {accuracy: 0.9}]);
	fs.renameSync(root, `${root}-renamed`);
	t.like(await listOf(`${root}-renamed`), [{metrics: {accuracy: 0.9}}]);
});

test.serial('the score of a save that is left only as a pin comes over', async t => {
	const {root, saves} = trainerRun(t, 100, 200);
	storeOldScores(root, [saves[0], {accuracy: 0.9}]);
	fs.mkdirSync(`${root}-kept`);
	fs.renameSync(saves[0], `${root}-kept/checkpoint-100`);
	t.like(await listOf(root, {pins: true}), [{pinned: true, metrics: {accuracy: 0.9}}]);
});

test.serial('the history of a save that was rotated away comes over', async t => {
	const {root} = trainerRun(t, 200);
	const statistics = {weight: {norm: 7, max_abs: 5, nan: 0, inf: 0, dtype: 'F32', checksum: 1}};
	const figures = {step: 100, writtenAt: 1000, status: 'ok', norm: 7, faultyTensor: null};
	const record = versioned({name: 'checkpoint-100', stamp: 'a'.repeat(32), ...figures, statistics});
	writeTree(state, {[`runs/${digestOf([root])}/statistics/000000000001000-x.json`]: record});
	const {saves, layers} = await readHistory(await openRun(root), 100, control);
	t.like(saves, [{name: 'checkpoint-100', path: null, step: 100, norm: 7}, {step: 200}]);
	t.is(layers[0].norms[0], 7);
});
