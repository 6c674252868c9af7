// The app with the real watcher and the real commands, whose results the tests in test/ui only imitate.
import fs from 'node:fs';
import path from 'node:path';
import {openApp, row, terminalTest as test} from '../helpers/app.js';
import {
	copyFixture, fingerprint, makeRun, readFloats, rot, rotTime, runWith, writeSave, writeVersion,
} from '../helpers/saves.js';

const exported = (run, name) => path.join(`${run.root}-exports`, name);
const weightIn = (run, name) => readFloats(exported(run, `${name}/model.safetensors`)).weight;

test('a checkpoint lands in a directory made late, is seen writing and then ok, and is exported', async t => {
	const run = makeRun(t);
	fs.rmdirSync(run.root);
	const app = await openApp(t, run);
	await app.shows('which does not exist');
	writeSave(run.root, 100, {fault: 'unfinished'});
	await app.shows(row('micro_100', '◌ writing'));
	writeSave(run.root, 100);
	await app.shows(row('micro_100', '✔ ok'), 'newest good: micro_100');

	const before = fingerprint(run.root);
	await app.press('e');
	await app.shows('run-exports/micro_100', '2 tensors', '$ ckptop export', 'model.safetensors');
	await app.press('Enter');
	await app.shows('✔ export micro_100: done');
	const expected = {bias: [1, 1, 1, 1], weight: Array.from({length: 8}, () => 101)};
	t.deepEqual(readFloats(exported(run, 'micro_100/model.safetensors')), expected);
	t.deepEqual(fingerprint(run.root), before);
});

test('details, diff, average and an overwrite show and write what the commands give', async t => {
	const run = runWith(t, [100, {value: 6}], [200, {value: 12}], [400, {value: 24}]);
	const app = await openApp(t, run);
	await app.shows(row('micro_400', 'ok'), row('micro_200', 'ok'), row('micro_100', 'ok'));
	await app.press('Enter', 'Left');
	await app.shows(/bias +F32 +\[4] +4 +2\.000 +0% +1\.00/, /weight .* \+100%/);
	await app.press('Escape', 'd');
	await app.shows('1 of 2 tensors differ', /weight +1\.00 +12\.0/);

	await app.press('Escape', 'a', 'Right', 'Enter');
	await app.shows('✔ average');
	const averaged = weightIn(run, 'average-100-400-wma').map(value => value.toFixed(4));
	t.deepEqual(averaged, Array.from({length: 8}, () => '17.0000'));

	await app.press('e', 'C-w', 'a', 'Tab');
	await app.shows('average-100-400-wma/', /✖ .*(exists|not empty).*"Overwrite"/s, 'try again');
	// From the top, since a host that has Slurm shows one more field below it.
	await app.press('Down', 'Down', 'Down', 'Down', 'Down', 'Down', 'Right', 'Enter');
	await app.shows('Replace what is there?', '▸ Cancel');
	t.is(Math.round(weightIn(run, 'average-100-400-wma')[0]), 17);
	await app.press('y');
	await app.shows('✔ export micro_400');
	t.is(weightIn(run, 'average-100-400-wma')[0], 24);
});

test('p pins and releases, x never deletes the last good checkpoint, and v finds rot', async t => {
	const run = runWith(t, 100, 200);
	const file = path.join(run.root, 'micro_200/weights_rank0.safetensors');
	fs.utimesSync(file, rotTime, rotTime);
	const app = await openApp(t, run);
	await app.shows(row('micro_200', 'ok'), row('micro_100', 'ok'));
	await app.press('p');
	await app.shows(row('micro_200', 'pinned'));
	t.true(fs.existsSync(`${run.root}-kept/micro_200`));
	await app.press('p');
	await app.shows('unpin micro_200: done');
	await app.loses('pinned');
	t.false(fs.existsSync(`${run.root}-kept/micro_200`));

	await app.press('j', 'x');
	await app.shows('Delete micro_100?');
	await app.press('y');
	await app.shows('delete micro_100: done', '1 of 1');
	await app.press('x');
	await app.shows('Nothing can be deleted', 'micro_200 is kept');
	t.deepEqual(fs.readdirSync(run.root), ['micro_200']);

	// It leaves the size and the time as they were.
	rot(file);
	await app.press('Escape', 'v');
	t.notRegex(await app.shows(row('micro_200', 'corrupt'), 'none verified'), /resume from|newest good/);
});

test('a pin stays in the list when its save goes, and can be exported and released', async t => {
	const run = runWith(t, 100, 200);
	const app = await openApp(t, run);
	await app.shows(row('micro_200', 'ok'), row('micro_100', 'ok'));
	await app.press('j', 'p');
	await app.shows(row('micro_100', 'pinned'));
	fs.rmSync(path.join(run.root, 'micro_100'), {recursive: true});
	await app.shows(row('micro_100', 'only its pin is left'));
	await app.press('G', 'e', 'Enter');
	await app.shows('✔ export micro_100');
	t.is(weightIn(run, 'micro_100')[0], 101);
	await app.press('p');
	await app.shows('Delete the only copy of micro_100?');
	await app.press('y');
	await app.shows('1 of 1');
	t.false(fs.existsSync(`${run.root}-kept/micro_100`));
});

test('a cancelled export leaves nothing, and a save deleted in mid-verify was rotated away, not corrupt', async t => {
	const run = runWith(t, 100, [200, {rows: 4_000_000}]);
	const app = await openApp(t, run, ['--max-rate', '500KB']);
	await app.shows(row('micro_200', 'verifying [1-9]'));
	await app.press('e', 'Enter');
	await app.shows(/export micro_200 .*\d+% .*left/);
	await app.press('J', 'x');
	await app.shows(/export +micro_200 .*cancelled/);
	t.false(fs.existsSync(`${run.root}-exports`));

	fs.rmSync(path.join(run.root, 'micro_200'), {recursive: true});
	await app.shows(/verify +micro_200 .*cancelled: it was rotated away/);
	await app.press('Escape');
	t.notRegex(await app.shows(row('micro_100', 'ok')), /micro_200|▲/);
	t.is(await app.ask('#{window_bell_flag}'), '0');
});

test('the wizard reshards a save of each kind', async t => {
	const run = makeRun(t);
	const fixtures = {
		micro_2: 'sharded/run/checkpoints/micro_2',
		global_step_2: 'dtensor-verl/run/global_step_2',
		global_step2: 'deepspeed-zero2/run/global_step2',
		step_5: 'energon-ranks/state',
	};
	for (const [name, fixture] of Object.entries(fixtures)) {
		copyFixture(fixture, path.join(run.root, name));
	}

	const app = await openApp(t, run);
	await app.shows('4 of 4');
	async function reshard(name, ...sizeKeys) {
		await app.type(`/${name}`);
		await app.press('Enter', 's', ...sizeKeys, 'Enter', 'Enter', 'Enter', 'Enter');
		await app.shows(`✔ reshard ${name}: done`, 'Nothing is needed first');
		await app.press('Escape');
		await app.loses('Nothing is needed first');
		await app.press('Escape');
		await app.shows('4 of 4');
	}

	await reshard('micro_2', '5');
	const manifest = JSON.parse(fs.readFileSync(exported(run, 'resumed-2-ws5/micro_2/manifest.json'), 'utf8'));
	t.is(manifest.world_size, 5);
	t.is(Object.keys(manifest.optimizer_files).length, 5);

	await reshard('global_step_2', '3');
	for (const role of ['actor', 'critic']) {
		t.true(fs.existsSync(exported(run, `resumed-2-ws3/global_step_2/${role}/model_world_size_3_rank_2.pt`)));
	}

	await reshard('global_step2');
	t.true(fs.existsSync(exported(run, 'resumed-2-ws2/latest_universal')));

	await reshard('step_5', 'Left');
	t.is(fs.readdirSync(exported(run, 'resumed-5-ws4/step_5')).length, 4);
});

test('each new version of a forge repository lands as a row, even with no filesystem events', async t => {
	const run = makeRun(t);
	const [deaf, asked] = ['deaf.cjs', 'asked'].map(name => path.join(run.home, name));
	fs.writeFileSync(deaf, `
		const fs = require('node:fs');
		fs.watch = () => {
			fs.writeFileSync(${JSON.stringify(asked)}, '');
			return Object.assign(new (require('node:events'))(), {close() {}});
		};
		require('node:module').syncBuiltinESMExports();
	`);
	writeVersion(run.root, 1);
	const app = await openApp(t, {...run, env: {...run.env, NODE_OPTIONS: `--require ${deaf}`}}, [], {width: 130});
	await app.shows(row('manifest-000001.json', 'ok.* v1'));
	writeVersion(run.root, 2);
	await app.shows(row('manifest-000002.json', 'ok.* v2'));
	t.true(fs.existsSync(asked));
	await app.press('e', 'Enter');
	await app.shows('✔ export');
	t.deepEqual(weightIn(run, 'manifest-000002'), [20, 20, 20, 20]);
});
