import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {editArchive, fingerprint, load} from '../helpers/archives.js';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {planReshard, reshard} from '../helpers/formats.js';
import {copyOfFixture, fixture, snapshot} from '../helpers/scratch.js';
import {writeTree} from '../helpers/tree.js';
import {attribute} from '#source/formats/codecs/pickle/values.js';

const filesIn = directory => fs.readdirSync(directory).map(name => path.join(directory, name));
const workersOf = state => attribute(state, 'worker_states').map(worker => fingerprint(worker));
const redist = (sources, out, size) => ['redist', ...sources, out, '--new-world-size', size];

test('info describes the ranks, from the files or their directory', async t => {
	const {source, kind, workers_per_rank, micro_batch_size, next_worker_ids} = fixture('energon-ranks');
	const expected = {kind, workers_per_rank, micro_batch_size, next_worker_ids, valid_world_sizes: [1, 2, 4]};
	t.like(await ckptopJson(['info', ...filesIn(source)]), expected);
	t.like(await ckptopJson(['info', source]), expected);
});

test('workers are divided among the ranks in order, and the files\' names keep their leading zeros', async t => {
	const {source, out} = copyOfFixture(t, 'energon-ranks');
	const result = await ckptopJson(redist(filesIn(source), out, 4));
	t.like(result, {num_workers: 1, components: {dataloader: 'reset'}});
	t.regex(result.notes.join(' '), /num_workers=1.*next_worker_id was not 0/);
	t.deepEqual(fs.readdirSync(out), ['state_00.pt', 'state_01.pt', 'state_02.pt', 'state_03.pt']);
	const workersIn = directory => filesIn(directory).flatMap(file => workersOf(load(file)));
	t.deepEqual(workersIn(out), workersIn(source));
	t.deepEqual(filesIn(out).map(file => attribute(load(file), 'next_worker_id')), [0, 0, 0, 0]);
});

test('Megatron\'s wrapper keeps its other keys, down to a single file and back', async t => {
	const {source, out} = copyOfFixture(t, 'energon-megatron');
	await ckptopJson(redist([source], out, 1));
	await ckptopJson(redist(filesIn(out), `${out}2`, 2));
	t.deepEqual(fs.readdirSync(`${out}2`), fs.readdirSync(source));
	t.deepEqual(filesIn(`${out}2`).map(file => load(file).get('iteration')), [2, 2]);
});

test('a global file stays one file', async t => {
	const {source, out} = copyOfFixture(t, 'energon-global');
	await reshard(source, out, {worldSize: 1});
	const allWorkers = load(filesIn(source)[0]).flatMap(state => workersOf(state));
	t.deepEqual(load(path.join(out, 'dataloader.pt')).map(state => workersOf(state)), [allWorkers]);
});

test('redist adds to a directory, and --overwrite replaces only its own files', async t => {
	const {source, out} = copyOfFixture(t, 'energon-ranks');
	writeTree(out, {'model.pt': 'the model'});
	await ckptopJson(redist([source], out, 4));
	const before = snapshot(out);
	await refuses(t, redist([source], out, 2), /already exist.*--overwrite/);
	const {warnings} = await ckptopJson([...redist([source], out, 2), '--overwrite']);
	const unchanged = Object.keys(before).filter(name => snapshot(out)[name] === before[name]);
	t.deepEqual(unchanged, ['model.pt', 'state_02.pt', 'state_03.pt']);
	t.regex(warnings[0], /other dataloader state.*state_02\.pt, state_03\.pt/);
});

test('state inside a checkpoint is redistributed with it', async t => {
	const {source, out} = copyOfFixture(t, 'dtensor-verl');
	fs.cpSync(fixture('energon-ranks').source, path.join(source, 'loader'), {recursive: true});
	t.throws(() => planReshard(source, {worldSize: 3}), {message: /may be 1, 2, 4/});
	t.like(await reshard(source, out, {worldSize: 4}), {num_workers: 1, components: {dataloader: 'reset'}});
	t.is(fs.readdirSync(path.join(out, 'loader')).length, 4);
});

const rename = name => async file => fs.renameSync(file, path.join(path.dirname(file), name));
const removeWorker = async file => editArchive(file, state => attribute(state, 'worker_states').pop());
const replaceWithWeights = async file => fs.copyFileSync(fixture('torch-cuda').source, file);
const faults = [
	['a gap in the names', rename('state_02.pt'), /state_01\.pt is missing/],
	['names that differ in more than a number', rename('state_01_2.pt'), /differ in one number only/],
	['unequal worker counts', removeWorker, /2 on rank 0, and 1 on rank 1/],
	['another kind of pickle', replaceWithWeights, /state_01\.pt is not Energon/],
];

for (const [title, spoil, message] of faults) {
	test(`redist refuses ${title}`, async t => {
		const {source, out} = copyOfFixture(t, 'energon-ranks');
		await spoil(filesIn(source)[1]);
		await refuses(t, redist(filesIn(source), out, 1), message);
	});
}

test('redist refuses state without workers, and off a terminal it needs the size', async t => {
	const {source, out} = copyOfFixture(t, 'energon-no-workers');
	await refuses(t, redist([source], out, 1), /num_workers=0/);
	await refuses(t, ['redist', fixture('energon-ranks').source, out], /--new-world-size N.*1, 2, 4/, {code: 2});
});
