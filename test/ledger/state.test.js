import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {latestOf, listOf} from '../helpers/runs.js';
import {rot, rotTime, runWith, writeSave} from '../helpers/saves.js';
import {ckptop, ckptopJson, startWatcher} from '../helpers/watcher.js';
import {storedVerdict, verifyAndStore} from '#source/runs/verify-save.js';

function stateFiles({env}) {
	const home = env.XDG_STATE_HOME;
	const paths = fs.readdirSync(home, {recursive: true}).map(name => path.join(home, name));
	return paths.filter(file => fs.statSync(file).isFile());
}

/** Makes writes to the state directory fail in this process. Permissions would not stop root. */
function refuseWrites(t, code) {
	const {writeFile} = fs.promises;
	fs.promises.writeFile = async file => {
		await writeFile(file, code === 'ENOSPC' ? '{"vers' : '');
		throw Object.assign(new Error(code), {code});
	};

	t.teardown(() => {
		fs.promises.writeFile = writeFile;
	});
}

function useStateOf(t, {env}) {
	const before = process.env.XDG_STATE_HOME;
	process.env.XDG_STATE_HOME = env.XDG_STATE_HOME;
	t.teardown(() => {
		process.env.XDG_STATE_HOME = before;
	});
}

for (const code of ['ENOSPC', 'EROFS']) {
	test.serial(`after ${code} the verdict is still given, and no older one outlives it`, async t => {
		const run = runWith(t, 100);
		const save = path.join(run.root, 'micro_100');
		useStateOf(t, run);
		await verifyAndStore(save, {}, {jobs: 1});
		t.like(await storedVerdict(save), {status: 'ok'});

		const file = path.join(save, 'weights_rank1.safetensors');
		fs.utimesSync(file, rotTime, rotTime);
		await verifyAndStore(save, {}, {jobs: 1});
		rot(file);
		t.like(await storedVerdict(save), {status: 'ok'});

		refuseWrites(t, code);
		const verdict = await verifyAndStore(save, {}, {jobs: 1});
		t.is(verdict.status, 'corrupt');
		t.regex(verdict.warnings.at(-1), new RegExp(`could not be stored.*${code}`));
		t.is(await storedVerdict(save), undefined);
		t.deepEqual(stateFiles(run).filter(name => name.endsWith('.tmp')), []);
	});
}

for (const [fault, damage] of Object.entries({
	'cut short': text => text.slice(0, 30),
	'of a later version': text => text.replace('"version":2', '"version":3'),
	'of the wrong shape': text => text.replace('"problems":[]', '"problems":7'),
})) {
	test.serial(`a record that is ${fault} counts as none, and is written again`, async t => {
		const run = runWith(t, 100);
		useStateOf(t, run);
		await latestOf(run.root);
		for (const file of stateFiles(run)) {
			fs.writeFileSync(file, damage(fs.readFileSync(file, 'utf8')));
		}

		t.like(await listOf(run.root), [{status: 'unchecked'}]);
		t.like(await latestOf(run.root), {name: 'micro_100'});
		t.like(await listOf(run.root), [{status: 'ok'}]);
	});
}

test.serial('with no usable state directory, the watcher verifies each save once and prune still works', async t => {
	const run = runWith(t, 100);
	fs.writeFileSync(run.env.XDG_STATE_HOME, 'a file, so that nothing can be made below it');
	const watcher = startWatcher(t, run);
	await watcher.event({name: 'micro_100', status: 'ok'});
	writeSave(run.root, 200);
	await watcher.event({name: 'micro_200', status: 'ok'});
	t.is(watcher.matching({name: 'micro_100', status: 'ok'}).length, 1);
	await watcher.stop();
	t.like(await ckptopJson(run, 'prune', run.root, '--keep-last', '1', '--yes'), {deleted: [{name: 'micro_100'}]});
});

test.serial('a watcher takes up the verdict of another ckptop', async t => {
	const run = runWith(t, [100, {fault: 'flip'}], 200, 300, 400);
	const watcher = startWatcher(t, run);
	await watcher.event({name: 'micro_100', status: 'unchecked'});
	await ckptop(run, 'verify', path.join(run.root, 'micro_100'));
	await watcher.event({name: 'micro_100', status: 'corrupt'});
	t.deepEqual(watcher.matching({name: 'micro_100', status: 'verifying'}), []);
});
