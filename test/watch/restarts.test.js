// Duties when the watcher, its hook or both are killed, and when there are two watchers.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {backdate, runWith, writeSave} from '../helpers/saves.js';
import {ckptopJson, startWatcher, until} from '../helpers/watcher.js';
import {linesOf, namesIn, watchOnce} from './helpers/duties.js';
import {watchInProcess} from './helpers/in-process.js';

/** A hook that logs its start and its end, and in between waits for `open`. It also ends when the test has. */
function gatedHook({home}) {
	const [log, gate, group] = ['log', 'gate', 'group'].map(name => path.join(home, name));
	const wait = `until [ -e '${gate}' ] || [ ! -d '${home}' ]; do sleep 0.1; done`;
	return {
		flags: ['--on-ok', `echo $PPID > '${group}'; echo start $CKPTOP_STEP >> '${log}'
			${wait}; echo end $CKPTOP_STEP >> '${log}'; exit $(cat '${gate}')`],
		lines: () => linesOf(log),
		open: (status = 0) => fs.writeFileSync(gate, String(status)),
		kill: () => process.kill(-Number(linesOf(group)[0]), 'SIGKILL'),
	};
}

async function killDuringHook(t, run, hook) {
	const watcher = startWatcher(t, run, ...hook.flags);
	await until(() => hook.lines().length > 0);
	process.kill(watcher.pid, 'SIGKILL');
	await watcher.stop();
}

test('a hook that outlives its watcher is waited for, and its success counts', async t => {
	const run = runWith(t, 100, 200);
	const hook = gatedHook(run);
	await killDuringHook(t, run, hook);
	const {kept} = await ckptopJson(run, 'prune', run.root, '--keep-last', 1, '--yes');
	t.like(kept, [{name: 'micro_100', reason: 'its hook is still owed'}]);

	const successor = startWatcher(t, run, ...hook.flags);
	await successor.event({event: 'job', kind: 'hook', name: 'micro_200', state: 'queued'});
	hook.open();
	await successor.event({event: 'job', kind: 'hook', name: 'micro_200', state: 'done'});
	t.deepEqual(hook.lines(), ['start 100', 'end 100', 'start 200', 'end 200']);
});

test('a hook that fails while no watcher is there has failed', async t => {
	const run = runWith(t, 100);
	const hook = gatedHook(run);
	await killDuringHook(t, run, hook);
	hook.open(3);
	const alerts = [{message: 'the hook for micro_100 ended with status 3'}];
	t.like(await watchOnce(run, ...hook.flags), {code: 1, alerts});
	t.deepEqual(hook.lines(), ['start 100', 'end 100']);
});

test('a killed hook is run again, from the hold if the save has gone, and a cut-off hold is cleared', async t => {
	const run = runWith(t, 100);
	const hook = gatedHook(run);
	await killDuringHook(t, run, hook);
	hook.kill();
	const held = `${run.root}-held`;
	const [folder] = namesIn(held);
	for (const suffix of ['.taking', '.0123.releasing']) {
		fs.mkdirSync(path.join(held, folder + suffix));
	}

	fs.rmSync(path.join(run.root, 'micro_100'), {recursive: true});
	hook.open();
	t.like(await watchOnce(run, ...hook.flags), {code: 0, alertKinds: []});
	t.deepEqual(hook.lines(), ['start 100', 'start 100', 'end 100']);
	t.false(fs.existsSync(held));
});

test('two watchers share the hooks', async t => {
	const run = runWith(t, 100, 200);
	const hook = gatedHook(run);
	const pair = [watchOnce(run, ...hook.flags), watchOnce(run, ...hook.flags)];
	await until(() => hook.lines().length === 2);
	hook.open();
	t.like(await Promise.all(pair), [{code: 0}, {code: 0}]);
	t.deepEqual(hook.lines().toSorted(), ['end 100', 'end 200', 'start 100', 'start 200']);
});

test('a hook is a job that can be cancelled and tried again, and counts as owed until it is done', async t => {
	const run = runWith(t, 100);
	const hook = gatedHook(run);
	const watcher = watchInProcess(t, {directory: run.root, onOk: [hook.flags[1]]});
	const hookIn = async state => {
		const {jobs} = await watcher.until(({jobs}) => jobs.some(job => job.kind === 'hook' && job.state === state));
		return jobs.find(job => job.kind === 'hook' && job.state === state);
	};

	await until(() => hook.lines().length > 0);
	const {id} = await hookIn('running');
	watcher.cancelJob(id);
	await until(() => watcher.getOwed()[0].failure);
	t.like(watcher.getOwed(), [{label: 'hook', name: 'micro_100', failure: 'the hook for micro_100 was cancelled'}]);

	hook.open();
	t.true(watcher.retryJob(id));
	await hookIn('done');
	t.deepEqual(hook.lines(), ['start 100', 'start 100', 'end 100']);
	t.deepEqual(watcher.getOwed(), []);
});

test('the verification of a hold that is released meanwhile ends without an alert', async t => {
	const {root} = runWith(t, 100);
	// No job starts below this floor, so the verification of the hold stays in the queue.
	const watcher = watchInProcess(t, {directory: root, pinOnTrouble: true, memoryFloor: 2 ** 50});
	const ofHold = ({jobs}) => jobs.find(({argv}) => argv[1].includes('-held'));
	await until(() => fs.existsSync(`${root}-held`) && namesIn(`${root}-held`).some(name => !name.endsWith('.taking')));
	fs.rmSync(path.join(root, 'micro_100'), {recursive: true});
	await watcher.until(ofHold);
	backdate(writeSave(root, 200));
	backdate(writeSave(root, 300));
	const snapshot = await watcher.until(each => ofHold(each).state === 'cancelled');
	t.is(ofHold(snapshot).reason, 'its hold was released');
	t.deepEqual(snapshot.alerts.map(({kind}) => kind), ['memory']);
});
