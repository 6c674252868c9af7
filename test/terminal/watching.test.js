import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {openApp, row, terminalTest as test} from '../helpers/app.js';
import {
	fingerprint, makeRun, readFloats, runWith, writeSave, writeVersion,
} from '../helpers/saves.js';

async function assertRestored(t, app, status) {
	await app.shows('shell prompt', `exit status ${status}`, 'modes restored');
	t.is(await app.ask('#{alternate_on} #{cursor_flag} #{wrap_flag}'), '0 1 1');
}

test('a checkpoint lands, is seen writing, then ok, and is exported through the form', async t => {
	const run = makeRun(t);
	const app = await openApp(t, run);
	await app.shows('Waiting for the first checkpoint');
	t.is(await app.ask('#{alternate_on}'), '1');
	writeSave(run.root, 100, {fault: 'unfinished'});
	await app.shows(row('micro_100', '◌ writing'));
	writeSave(run.root, 100);
	await app.shows(row('micro_100', '✔ ok, sha256'), 'resume from micro_100');

	const before = fingerprint(run.root);
	await app.press('e');
	await app.shows('run-exports/micro_100', '2 tensors', '$ ckptop export', 'model.safetensors');
	await app.press('Enter');
	await app.shows('✔ export micro_100: done');
	t.deepEqual(readFloats(`${run.root}-exports/micro_100/model.safetensors`), {bias: [1, 1, 1, 1], weight: Array.from({length: 8}, () => 101)});
	t.deepEqual(fingerprint(run.root), before);
	await app.press('q');
	await assertRestored(t, app, 0);
});

test('the terminal is restored after Ctrl-C', async t => {
	const app = await openApp(t, runWith(t, 100));
	await app.shows(row('micro_100'));
	await app.press('C-c');
	await assertRestored(t, app, 0);
});

test('the terminal is restored after SIGTERM', async t => {
	const app = await openApp(t, runWith(t, 100));
	await app.shows(row('micro_100'));
	process.kill(app.pid, 'SIGTERM');
	await assertRestored(t, app, 0);
});

test('the terminal is restored after a crash, with the error in view', async t => {
	const run = runWith(t, 100);
	const bomb = path.join(run.home, 'bomb.cjs');
	fs.writeFileSync(bomb, 'process.on("SIGUSR2", () => { throw new Error("a bug"); });');
	const app = await openApp(t, {...run, env: {...run.env, NODE_OPTIONS: `--require ${bomb}`}});
	await app.shows(row('micro_100', 'ok'));
	process.kill(app.pid, 'SIGUSR2');
	await assertRestored(t, app, 1);
	await app.shows('Error: a bug');
});

test('a directory that is created after the start is waited for', async t => {
	const run = makeRun(t);
	fs.rmdirSync(run.root);
	const app = await openApp(t, run);
	await app.shows('which does not exist');
	writeSave(path.join(run.root, 'checkpoints'), 100);
	t.regex(await app.shows(row('micro_100', 'ok')), /run\/checkpoints · sharded · 2 ranks/);
});

test('a watcher that gets no events still finds what lands', async t => {
	const run = runWith(t, 100);
	const deaf = path.join(run.home, 'deaf.cjs');
	const asked = path.join(run.home, 'asked');
	fs.writeFileSync(deaf, `
		const fs = require('node:fs');
		fs.watch = () => {
			fs.writeFileSync(${JSON.stringify(asked)}, '');
			return Object.assign(new (require('node:events'))(), {close() {}});
		};
		require('node:module').syncBuiltinESMExports();
	`);
	const app = await openApp(t, {...run, env: {...run.env, NODE_OPTIONS: `--require ${deaf}`}});
	await app.shows(row('micro_100', 'ok'));
	writeSave(run.root, 200);
	await app.shows(row('micro_200', 'ok'));
	t.true(fs.existsSync(asked));
});

test('a checkpoint that is deleted in mid-verify was rotated away, and is not corrupt', async t => {
	const run = runWith(t, 100, [200, {rows: 4_000_000}]);
	const app = await openApp(t, run, ['--max-rate', '500KB']);
	await app.shows(row('micro_200', 'verifying [1-9]'));
	fs.rmSync(path.join(run.root, 'micro_200'), {recursive: true});
	t.notRegex(await app.shows(row('micro_100', 'ok')), /micro_200|▲/);
	t.is(await app.ask('#{window_bell_flag}'), '0');
	await app.press('J');
	await app.shows(/micro_200 .*cancelled: it was rotated away/);
});

test('damage is named in its row and in the header, and rings the bell', async t => {
	const run = runWith(t, 100, [200, {fault: 'nan'}], [300, {fault: 'flip'}]);
	const app = await openApp(t, run, [], {width: 120});
	await app.shows(row('micro_300', '✖ corrupt: weights_rank1.safetensors'), row('micro_200', '✖ non-finite: weight'), 'resume from micro_100', 'a restart would pick micro_300');
	t.is(await app.ask('#{window_bell_flag}'), '1');
	await app.press('!');
	await app.shows('alerts', 'micro_200 is non-finite', 'micro_300 is corrupt');
});

test('each new version of a forge repository lands as a row, and cannot be deleted', async t => {
	const run = makeRun(t);
	writeVersion(run.root, 1);
	const app = await openApp(t, run);
	await app.shows(row('manifest-000001.json', 'ok, sha256 · v1'));
	writeVersion(run.root, 2);
	await app.shows(row('manifest-000002.json', 'ok, sha256 .* v2'));
	await app.press('x');
	await app.shows('share their shards');
	await app.press('g', 'e', 'Enter');
	await app.shows('✔ export');
	t.deepEqual(readFloats(`${run.root}-exports/manifest-000002/model.safetensors`), {weight: [20, 20, 20, 20]});
});
