import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import test from 'ava';
import {latestOf, writeTrainerSave} from '../helpers/runs.js';
import {makeRun, runWith} from '../helpers/saves.js';
import {writeTree} from '../helpers/tree.js';
import {ckptop, ckptopJson} from '../helpers/watcher.js';
import {summarise} from '#source/runs/summary.js';

async function line(run) {
	const {stdout} = await ckptop(run, 'status', run.root);
	return stdout;
}

test('status reads stored verdicts, and verifies nothing itself', async t => {
	const run = runWith(t, 100, [200, {fault: 'flip'}]);
	t.is(await line(run), 'none verified · ○ micro_200 unchecked\n');
	await ckptop(run, 'latest', run.root);
	t.is(await line(run), '✔ micro_100 60m · ✖ micro_200 corrupt\n');
});

test('status says when a tracker file names a save that is no good', async t => {
	const run = runWith(t, [100, {fault: 'unfinished'}], 200);
	writeTree(run.root, {'latest_checkpointed_iteration.txt': '100\n'});
	await ckptop(run, 'latest', run.root);
	t.regex(await line(run), /^✔ micro_200 .*tracker names a bad save/);
	t.like(await ckptopJson(run, 'status', run.root), {
		resume: {name: 'micro_200'},
		alerts: [{kind: 'resume', message: 'latest_checkpointed_iteration.txt names micro_100, which is unfinished'}],
	});
});

test('status finds the live run after a restart, and a good save far behind unverified ones', async t => {
	const {root} = makeRun(t);
	writeTrainerSave(root, 1, {age: 600});
	await latestOf(root);
	for (let step = 2; step <= 12; step++) {
		writeTrainerSave(root, step, {age: step <= 7 ? 600 - (20 * step) : 9000});
	}

	const {resume, newest, orderNote} = await summarise(root, 120);
	t.deepEqual([resume.save.name, newest.save.name], ['checkpoint-1', 'checkpoint-7']);
	t.regex(orderNote, /Time and step disagree/);
});

test('status of an empty run says so', async t => {
	t.is(await line(makeRun(t)), 'no checkpoints\n');
});

test('status gives tmux no # to take for a style', async t => {
	const run = runWith(t, [100, {name: '#[fg=red]micro_100'}]);
	t.is(await line(run), 'none verified · ○ ?[fg=red]micro_100 unchecked\n');
});

const hasSecondVolume = fs.existsSync('/dev/shm') && fs.statSync('/dev/shm').dev !== fs.statSync(os.tmpdir()).dev;
const withSecondVolume = hasSecondVolume ? test : test.skip;

withSecondVolume('a run that is a symlink is measured on the volume that it leads to', async t => {
	const run = makeRun(t);
	const real = fs.mkdtempSync('/dev/shm/ckptop-test-');
	t.teardown(() => fs.rmSync(real, {recursive: true}));
	fs.symlinkSync(real, path.join(run.home, 'link'));
	const {disk_free: free} = await ckptopJson(run, 'status', path.join(run.home, 'link'));
	const errorAt = place => {
		const {bavail, bsize} = fs.statfsSync(place);
		return Math.abs((bavail * bsize) - free);
	};

	t.true(errorAt(real) < errorAt(run.home));
});
