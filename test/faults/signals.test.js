// The real process, with real workers.
import {once} from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import test from 'ava';
import {inTurn, refusal, succeed} from './helpers/in-process.js';
import {allOrSampled, isExhaustive, range, sampleOf} from './helpers/sampling.js';
import {setScene} from './helpers/scene.js';
import {changesOf, start} from './helpers/spawn.js';

/** Runs an overwrite with `action` before each of these changes, and gives `check` the outcome. */
async function strikeAt(t, scene, {action, points}, check) {
	await inTurn(points, async at => {
		scene.reset('old');
		const {ended} = start(t, [...scene.words, '--overwrite'], {fault: {root: scene.home, at, action}});
		await check(await ended, `${action} at ${at}`);
	});
	scene.assertInputsUntouched();
	t.log(`${points.length} runs`);
}

// The sweeps of injection.test.js try many more points, without a process for each.
for (const writer of ['export', 'to-safetensors', 'redist', 'reshard of sharded']) {
	test.serial(`SIGKILL at ${allOrSampled} points of ${writer} leaves the next run the old or the new`, async t => {
		const scene = await setScene(t, writer);
		const changes = await changesOf(scene);
		const movesOld = ({name, parameters}) => name === 'rename' && parameters[1].endsWith('old-0');
		const oldMovedAside = 1 + changes.findIndex(change => movesOld(change));
		const points = [...new Set([oldMovedAside, ...sampleOf(range(changes.length), 1, writer)])];
		const recoveries = [];
		await strikeAt(t, scene, {action: 'SIGKILL', points}, async ({code}, context) => {
			t.is(code, 'SIGKILL', context);
			t.true(scene.state() !== 'mixed' || writer === 'redist', context);
			const wasWhole = ['old', 'new'].includes(scene.state());
			const said = await scene.assertRecovers('old', context);
			if (!wasWhole) {
				recoveries.push(said);
			}
		});
		t.true(recoveries.length > 0);
		t.deepEqual(recoveries.filter(said => !said.includes('Put back')), []);
	});
}

for (const [signal, writer] of [['SIGINT', 'export'], ['SIGTERM', 'redist'], ['SIGHUP', 'to-safetensors']]) {
	test.serial(`${signal} at ${allOrSampled} points of ${writer} stops it cleanly, or comes too late`, async t => {
		const scene = await setScene(t, writer);
		const changes = await changesOf(scene);
		const codes = new Set();
		const firstOutput = changes.findIndex(({file}) => file.includes('/output/'));
		const points = isExhaustive ? range(changes.length) : [firstOutput, changes.length - 1];
		await strikeAt(t, scene, {action: signal, points}, ({code, stderr}, context) => {
			codes.add(code);
			t.is(scene.state(), code === 0 ? 'new' : 'old', context);
			t.is(stderr.includes(`Cancelled by ${signal}`), code !== 0, context);
			const isKept = signal !== 'SIGINT' && stderr.includes('The work is kept');
			t.is(scene.leftovers().length, Number(isKept), context);
		});
		t.deepEqual([...codes], [128 + os.constants.signals[signal], 0]);
	});
}

for (const action of ['worker exits', 'worker throws']) {
	test.serial(`when a ${action}, the job fails and says so, and the old result stays`, async t => {
		const scene = await setScene(t, 'reshard of sharded');
		await strikeAt(t, scene, {action, points: sampleOf([0, 9, 40], 1, action)}, ({code, stderr}, context) => {
			t.is(code, 1, context);
			t.regex(stderr, /A worker thread died/);
			t.is(scene.state(), 'old');
			t.deepEqual(scene.leftovers(), []);
		});
	});
}

test.serial('verify gives no verdict when a worker dies', async t => {
	const {home, source} = await setScene(t, 'reshard of sharded');
	const {child, ended} = start(t, ['verify', source], {fault: {root: home, at: 3, action: 'worker exits'}});
	t.deepEqual(await child.stdout.toArray(), []);
	t.like(await ended, {code: 1, stderr: 'ckptop: A worker thread died: it exited with status 7.\n'});
});

test.serial('a second ckptop is refused the destination that one is writing, and disturbs nothing', async t => {
	const scene = await setScene(t, 'export');
	const {child, ended} = start(t, scene.words, {fault: {root: scene.home, at: 15, action: 'hold'}});
	await once(child.stdout, 'data');
	const said = await refusal([...scene.words, '--overwrite']);
	t.true(said.includes(`Another ckptop (process ${child.pid}) is writing`), `It said: ${said}`);

	const neighbour = path.join(scene.parent, 'neighbour');
	await succeed(['export', scene.source, neighbour]);
	fs.rmSync(neighbour, {recursive: true});
	fs.writeFileSync(path.join(scene.home, 'release'), '');
	t.like(await ended, {code: 0});
	t.is(scene.state(), 'new');
	t.deepEqual(scene.leftovers(), []);
});

test.serial('of several that start together on one destination, at most one writes it', async t => {
	const scene = await setScene(t, 'export');
	const outcomes = await Promise.all(range(4).map(async () => start(t, scene.words).ended));
	const losers = outcomes.filter(({code}) => code !== 0);
	t.true(losers.length >= 3);
	t.deepEqual(losers.filter(({stderr}) => !/Another ckptop|already exists/.test(stderr)), []);
	t.is(scene.state(), losers.length === 3 ? 'new' : 'absent');
	t.deepEqual(scene.leftovers(), []);
});

test.serial('a closed pipe stops neither a job nor its clean-up', async t => {
	const scene = await setScene(t, 'average');
	const {child, ended} = start(t, scene.words);
	child.stdout.destroy();
	const {code, stderr} = await ended;
	t.is(code, 0);
	t.notRegex(stderr, /EPIPE/);
	t.is(scene.state(), 'new');
	t.deepEqual(scene.leftovers(), []);
});

const testWithFullDevice = fs.existsSync('/dev/full') ? test.serial : test.serial.skip;

testWithFullDevice('a result that cannot be printed is a failure, with its reason', async t => {
	const {source} = await setScene(t, 'average');
	const stdout = fs.openSync('/dev/full', 'w');
	t.teardown(() => fs.closeSync(stdout));
	const {code, stderr} = await start(t, ['inspect', source], {stdout}).ended;
	t.is(code, 1);
	t.regex(stderr, /^ckptop: .*ENOSPC.*\n$/);
});
