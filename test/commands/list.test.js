import path from 'node:path';
import test from 'ava';
import {latestOf, sharedState, writeTrainerSave} from '../helpers/runs.js';
import {fingerprint, makeRun, runWith, writeVersion} from '../helpers/saves.js';
import {writeTree} from '../helpers/tree.js';
import {ckptop, ckptopJson} from '../helpers/watcher.js';

test('log lists the versions of a forge repository with their tags and parents', async t => {
	const run = makeRun(t);
	writeVersion(run.root, 1);
	writeVersion(run.root, 2, {tag: 'best'});
	const details = {tag: 'best', dtype: 'f32', shards: 1, parent: 'manifest-000001.json'};
	t.like(await ckptopJson(run, 'log', run.root), [
		{name: 'manifest-000001.json', step: 10},
		{name: 'manifest-000002.json', step: 20, format: 'forge', ...details},
	]);
	const {stdout} = await ckptop(run, 'log', run.root);
	t.regex(stdout, /manifest-000002\.json +20 +best +f32 +1 +manifest-000001\.json/);
});

test('the table shows the loss and the verdict, and escapes control characters', async t => {
	const {root} = runWith(t, [100, {name: 'micro_100\u001B[2J', loss: 2.5}]);
	await latestOf(root);
	const {stdout} = await ckptop(sharedState, 'list', root);
	t.regex(stdout, /micro_100\\x1b\[2J +100 +sharded .* 2\.500 +ok, checksums match/);
	t.false(stdout.includes('\u001B'));
});

test('the table shows the metric, and marks the best save, an adapter and weights only', async t => {
	const run = makeRun(t);
	writeTrainerSave(run.root, 10, {logged: {eval_loss: 1.5}, isWeightsOnly: true});
	writeTree(writeTrainerSave(run.root, 20, {logged: {eval_loss: 2.5}}), {'adapter_config.json': '{}'});
	const {stdout} = await ckptop(run, 'list', run.root);
	t.regex(stdout, /EVAL_LOSS.*\ncheckpoint-10 .* 1\.500 +unchecked · best · weights only\n.* 2\.500 .* adapter\n/);
});

test('a path that is no run is refused with the cause', async t => {
	const run = runWith(t, 100);
	const causes = {
		absent: /does not exist/,
		micro_100: /is one checkpoint, not a run/,
		'micro_100/manifest.json': /is not a directory/,
	};
	await Promise.all(Object.entries(causes).map(async ([name, cause]) => {
		const {code, stderr} = await ckptop(run, 'list', path.join(run.root, name));
		t.is(code, 1);
		t.regex(stderr, cause);
	}));
});

test('the commands that read a run change nothing in it', async t => {
	const run = runWith(t, 100, [200, {fault: 'flip'}]);
	const before = fingerprint(run.root);
	const commands = ['list', 'latest', 'status', 'history'];
	const results = await Promise.all(commands.map(async command => ckptop(run, command, run.root)));
	t.deepEqual(results.map(({code}) => code), [0, 0, 0, 0]);
	t.deepEqual(fingerprint(run.root), before);
});
