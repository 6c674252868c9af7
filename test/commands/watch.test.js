import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {fingerprint, makeRun, readFloats, runWith, writeSave, writeVersion} from '../helpers/saves.js';
import {ckptop, startEvents, startWatcher, until} from '../helpers/watcher.js';

const linesOf = file => fs.existsSync(file) ? fs.readFileSync(file, 'utf8').split('\n').filter(Boolean) : [];

test.serial('a save is writing, then ok, and its rotation is no alert', async t => {
	const run = makeRun(t);
	const watcher = startWatcher(t, run);
	await watcher.event({event: 'watching', dir: run.root});
	const save = writeSave(run.root, 100, {fault: 'unfinished'});
	await watcher.event({name: 'micro_100', status: 'writing'});
	writeSave(run.root, 100);
	t.like(await watcher.event({name: 'micro_100', status: 'ok'}), {evidence: 'sha256', step: 100, loss: 5});
	fs.rmSync(save, {recursive: true});
	await watcher.event({event: 'removed', name: 'micro_100'});
	t.is(await watcher.stop(), 0);
	t.deepEqual(watcher.matching({event: 'alert'}), []);
});

test.serial('at the start the newest three are verified, newest first, and the run is left untouched', async t => {
	const run = runWith(t, 100, 200, 300, 400);
	const before = fingerprint(run.root);
	const watcher = startWatcher(t, run);
	await watcher.event({name: 'micro_200', status: 'ok'});
	await watcher.event({name: 'micro_100'});
	await watcher.stop();
	t.deepEqual(watcher.matching({status: 'ok'}).map(({step}) => step), [400, 300, 200]);
	t.deepEqual(watcher.matching({name: 'micro_100'}).map(({status}) => status), ['unchecked']);
	t.deepEqual(fingerprint(run.root), before);

	const again = startWatcher(t, run, '--verify-all');
	await again.event({name: 'micro_100', status: 'ok'});
	t.deepEqual(again.matching({name: 'micro_400'}).map(({status}) => status), ['ok']);
});

test.serial('verification goes further back until one is good, and each fault is an alert', async t => {
	const flipped = step => [step, {fault: 'flip'}];
	const run = runWith(t, 100, flipped(200), flipped(300), [400, {fault: 'nan'}], flipped(500));
	const watcher = startWatcher(t, run);
	await watcher.event({name: 'micro_100', status: 'ok'});
	t.like(await watcher.event({kind: 'resume'}), {message: 'a restart would pick micro_500, which is corrupt'});
	const damaged = watcher.matching({kind: /corrupt|non-finite/}).map(({name}) => name);
	t.deepEqual(damaged, ['micro_500', 'micro_400', 'micro_300', 'micro_200']);
});

test.serial('a save that stops growing is stalled', async t => {
	const run = makeRun(t);
	const watcher = startWatcher(t, run, '--stall-after', '1');
	writeSave(run.root, 100, {fault: 'unfinished'});
	const {message} = await watcher.event({kind: 'stalled'});
	t.regex(message, /micro_100 has stalled: manifest\.json/);
});

test.serial('a checkpoint that is saved again is verified again', async t => {
	const run = runWith(t, 100);
	const watcher = startWatcher(t, run);
	await watcher.event({status: 'ok'});
	writeSave(run.root, 100, {fault: 'nan'});
	t.like(await watcher.event({status: 'non-finite'}), {name: 'micro_100'});
});

test.serial('a run that is removed and made again is still watched', async t => {
	const run = runWith(t, 100);
	const watcher = startWatcher(t, run);
	await watcher.event({status: 'ok'});
	fs.rmSync(run.root, {recursive: true});
	await watcher.event({event: 'watching', problem: 'does not exist'});
	writeSave(run.root, 200);
	t.like(await watcher.event({name: 'micro_200', status: 'ok'}), {step: 200});
});

test.serial('each new manifest of a forge repository lands as a checkpoint', async t => {
	const run = makeRun(t);
	writeVersion(run.root, 1);
	const watcher = startWatcher(t, run);
	await watcher.event({name: 'manifest-000001.json', status: 'ok'});
	writeVersion(run.root, 2);
	const second = await watcher.event({name: 'manifest-000002.json', status: 'ok'});
	t.like(second, {step: 20, tag: 'v2', evidence: 'sha256'});
});

test.serial('each good checkpoint is exported and hooked once, across restarts and with two watchers', async t => {
	const run = runWith(t, 100, [200, {fault: 'flip'}]);
	const [exports, log] = [path.join(run.home, 'exports'), path.join(run.home, 'log')];
	const flags = ['--auto-export', exports, '--on-ok', `echo "$CKPTOP_STEP $CKPTOP_EXPORT" >> '${log}'`];
	const pair = [startWatcher(t, run, ...flags), startWatcher(t, run, ...flags)];
	await until(() => linesOf(log).length > 0);
	const exported = readFloats(path.join(exports, 'micro_100/model.safetensors'));
	t.deepEqual(exported, {bias: [1, 1, 1, 1], weight: Array.from({length: 8}, () => 101)});
	await Promise.all(pair.map(async watcher => watcher.event({name: 'micro_100', status: 'ok'})));
	await Promise.all(pair.map(async watcher => watcher.stop()));
	t.deepEqual(pair.flatMap(watcher => watcher.matching({kind: 'job'})), []);

	fs.rmSync(path.join(exports, 'micro_100'), {recursive: true});
	const later = startWatcher(t, run, ...flags);
	await later.event({name: 'micro_100', status: 'ok'});
	writeSave(run.root, 300);
	await until(() => linesOf(log).length > 1);
	t.deepEqual(linesOf(log), [100, 300].map(step => `${step} ${exports}/micro_${step}`));
	t.deepEqual(fs.readdirSync(exports), ['micro_300']);
});

test.serial('a name reaches a hook as text, and a hook that fails is an alert', async t => {
	const name = 'micro_100 $(echo a); "b\'';
	const run = runWith(t, [100, {name}]);
	const log = path.join(run.home, 'log');
	const onAlert = String.raw`printf '%s\n' "$CKPTOP_NAME" "$CKPTOP_MESSAGE" >> '${log}'`;
	startWatcher(t, run, '--on-ok', 'exit 3', '--on-alert', onAlert);
	await until(() => linesOf(log).length > 1);
	t.deepEqual(linesOf(log), [name, `the hook for ${name} ended with status 3`]);
});

test.serial('a job that lacks memory waits and says why', async t => {
	const watcher = startWatcher(t, runWith(t, 100), '--memory-floor', '1PiB');
	const {message} = await watcher.event({event: 'job', state: 'waiting'});
	t.regex(message, /^Not enough memory/);
	await watcher.event({kind: 'memory'});
});

const onLinux = process.platform === 'linux' ? test.serial : test.serial.skip;

onLinux('a job runs at low priority, and closes its files while a save is landing', async t => {
	const run = runWith(t, [100, {rows: 4_000_000}]);
	const watcher = startWatcher(t, run, '--max-rate', '200KB');
	const holdsFile = pid => {
		try {
			const files = fs.readdirSync(`/proc/${pid}/fd`).map(name => fs.readlinkSync(`/proc/${pid}/fd/${name}`));
			return files.some(file => file.endsWith('.safetensors'));
		} catch {
			return false;
		}
	};

	await watcher.event({status: 'verifying'});
	const children = () => fs.readFileSync(`/proc/${watcher.pid}/task/${watcher.pid}/children`, 'utf8').split(' ');
	const job = await until(() => children().find(pid => holdsFile(pid)));
	t.is(os.getPriority(Number(job)), 19);
	const landing = writeSave(run.root, 200, {fault: 'unfinished'});
	const growing = setInterval(() => fs.appendFileSync(path.join(landing, 'weights_rank0.safetensors'), ' '), 200);
	t.teardown(() => clearInterval(growing));
	t.like(await watcher.event({event: 'job', state: 'paused'}), {message: 'a save is landing'});
	await until(() => !holdsFile(job));
	t.true(fs.existsSync(`/proc/${job}`));
	clearInterval(growing);
	writeSave(run.root, 200);
	await until(() => holdsFile(job));
});

test.serial('a mistyped command is not taken for a directory to wait for', async t => {
	const {code, stderr} = await ckptop(makeRun(t), 'lsit');
	t.is(code, 2);
	t.regex(stderr, /Did you mean list/);
});

test.serial('two saves with the same weights, and a norm that jumps, are flagged', async t => {
	const watcher = startWatcher(t, runWith(t, [100, {value: 50}], [200, {value: 50}], [300, {value: 100}]));
	await watcher.event({name: 'micro_300', status: 'ok', anomaly: 'norm up 100%'});
	t.like(await watcher.event({name: 'micro_200', anomaly: /same/}), {anomaly: 'same weights as micro_100'});
});

test.serial('output inside the watched directory is refused', async t => {
	const run = makeRun(t);
	const {code, stderr} = await ckptop(run, 'watch', run.root, '--auto-export', path.join(run.root, 'exports'));
	t.is(code, 1);
	t.regex(stderr, /lies in the watched directory/);
});

test.serial('the demo writes real checkpoints, with a flipped bit, a NaN and a crash, and cleans up', async t => {
	const {root} = makeRun(t);
	const demo = startEvents(t, {env: {TMPDIR: root}}, ['demo', '--one-run']);
	await Promise.all(['ok', 'corrupt', 'non-finite', 'stalled'].map(async status => demo.event({status})));
	t.is(await demo.stop(), 0);
	t.deepEqual(fs.readdirSync(root), []);
});
