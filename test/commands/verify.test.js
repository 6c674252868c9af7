import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {copyOfFixture, fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';

const fileOf = (t, tensors) => path.join(makeTree(t, {'w.safetensors': safetensors(tensors)}), 'w.safetensors');

test('each rank gets a line, and only --quick misses a flipped bit', async t => {
	const {source} = copyOfFixture(t, 'sharded');
	const file = path.join(source, 'weights_rank1.safetensors');
	const bytes = fs.readFileSync(file);
	bytes[bytes.length - 4] ^= 1;
	fs.writeFileSync(file, bytes);
	const {code, stdout} = await ckptop(['verify', source]);
	t.is(code, 1);
	const fault = 'weights_rank1.safetensors has a wrong SHA-256';
	t.regex(stdout, new RegExp(`^rank 0: OK\nrank 1: ${fault}.*\nrank 2: OK\n.*: corrupt\n$`, 's'));
	t.like(await ckptopJson(['verify', source, '--quick']), {status: 'ok', evidence: 'structure'});
});

test('the statistics leave out an Inf, which is only a warning', async t => {
	const file = fileOf(t, {a: f32([3], [3, -4, Infinity]), b: f32([1], [12])});
	const verdict = await ckptopJson(['verify', file, '--statistics']);
	t.like(verdict, {status: 'ok', norm: 13, statistics: {a: {norm: 5, max_abs: 4, inf: 1}}});
	t.regex(verdict.warnings[0], /infinite values in a/);
});

test('the signature is the same only for the same weights', async t => {
	const files = [[1, 2], [1, 2], [2, 1]].map(values => fileOf(t, {a: f32([2], values)}));
	const {stdout} = await ckptop(['verify', ...files, '--json']);
	const verdicts = stdout.trim().split('\n').map(line => JSON.parse(line));
	t.deepEqual(verdicts.map(({signature}) => signature === verdicts[0].signature), [true, true, false]);
});

test('one source that is absent does not stop the others', async t => {
	const sources = [path.join(makeTree(t), 'absent'), fixture('hf-bin').source, fixture('dcp-2d').source];
	const {code, stdout, stderr} = await ckptop(['verify', ...sources, '--json']);
	t.is(code, 1);
	t.regex(stderr, /absent does not exist/);
	const results = stdout.trim().split('\n').map(line => JSON.parse(line));
	t.like(results, [{code: 'not-found'}, {status: 'ok'}, {status: 'ok'}]);
});

test('the text says what is unchecked and whether the save resumes, and ends with the verdict', async t => {
	const model = makeTree(t, {'model.safetensors': safetensors({a: f32([1], [1])}), 'notes.md': ''});
	const {stdout} = await ckptop(['verify', model, fixture('hf-trainer').source]);
	t.deepEqual(stdout.trim().split('\n').filter(line => !line.startsWith('Every file is complete')), [
		'unchecked: notes.md',
		'weights only: resuming would also need optimizer state',
		`${model}: ok, by structure`,
		'resumable: it has all that its trainer needs to go on',
		`${fixture('hf-trainer').source}: ok, by structure`,
	]);
});

test('inspect describes a cut checkpoint, and says what is wrong with it', async t => {
	const {source, weights} = copyOfFixture(t, 'dcp-2d');
	fs.truncateSync(path.join(source, '__1_0.distcp'), 100);
	const {tensors, problem} = await ckptopJson(['inspect', source]);
	t.is(tensors, Object.keys(weights).length);
	t.regex(problem, /__1_0\.distcp is 100 bytes, but \.metadata says/);
});
