import {spawn} from 'node:child_process';
import {once} from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {cliPath, spawnCkptop} from '../helpers/cli.js';
import {
	backdate, fingerprint, makeRun, runWith, writeSave, writeVersion,
} from '../helpers/saves.js';
import {writeTree} from '../helpers/tree.js';
import {ckptop, ckptopJson, until} from '../helpers/watcher.js';

const left = ({root}) => fs.readdirSync(root).toSorted();
const prune = async (run, ...flags) => ckptopJson(run, 'prune', run.root, '--yes', ...flags);
const reasonFor = ({kept}, name) => kept.find(save => save.name === name)?.reason;

test('prune only prints, unless given --yes', async t => {
	const run = runWith(t, 100, 200, 300, 400, 500);
	const before = fingerprint(run.root);
	const {stdout} = await ckptop(run, 'prune', run.root, '--keep-last', '2', '--keep-every', '200');
	t.regex(stdout, /Would delete 2 checkpoints/);
	t.deepEqual(fingerprint(run.root), before);
	await prune(run, '--keep-last', '2', '--keep-every', '200');
	t.deepEqual(left(run), ['micro_200', 'micro_400', 'micro_500']);
});

test('prune without a policy is a usage error', async t => {
	const run = runWith(t, 100);
	t.like(await ckptop(run, 'prune', run.root, '--yes'), {code: 2});
	t.like(await ckptop(run, 'prune', run.root, '--yes', '--keep-last', '0'), {code: 2});
});

test('prune verifies to find the last good checkpoint, and keeps it', async t => {
	const run = runWith(t, 100, 200, [300, {fault: 'flip'}], [400, {fault: 'nan'}]);
	const result = await prune(run, '--keep-every', '400');
	t.deepEqual(left(run), ['micro_200', 'micro_400']);
	t.regex(reasonFor(result, 'micro_200'), /nearest good checkpoint to micro_400/);
	t.is(reasonFor(await prune(run, '--keep-every', '7'), 'micro_200'), 'it is the last good checkpoint');
});

test('the last good checkpoint is not deleted even by name', async t => {
	const run = runWith(t, 100, [200, {fault: 'flip'}]);
	const {code, stderr} = await ckptop(run, 'prune', run.root, '--only', 'micro_100', '--yes');
	t.is(code, 1);
	t.regex(stderr, /last good checkpoint/);
	t.deepEqual(left(run), ['micro_100', 'micro_200']);
});

test('when nothing verifies, a policy deletes nothing', async t => {
	const run = runWith(t, [100, {fault: 'flip'}], [200, {fault: 'flip'}]);
	await prune(run, '--keep-every', '200');
	t.deepEqual(left(run), ['micro_100', 'micro_200']);
});

test('prune spares what is being written, named by a tracker, pinned, or no checkpoint', async t => {
	const run = runWith(t, 100, 200, 300, 400);
	writeSave(run.root, 500, {fault: 'unfinished'});
	writeTree(run.root, {latest: 'micro_100\n', 'step_1/eval.json': '{}', 'logs/a': ''});
	backdate(path.join(run.root, 'step_1'));
	await ckptop(run, 'pin', path.join(run.root, 'micro_200'));
	await prune(run, '--keep-last', '1');
	t.deepEqual(left(run), ['latest', 'logs', 'micro_100', 'micro_200', 'micro_400', 'micro_500', 'step_1']);
});

test('prune follows no symlink, and spares what a link in the run leads to', async t => {
	const run = runWith(t, 100, 200, 300);
	const outside = backdate(writeSave(run.home, 50));
	fs.symlinkSync(outside, path.join(run.root, 'micro_50'));
	fs.symlinkSync(outside, path.join(run.root, 'micro_100', 'base'));
	fs.symlinkSync('micro_200', path.join(run.root, 'best'));
	const before = fingerprint(outside);
	t.regex(reasonFor(await prune(run, '--keep-last', '1'), 'micro_100'), /holds base, which ckptop does not know/);
	fs.rmSync(path.join(run.root, 'micro_100', 'base'));
	await prune(run, '--keep-last', '1');
	t.deepEqual(left(run), ['best', 'micro_200', 'micro_300', 'micro_50']);
	await prune(run, '--only', 'micro_50');
	t.deepEqual(left(run), ['best', 'micro_200', 'micro_300']);
	t.deepEqual(fingerprint(outside), before);
});

const onLinux = process.platform === 'linux' ? test : test.skip;

onLinux('prune spares a checkpoint that another program has open', async t => {
	const run = runWith(t, 100, 200);
	const descriptor = fs.openSync(path.join(run.root, 'micro_100/weights_rank0.safetensors'));
	const {stdout} = await spawnCkptop(['prune', run.root, '--keep-last', 1, '--yes', '--json'], {env: run.env});
	t.is(reasonFor(JSON.parse(stdout), 'micro_100'), `process ${process.pid} is using it`);
	fs.closeSync(descriptor);
	await prune(run, '--keep-last', '1');
	t.deepEqual(left(run), ['micro_200']);
});

test('prune spares a checkpoint that another ckptop is exporting, until that one is dead', async t => {
	const run = runWith(t, [100, {rows: 1_000_000}], 200);
	const words = ['export', path.join(run.root, 'micro_100'), path.join(run.home, 'out'), '--max-rate', '10KB'];
	const reader = spawn(process.execPath, [cliPath, ...words], {env: {...process.env, ...run.env}, stdio: 'ignore'});
	t.teardown(() => reader.kill('SIGKILL'));
	const leases = path.join(run.env.XDG_STATE_HOME, 'ckptop/readers');
	await until(() => fs.existsSync(leases) && fs.readdirSync(leases).some(name => name.endsWith('.json')));
	t.is(reasonFor(await prune(run, '--keep-last', '1'), 'micro_100'), `process ${reader.pid} is using it`);
	reader.kill('SIGKILL');
	await once(reader, 'exit');
	await prune(run, '--keep-last', '1');
	t.deepEqual(left(run), ['micro_200']);
});

test('two prunes at once never delete both of the last two good checkpoints', async t => {
	const run = runWith(t, 100, 200);
	const deleteOne = async name => spawnCkptop(['prune', run.root, '--only', name, '--yes'], {env: run.env});
	await Promise.all([deleteOne('micro_100'), deleteOne('micro_200')]);
	t.like(await ckptop(run, 'latest', run.root), {code: 0});
});

test('prune deletes nothing in a forge repository', async t => {
	const run = makeRun(t);
	writeVersion(run.root, 1);
	writeVersion(run.root, 2);
	const {code, stderr} = await ckptop(run, 'prune', run.root, '--keep-last', '1', '--yes');
	t.is(code, 1);
	t.regex(stderr, /forge repository/);
});
