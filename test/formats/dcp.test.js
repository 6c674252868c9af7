// The fixtures are described in test/fixtures/makers/variants.py.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {digested} from '../helpers/engine.js';
import {assemble, fixturePath, namesOf, reshard, verify} from '../helpers/formats.js';
import {described, f32, safetensors} from '../helpers/safetensors.js';
import {writeTree} from '../helpers/tree.js';
import {openCheckpoint, requireConvertible} from '#source/saves/open.js';

const variant = name => `dcp-variants/${name}`;
const copyOf = (t, name) => assemble(t, {'.': variant(name)});
const w = f32([4, 2], [0, 1, 2, 3, 4, 5, 6, 7]);
const b = f32([2], [1, 1]);
const firstProblem = source => openCheckpoint(source, {optimizer: true}).problems[0];

test('without collectives, the ranks\' own metadata is joined, and every rank must have it', async t => {
	const {source} = copyOf(t, 'no-collectives');
	t.deepEqual(await digested(openCheckpoint(source).weights), described({w, b}));

	fs.rmSync(path.join(source, '__1.metadata'));
	t.like(firstProblem(source), {status: 'incomplete', rank: 1});
	fs.rmSync(path.join(source, '__1_0.distcp'));
	t.like(firstProblem(source), {status: 'incomplete', tensor: 'model.w'});
});

test('a rank with nothing to save needs no file, and a file from an earlier, larger save adds no rank', t => {
	const {source} = copyOf(t, 'idle-rank');
	writeTree(source, {'__5_0.distcp': 'stale'});
	t.like(openCheckpoint(source), {problems: [], worldSize: 2});
});

test('an optimizer is found under any key, even below one called state', async t => {
	const {source, out} = copyOf(t, 'under-state');
	await reshard(source, out, {toSharded: true, worldSize: 3});
	const moments = openCheckpoint(out, {optimizer: true}).optimizer.map(({tensor}) => tensor);
	const expected = {'w.exp_avg': f32([4, 2], [0, 2, 4, 6, 8, 10, 12, 14]), 'b.exp_avg': f32([2], [2, 2])};
	t.deepEqual(await digested(moments), described(expected));
});

for (const [where, place] of [['in the same directory', '.'], ['in a directory below', 'optimizer']]) {
	for (const model of ['safetensors shards', 'a plain safetensors file']) {
		test(`an optimizer ${where} is read together with ${model}`, t => {
			const {source} = assemble(t, {[place]: variant('optimizer-only')});
			if (model === 'safetensors shards') {
				fs.cpSync(fixturePath(variant('shards')), source, {recursive: true});
			} else {
				writeTree(source, {'model.safetensors': safetensors({w})});
			}

			const {weights, optimizer} = openCheckpoint(source, {optimizer: true});
			t.deepEqual([namesOf(weights), optimizer.map(({parameter}) => parameter)], [['w'], ['w', 'b']]);

			const file = path.join(source, place, '__1_0.distcp');
			fs.truncateSync(file, 40);
			t.like(firstProblem(source), {status: 'incomplete', file});
		});
	}
}

test('safetensors shards must include every file number that their names count', t => {
	const {source} = copyOf(t, 'shards');
	for (const name of fs.readdirSync(source)) {
		fs.renameSync(path.join(source, name), path.join(source, name.replace('of-00001', 'of-00002')));
	}

	t.regex(firstProblem(source).message, /model-00002-of-00002\.safetensors is missing/);
});

const anHourAgo = new Date(Date.now() - 3_600_000);

/** Makes every file but one an hour old. */
function ageAllBut(source, recent) {
	for (const name of fs.readdirSync(source).filter(each => each !== recent)) {
		fs.utimesSync(path.join(source, name), anHourAgo, anHourAgo);
	}
}

test('a half-overwritten save is known by its ranks\' optimizer steps', t => {
	const {source} = assemble(t, {'.': variant('step-1'), '__1_0.distcp': variant('step-2/__1_0.distcp')});
	t.regex(firstProblem(source).message, /__1_0\.distcp is at optimizer step 2, but __2_0\.distcp is at step 1/);
	// Without the optimizer the steps are read only if the files' times are suspicious.
	t.deepEqual(openCheckpoint(source).problems, []);
	ageAllBut(source, '__1_0.distcp');
	t.is(openCheckpoint(source).problems[0].status, 'incomplete');
});

test('a late file counts as an overwrite, unless the steps show that it is from the same save', async t => {
	const withSteps = copyOf(t, 'step-1').source;
	ageAllBut(withSteps, '__1_0.distcp');
	t.like(openCheckpoint(withSteps), {problems: [], suspicions: []});

	const {source} = copyOf(t, 'under-state');
	ageAllBut(source, '__1_0.distcp');
	const {problems, suspicions, warnings} = openCheckpoint(source);
	t.deepEqual(problems, []);
	t.regex(suspicions[0].message, /__1_0\.distcp was written long after \.metadata/);
	t.deepEqual(warnings, [suspicions[0].message]);
	t.like(await verify(source), {status: 'incomplete'});
	t.throws(() => requireConvertible(openCheckpoint(source)), {code: 'incomplete'});
});

test('a slow but steady copy is not taken for an overwrite', t => {
	const {source} = copyOf(t, 'under-state');
	for (const [minute, name] of ['__0_0.distcp', '.metadata', '__1_0.distcp'].entries()) {
		const time = new Date(anHourAgo.getTime() + (minute * 60_000));
		fs.utimesSync(path.join(source, name), time, time);
	}

	t.like(openCheckpoint(source), {problems: [], suspicions: []});
});

test('step counters that were damaged in place are corrupt, and not taken for an overwrite', async t => {
	const {source} = copyOf(t, 'step-1');
	const file = path.join(source, '__1_0.distcp');
	const [one, two] = [1, 2].map(value => f32([], [value]).data.toString('latin1'));
	fs.writeFileSync(file, fs.readFileSync(file, 'latin1').replaceAll(`${one}PK`, `${two}PK`), 'latin1');
	ageAllBut(source, '__1_0.distcp');
	t.like(await verify(source), {status: 'corrupt'});
});

test('metadata that was never renamed into place shows an interrupted overwrite', t => {
	const {source} = assemble(t, {'.': variant('step-1'), '.metadata.tmp': variant('step-2/.metadata')});
	t.like(firstProblem(source), {status: 'incomplete', file: path.join(source, '.metadata.tmp')});

	const perRank = copyOf(t, 'no-collectives').source;
	writeTree(perRank, {'__1.metadata.tmp': ''});
	t.like(firstProblem(perRank), {status: 'incomplete', file: path.join(perRank, '__1.metadata.tmp')});
});

test('a NaN in the padding of Megatron\'s buckets is ignored, and one in a parameter\'s state is not', async t => {
	t.like(await verify(fixturePath(variant('megatron-padding'))), {status: 'ok'});
	t.like(await verify(fixturePath(variant('megatron-nan'))), {status: 'non-finite'});
});

test('Megatron\'s common state and its metadata.json must be whole', t => {
	const damages = [
		['common.pt', file => fs.rmSync(file)],
		['common.pt', file => fs.truncateSync(file, 200)],
		['metadata.json', file => fs.truncateSync(file, 5)],
	];
	for (const [name, damage] of damages) {
		const {source} = copyOf(t, 'megatron-padding');
		damage(path.join(source, name));
		t.like(firstProblem(source), {status: 'incomplete', file: path.join(source, name)});
	}
});
