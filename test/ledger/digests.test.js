import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import {crc32} from 'node:zlib';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {fixturePath} from '../helpers/formats.js';
import {runParts, savePlan} from '../helpers/parts.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {allFixtures} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {verifyWithDigests} from '#source/models/examine/digests.js';

async function assertTrueDigests(t, source, jobs) {
	const {digests} = await verifyWithDigests(source, {}, {jobs});
	for (const file of digests.files) {
		t.is(file.crc32, crc32(fs.readFileSync(file.path)), file.path);
	}

	return digests.files.map(file => path.basename(file.path)).toSorted();
}

test('a digest is the CRC-32 of the whole file, whatever its format and the number of workers', async t => {
	const names = /^(?:hf-|torch-(?:legacy|no-crc|views)|dcp-(?:safetensors|flat))/;
	const fixtures = allFixtures().filter(({name}) => names.test(name));
	const checks = fixtures.map(async ({source}, index) => assertTrueDigests(t, source, 1 + (index % 2)));
	const digested = await Promise.all(checks);
	t.true(['.metadata', 'config.json', 'model.safetensors'].every(name => digested.flat().includes(name)));
	t.false(digested.flat().some(name => name.endsWith('.distcp')), 'a file with CRCs needs no digest');
	t.not(await assertTrueDigests(t, fixturePath('torch-legacy'), 1).then(({length}) => length), 0);
});

test('a tensor that several workers share, and one that is scanned by expert, are digested too', async t => {
	const data = Buffer.alloc((2 ** 24) + 5, 'a pattern of odd length');
	const tensors = {long: {dtype: 'U8', shape: [data.length], data}, experts: f32([2, 1, 2], [1, 2, 3, 4])};
	const home = makeTree(t, {'model.safetensors': safetensors(tensors)});
	t.deepEqual(await assertTrueDigests(t, home, 2), ['model.safetensors']);
});

const writtenAt = 1_700_000_000.5;

function writeFile(file, contents, time = writtenAt) {
	fs.mkdirSync(path.dirname(file), {recursive: true});
	fs.writeFileSync(file, contents);
	fs.utimesSync(file, time, time);
}

// The last value lies outside the sample that a save's identity is made from.
const weights = last => safetensors({w: f32([8192], [...Array.from({length: 8191}, () => 1), last])});

/** A run with one save, and a state directory of its own. */
function scene(t) {
	const home = makeTree(t);
	const save = path.join(home, 'run/step_10');
	writeFile(path.join(save, 'model.safetensors'), weights(1));
	writeFile(path.join(save, 'config.json'), '{"n": 1}');
	const env = {XDG_STATE_HOME: path.join(home, 'state')};
	const verify = async (source, code = 0) => ckptopJson(['verify', source], {env, code});
	return {home, save, env, verify};
}

const changes = [['model.safetensors', weights(1), weights(2)], ['config.json', '{"n": 1}', '{"n": 3}']];

for (const [file, good, bad] of changes) {
	test(`other bytes in ${file} under the same size and time stay corrupt, until it is restored`, async t => {
		const {save, verify} = scene(t);
		await verify(save);
		writeFile(path.join(save, file), bad);
		t.like(await verify(save, 1), {status: 'corrupt', resumable: false, problems: [{file}]});
		t.like(await verify(save, 1), {status: 'corrupt'});
		writeFile(path.join(save, file), good);
		t.like(await verify(save), {status: 'ok'});
	});
}

test('a file that was rewritten gets a new digest', async t => {
	const {save, verify} = scene(t);
	await verify(save);
	writeFile(path.join(save, 'model.safetensors'), weights(2), writtenAt + 1);
	t.like(await verify(save), {status: 'ok'});
	writeFile(path.join(save, 'model.safetensors'), weights(1), writtenAt + 1);
	t.like(await verify(save, 1), {status: 'corrupt'});
});

test('the bytes of a damaged save are no reference', async t => {
	const {save, verify} = scene(t);
	writeFile(path.join(save, 'model.safetensors'), weights(Number.NaN));
	t.like(await verify(save, 1), {status: 'non-finite'});
	writeFile(path.join(save, 'model.safetensors'), weights(1));
	t.like(await verify(save), {status: 'ok'});
});

for (const [from, to, moved] of [['run', 'renamed', 'renamed/step_10'], ['run/step_10', 'run/best', 'run/best']]) {
	test(`the digests follow ${from} to ${to}`, async t => {
		const {home, save, verify} = scene(t);
		await verify(save);
		fs.renameSync(path.join(home, from), path.join(home, to));
		writeFile(path.join(home, moved, 'model.safetensors'), weights(2));
		t.like(await verify(path.join(home, moved), 1), {status: 'corrupt'});
		t.like(await verify(path.join(home, moved), 1), {status: 'corrupt'});
	});
}

test('another run\'s save with the same names, sizes and times is not compared', async t => {
	const {home, save, verify} = scene(t);
	await verify(save);
	writeFile(path.join(home, 'other/step_10/model.safetensors'), weights(2));
	t.like(await verify(path.join(home, 'other/step_10')), {status: 'ok'});
});

test('a verification in parts compares with the same digests', async t => {
	const {home, save, env, verify} = scene(t);
	const inParts = async code => {
		const {plan, missing} = await savePlan(['verify', save, '--plan-home', path.join(home, 'plans')]);
		await runParts(plan, missing);
		return ckptopJson(['finish', plan], {env, code});
	};

	await verify(save);
	t.like(await inParts(0), {status: 'ok'});
	writeFile(path.join(save, 'model.safetensors'), weights(2));
	t.like(await inParts(1), {status: 'corrupt'});
});
