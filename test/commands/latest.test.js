import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {readFloats, runWith, writeSave} from '../helpers/saves.js';
import {ckptop, ckptopJson} from '../helpers/watcher.js';

test('latest passes over a flipped bit, a NaN and an unfinished save, and says why', async t => {
	const run = runWith(t, 100, 200, [300, {fault: 'flip'}], [400, {fault: 'nan'}], [500, {fault: 'unfinished'}]);
	const {code, stdout, stderr} = await ckptop(run, 'latest', run.root);
	t.is(code, 0);
	t.is(stdout, `${path.join(run.root, 'micro_200')}\n`);
	t.regex(stderr, /micro_500.*manifest\.json.*\n.*micro_400.*NaN.*\n.*micro_300.*weights_rank1/);
	const rows = await ckptopJson(run, 'list', run.root);
	t.deepEqual(rows.map(row => row.status), ['unchecked', 'ok', 'corrupt', 'non-finite', 'stalled']);
});

test('latest exits 1 with nothing on stdout when no checkpoint verifies', async t => {
	const run = runWith(t, [100, {fault: 'flip'}]);
	const {code, stdout, stderr} = await ckptop(run, 'latest', run.root);
	t.deepEqual([code, stdout], [1, '']);
	t.regex(stderr, /holds no checkpoint that verifies/);
});

test('a stored verdict lapses when a file changes', async t => {
	const run = runWith(t, 100, 200);
	t.like(await ckptopJson(run, 'latest', run.root), {name: 'micro_200', evidence: 'sha256'});
	writeSave(run.root, 200, {fault: 'flip'});
	t.like(await ckptopJson(run, 'latest', run.root), {name: 'micro_100'});
});

test('verify stores its verdict, but not that of a quick check', async t => {
	const run = runWith(t, 100, 200);
	await ckptop(run, 'verify', path.join(run.root, 'micro_100'));
	await ckptop(run, 'verify', path.join(run.root, 'micro_200'), '--quick');
	const rows = await ckptopJson(run, 'list', run.root);
	t.like(rows, [{status: 'ok'}, {status: 'unchecked'}]);
	t.is(rows[0].norm.toFixed(3), Math.sqrt(4 + (8 * (101 ** 2))).toFixed(3));
});

test('a writer that meets damage names the newest good checkpoint', async t => {
	const run = runWith(t, 100, [200, {fault: 'flip'}]);
	await ckptop(run, 'latest', run.root);
	const {code, stderr} = await ckptop(run, 'export', path.join(run.root, 'micro_200'), path.join(run.home, 'out'));
	t.is(code, 1);
	t.regex(stderr, /The newest good checkpoint is micro_100\./);
});

test('export refuses a NaN, and names the newest good save', async t => {
	const run = runWith(t, 100, [200, {fault: 'nan'}]);
	await ckptop(run, 'verify', path.join(run.root, 'micro_100'));
	const {code, stderr} = await ckptop(run, 'export', path.join(run.root, 'micro_200'), path.join(run.home, 'out'));
	t.is(code, 1);
	t.regex(stderr, /NaN[^]*The newest good checkpoint is micro_100\./);
});

test('average --run takes the last that verify, so many steps apart', async t => {
	const run = runWith(t, 100, 200, 300, 400, [500, {fault: 'nan'}], 600, [700, {fault: 'flip'}]);
	const selection = ['--run', run.root, '--last', '3', '--every', '200'];
	const result = await ckptopJson(run, 'average', ...selection, '--output', path.join(run.home, 'mean'));
	const provenance = JSON.parse(fs.readFileSync(path.join(result.dst, 'avg_provenance.json'), 'utf8'));
	t.deepEqual(provenance.source_checkpoints, [200, 400, 600].map(step => path.join(run.root, `micro_${step}`)));
});

test('average --run refuses when fewer verify than were asked for', async t => {
	const run = runWith(t, 100, 200, [300, {fault: 'nan'}]);
	const output = path.join(run.home, 'mean');
	const {code, stderr} = await ckptop(run, 'average', '--run', run.root, '--last', '3', '--output', output);
	t.is(code, 1);
	t.regex(stderr, /only 2/i);
});

test('export takes the best or the newest of the saves that verify', async t => {
	const run = runWith(t, [100, {loss: 3}], [200, {loss: 2}], [300, {loss: 4}], [400, {loss: 1, fault: 'flip'}]);
	await Promise.all([[['--best', '--metric', 'loss'], 200], [['--latest'], 300]].map(async ([choice, step]) => {
		const out = path.join(run.home, `model-${step}`);
		t.like(await ckptopJson(run, 'export', run.root, out, ...choice), {src: path.join(run.root, `micro_${step}`)});
		t.is(readFloats(path.join(out, 'model.safetensors')).weight[0], 100 + (step / 100));
	}));
});
