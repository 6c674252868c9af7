// The records here are laid out as version 0.1 wrote them, without any code of today's.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {control, listOf, sharedState} from '../helpers/runs.js';
import {copyFixture, makeRun, runWith, writeSave} from '../helpers/saves.js';
import {sha256} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {readEarlierSignature} from '#source/runs/ledger/records.js';
import {verifyAndStore} from '#source/runs/ledger/verdicts.js';

const digestOf = parts => sha256(parts.join('\0\0')).slice(0, 32);

function storeOldRecord(part, name, record) {
	writeTree(sharedState.env.XDG_STATE_HOME, {
		[`ckptop/checkpoints/${digestOf([part])}/${name}`]: JSON.stringify({version: 1, ...record}),
	});
}

/** Stores an `ok` for `part` of `save`, and returns the stamp. */
function storeOldVerdict(save, part = save) {
	const files = fs.readdirSync(save, {recursive: true}).toSorted()
		.map(name => ({name, stats: fs.statSync(path.join(save, name), {bigint: true})}))
		.filter(({stats}) => stats.isFile());
	const stamp = digestOf(files.map(({name, stats}) => `${name}\0${stats.size}\0${stats.mtimeNs}\0${stats.ino}`));
	const findings = {status: 'ok', evidence: 'crc32', warnings: [], problems: []};
	const verdict = {path: part, ...findings, world_size: 2, norm: 1, signature: 'old'};
	storeOldRecord(part, 'verdict.json', {path: part, stamp, verdict});
	return stamp;
}

test('a verdict that covered every file still holds, and its signature outlives a new verification', async t => {
	const {root} = runWith(t, 100);
	const save = path.join(root, 'micro_100');
	storeOldVerdict(save);
	t.like(await listOf(root), [{status: 'ok', norm: 1}]);
	await verifyAndStore(save, {}, control);
	t.is(await readEarlierSignature(save, save), 'old');
});

test('its signature outlives a file that is added to the save, but not new weights', async t => {
	const {root} = runWith(t, [100, {value: 2, rows: 2}]);
	const save = path.join(root, 'micro_100');
	const stamp = storeOldVerdict(save);
	// Four twos, and four ones.
	const statistics = {weight: {norm: 4, max_abs: 2, nan: 0, inf: 0}, bias: {norm: 2, max_abs: 1, nan: 0, inf: 0}};
	storeOldRecord(save, 'statistics.json', {stamp, statistics});

	writeTree(save, {'eval.json': '{}'});
	await verifyAndStore(save, {}, control);
	t.is(await readEarlierSignature(save, save), 'old');

	writeSave(root, 100, {value: 3, rows: 2});
	await verifyAndStore(save, {}, control);
	t.is(await readEarlierSignature(save, save), undefined);
});

test('a verdict that left a file unread no longer holds', async t => {
	const {root} = makeRun(t);
	const save = copyFixture('dtensor-verl/run/global_step_2', path.join(root, 'global_step_2'));
	storeOldVerdict(save, path.join(save, 'actor'));
	storeOldVerdict(save, path.join(save, 'critic'));
	t.like(await listOf(root), [{status: 'unchecked'}]);
});
