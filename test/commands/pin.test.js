import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {
	copyFixture, fingerprint, makeRun, runWith, writeSave,
} from '../helpers/saves.js';
import {ckptop, ckptopJson} from '../helpers/watcher.js';

const inodeOf = save => fs.statSync(path.join(save, 'weights_rank0.safetensors')).ino;
const places = ({root}, name = 'micro_100') => [path.join(root, name), path.join(`${root}-kept`, name)];

test('a pin is a copy beside the run that outlives the rotation', async t => {
	const run = runWith(t, 100);
	const [save, copy] = places(run);
	const before = fingerprint(run.root);
	t.like(await ckptopJson(run, 'pin', save), {dst: copy});
	t.deepEqual(fingerprint(run.root), before);
	t.not(inodeOf(copy), inodeOf(save));
	t.like(await ckptopJson(run, 'list', run.root), [{pinned: true}]);
	t.like(await ckptopJson(run, 'pin', save), {method: 'already'});

	fs.rmSync(save, {recursive: true});
	t.like(await ckptopJson(run, 'verify', copy), {status: 'ok', evidence: 'sha256'});
	t.like(await ckptop(run, 'pin', save, '--undo'), {code: 1});
	t.like(await ckptopJson(run, 'pin', save, '--undo', '--yes'), {was_only_copy: true});
	t.false(fs.existsSync(copy));
});

(fs.existsSync('/dev/shm') ? test : test.skip)('a copy on a tmpfs must leave the memory floor free', async t => {
	const run = runWith(t, 100);
	const [save, copy] = places(run);
	const inMemory = fs.mkdtempSync('/dev/shm/ckptop-test-');
	t.teardown(() => fs.rmSync(inMemory, {recursive: true}));
	const floor = ['--memory-floor', '1PB'];
	const outcomeOf = async (...words) => {
		const {stdout} = await ckptop(run, ...words, ...floor, '--json');
		return JSON.parse(stdout);
	};

	const refused = {code: 'not-enough-memory'};
	t.like(await outcomeOf('pin', save, '--kept-dir', inMemory), refused);
	await ckptopJson(run, 'pin', save);
	t.like(await outcomeOf('restore', copy, path.join(inMemory, 'run')), refused);
	t.like(await outcomeOf('pin', save, '--kept-dir', inMemory, '--allow-large'), {method: 'copy'});
});

test('only --link makes hard links', async t => {
	const run = runWith(t, 100);
	const [save, copy] = places(run);
	t.like(await ckptopJson(run, 'pin', save, '--link'), {method: 'link'});
	t.is(inodeOf(copy), inodeOf(save));
});

test('a pin of an earlier save of the same step is never replaced', async t => {
	const run = runWith(t, 100);
	const [save, copy] = places(run);
	await ckptop(run, 'pin', save);
	const before = fingerprint(copy);
	writeSave(run.root, 100, {value: 7});
	const {code, stderr} = await ckptop(run, 'pin', save);
	t.is(code, 1);
	t.regex(stderr, /holds another save of micro_100/);
	t.deepEqual(fingerprint(copy), before);
	t.like(await ckptopJson(run, 'list', run.root), [{pinned: false}]);
});

test('pinning one role of a verl save keeps the whole step', async t => {
	const run = makeRun(t);
	const [save, copy] = places(run, 'global_step_2');
	copyFixture('dtensor-verl/run/global_step_2', save);
	await ckptop(run, 'pin', path.join(save, 'actor'));
	const namesBelow = directory => fs.readdirSync(directory, {recursive: true}).toSorted();
	t.deepEqual(namesBelow(copy), namesBelow(save));
});

test('what cannot be pinned or released is refused, and nothing is left behind', async t => {
	const run = runWith(t, 100, [200, {fault: 'unfinished'}]);
	const refusals = [
		[['micro_200'], /is not complete/],
		[['micro_300'], /does not exist/],
		[['micro_100', '--undo'], /is not pinned/],
		[['micro_100', '--kept-dir', path.join(run.root, 'kept')], /lies in the run directory/],
	];
	await Promise.all(refusals.map(async ([[name, ...flags], cause]) => {
		const {code, stderr} = await ckptop(run, 'pin', path.join(run.root, name), ...flags);
		t.is(code, 1);
		t.regex(stderr, cause);
	}));
	t.false(fs.existsSync(`${run.root}-kept`));
	t.deepEqual(fs.readdirSync(run.root), ['micro_100', 'micro_200']);
});
