import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {openApp, row, terminalTest as test} from '../helpers/app.js';
import {
	copyFixture, makeRun, readFloats, runWith,
} from '../helpers/saves.js';
import {writeTree} from '../helpers/tree.js';

const exported = (run, name) => path.join(`${run.root}-exports`, name);
const readJson = file => JSON.parse(fs.readFileSync(file, 'utf8'));

async function openOn(t, fixture, name) {
	const run = makeRun(t);
	copyFixture(fixture, path.join(run.root, name));
	const app = await openApp(t, run, [], {height: 40});
	await app.shows(row(name, 'ok'));
	return {run, app};
}

test('the reshard wizard goes back a step and keeps what was typed', async t => {
	const {run, app} = await openOn(t, 'sharded/run/checkpoints/micro_2', 'micro_2');
	await app.press('s');
	await app.shows('Saved by 3 ranks', 'rank 1');
	await app.press('0');
	await app.shows('The world size is a whole number');
	await app.press('BSpace', '5');
	await app.shows('rank 4');
	await app.press('Enter', 'Right');
	await app.shows('[drop]', 'not lossless');
	await app.press('Escape');
	await app.shows(/World size +5/, '1 of 4');
	await app.press('Enter');
	await app.shows('[drop]');
	await app.press('Left', 'Enter');
	await app.shows('micro_2-ws5', '3 of 4');
	await app.press('Enter');
	await app.shows(/optimizer +│ exact/, '4 of 4');
	await app.press('Enter');
	await app.shows('✔ reshard micro_2: done');
	const manifest = readJson(exported(run, 'micro_2-ws5/manifest.json'));
	t.is(manifest.world_size, 5);
	t.is(Object.keys(manifest.optimizer_files).length, 5);
});

test('the wizard reshards every role of a verl save, with keys typed before the metadata is read', async t => {
	const {run, app} = await openOn(t, 'dtensor-verl/run/global_step_2', 'global_step_2');
	await app.press('s', '3', 'Enter', 'Enter', 'Enter');
	await app.shows(/rng +│ copied/);
	await app.press('Enter');
	await app.shows('✔ reshard');
	for (const role of ['actor', 'critic']) {
		t.true(fs.existsSync(exported(run, `global_step_2-ws3/${role}/model_world_size_3_rank_2.pt`)));
	}
});

test('the wizard asks no world size for a universal DeepSpeed checkpoint', async t => {
	const {run, app} = await openOn(t, 'deepspeed-zero2/run/global_step2', 'global_step2');
	await app.press('s');
	t.notRegex(await app.shows('[universal]', 'loads at any world size'), /▸ World size/);
	await app.press('Enter', 'Enter', 'Enter', 'Enter');
	await app.shows('✔ reshard');
	t.true(fs.existsSync(exported(run, 'global_step2-universal/latest_universal')));
});

test('the wizard offers Energon state only the sizes that divide its workers', async t => {
	const {run, app} = await openOn(t, 'energon-ranks/state', 'step_5');
	await app.press('s');
	await app.shows(/World size +\[1] +2 +4 *│/);
	await app.press('Left', 'Enter', 'Enter', 'Enter', 'Enter');
	await app.shows('✔ reshard');
	t.is(fs.readdirSync(exported(run, 'step_5-ws4')).length, 4);
});

test('three marked checkpoints are averaged, with a bar for each weight', async t => {
	const run = runWith(t, [100, {value: 6}], [200, {value: 12}], [300, {value: 1000}], [400, {value: 24}]);
	const app = await openApp(t, run);
	await app.shows(row('micro_200', 'ok'));
	await app.press('Space', 'j', 'Space', 'Space', 'a');
	await app.shows('average 3 checkpoints', /micro_100 +■+·* +33\.3%/);
	await app.press('Right');
	await app.shows(/micro_100 .* 16\.7%/, /micro_200 .* 33\.3%/, /micro_400 .* 50\.0%/);
	await app.press('Down', 'Down', 'Right', 'Right');
	await app.shows('[float32]');
	await app.press('Enter');
	await app.shows('✔ average');
	const {weight} = readFloats(exported(run, 'average-100-400-wma/model.safetensors'));
	t.deepEqual(weight.map(value => value.toFixed(4)), Array.from({length: 8}, () => '17.0000'));
});

test('a refusal appears in the form before anything starts, and overwriting asks first', async t => {
	const run = runWith(t, 100, 200);
	const app = await openApp(t, run);
	await app.shows(row('micro_100', 'ok'));
	await app.press('e', 'Enter');
	await app.shows('✔ export micro_200');

	await app.press('j', 'e', 'C-u');
	await app.type(`${run.root}/inside`);
	await app.shows('That is in the watched directory');
	await app.press('C-u');
	await app.type(`${run.root}-e\t\t`);
	await app.shows('run-exports/micro_200/', /✖ .*(exists|not empty)/s, 'try again');
	await app.press('Down', 'Down', 'Down', 'Down', 'Down', 'Right', 'Enter');
	await app.shows('Replace what is there?', '▸ Cancel');
	t.is(readFloats(exported(run, 'micro_200/model.safetensors')).weight[0], 102);
	await app.press('y');
	await app.shows('✔ export micro_100');
	t.is(readFloats(exported(run, 'micro_200/model.safetensors')).weight[0], 101);
});

test('a key that cannot act on a damaged checkpoint says why', async t => {
	const app = await openApp(t, runWith(t, 100, [200, {fault: 'flip'}]));
	await app.shows(row('micro_200', 'corrupt'));
	await app.press('e');
	t.notRegex(await app.shows('micro_200 is corrupt.'), /Destination/);
});

test('where sbatch is on the PATH, a form offers to run on Slurm', async t => {
	const run = runWith(t, 100);
	writeTree(run.home, {'bin/sbatch': '#!/bin/sh\necho "the queue is closed" >&2; exit 1\n'});
	fs.chmodSync(path.join(run.home, 'bin/sbatch'), 0o755);
	const app = await openApp(t, {...run, env: {...run.env, PATH: `${run.home}/bin:${process.env.PATH}`}}, [], {width: 160});
	await app.shows(row('micro_100', 'ok'));
	await app.press('e');
	t.notRegex(await app.shows('[here]', '$ ckptop export'), /--slurm/);
	await app.press('Up', 'Right');
	await app.shows('[run on Slurm]', '--slurm');
});
