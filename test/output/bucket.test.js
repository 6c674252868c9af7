// Whole commands, from a bucket and to one.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {inTurn, refusal, run, succeed, verdictOf} from '../faults/helpers/in-process.js';
import {filesOf, sample, sampleNames} from '../faults/helpers/samples.js';
import {allOrSampled, range, sampleOf} from '../faults/helpers/sampling.js';
import {writers} from '../faults/helpers/scene.js';
import {snapshot} from '../helpers/scratch.js';
import {openUploadsIn, startBucket} from '../storage/helpers/bucket.js';
import {abortPending} from '#source/storage/s3/transaction.js';
import {commitToBucket, copyIntoBucket, uploadPending} from '#source/output/bucket.js';
import {textOutput} from '#source/engine/plan.js';
import {describeFile, refresh, writeFile} from '#source/storage/files.js';
import {join} from '#source/storage/location.js';

const bucket = await startBucket();

async function uploaded(t, name) {
	const copy = sample(t, name);
	const root = await bucket.upload(copy.root);
	return {...copy, url: join(root, path.relative(copy.root, copy.source)), rootUrl: root};
}

// These files record when and from where they were made.
const receipt = /(?:^|\/)(?:manifest|avg_provenance)\.json$/;
const withoutReceipts = files => Object.entries(files).map(entry => receipt.test(entry[0]) ? entry[0] : entry);

for (const name of sampleNames) {
	test.serial(`${name} is verified and exported from a bucket as from a disk`, async t => {
		const {source, url, out} = await uploaded(t, name);
		const verdicts = await inTurn([source, url], verdictOf);
		t.like(verdicts[1], {status: 'ok', evidence: verdicts[0].evidence});
		// Dataloader state has no weights to export.
		const words = name.startsWith('energon') ? ['reshard', '--world-size', 1] : ['export'];
		await succeed([...words, source, out]);
		const {log} = await bucket.during([], async () => succeed([...words, url, `${out}-from-bucket`]));
		t.deepEqual(snapshot(`${out}-from-bucket`), snapshot(out));
		t.deepEqual(log.filter(({line, ifMatch}) => !/^HEAD|list-type/.test(line) && ifMatch === undefined), []);
	});
}

/** A writer's command for a destination in the bucket, and the files that it makes on a disk. */
async function bucketScene(t, writer) {
	const [name, wordsFor] = writers[writer];
	const {source, out} = sample(t, name);
	await succeed(wordsFor(source, out));
	const wordsTo = parent => wordsFor(source, `${parent}/result`);
	const destinationIn = parent => wordsTo(parent).find(word => String(word).startsWith(parent));
	return {source, wordsTo, destinationIn, expected: withoutReceipts(snapshot(path.dirname(out)))};
}

for (const writer of Object.keys(writers)) {
	test.serial(`${writer} writes to a bucket what it writes to a disk, and never over it`, async t => {
		const {wordsTo, expected} = await bucketScene(t, writer);
		const parent = bucket.newUrl();
		await succeed(wordsTo(parent));
		const written = await bucket.snapshot(parent);
		t.deepEqual(withoutReceipts(written), expected);
		t.regex(await refusal(wordsTo(parent)), /already exists, and nothing in a bucket is replaced/);
		t.regex(await refusal([...wordsTo(parent), '--overwrite']), /--overwrite does not work in a bucket/);
		t.deepEqual(await bucket.snapshot(parent), written);
	});

	test.serial(`${writer} dying at ${allOrSampled} requests never looks complete or stops a rerun`, async t => {
		const {wordsTo, destinationIn, expected} = await bucketScene(t, writer);
		const {log} = await bucket.during([], async () => succeed(wordsTo(bucket.newUrl())));
		const lastCompletion = log.findLastIndex(({line}) => /^POST .*uploadId/.test(line));
		await inTurn([...sampleOf(range(log.length), 1, writer), lastCompletion], async skip => {
			const parent = bucket.newUrl();
			// A process whose every request is refused leaves just what a killed one does.
			const death = {skip, times: Infinity, status: 403, code: 'AccessDenied'};
			const {result: {code}} = await bucket.during([death], async () => run(wordsTo(parent)));
			refresh(parent);
			const {status} = await verdictOf(destinationIn(parent));
			t.true(status !== 'ok' || code === 0, `${status} after request ${skip}, ${log[skip].line}`);
			await run(wordsTo(parent));
			t.deepEqual(withoutReceipts(await bucket.snapshot(parent)), expected, `after request ${skip}`);
		});
	});
}

test.serial(`a failure at ${allOrSampled} requests of a write leaves no object and no upload`, async t => {
	const {wordsTo} = await bucketScene(t, 'export');
	const pattern = /^(?:PUT|POST) /;
	const clean = await bucket.during([], async () => succeed(wordsTo(bucket.newUrl())));
	const writes = clean.log.filter(({line}) => pattern.test(line));
	await inTurn(sampleOf(range(writes.length), 6, 'failure'), async skip => {
		const parent = bucket.newUrl();
		const fault = {pattern, skip, status: 400, code: 'Injected'};
		const {result, log} = await bucket.during([fault], async () => refusal(wordsTo(parent)));
		t.regex(result, /answered 400 Injected/);
		t.deepEqual([await bucket.snapshot(parent), openUploadsIn(log)], [{}, 0], `at ${writes[skip].line}`);
	});
});

test.serial('a damaged input is found before anything is completed', async t => {
	const {source} = sample(t, 'sharded');
	const file = filesOf(source).findLast(name => name.includes('weights_rank'));
	const data = fs.readFileSync(file);
	data[data.length - 1] ^= 1;
	fs.writeFileSync(file, data);
	const destination = bucket.newUrl();
	const {result, log} = await bucket.during([], async () => refusal(['export', source, destination]));
	t.regex(result, /wrong SHA-256/);
	t.deepEqual(log.filter(({line}) => /^POST .*uploadId/.test(line)), []);
	t.deepEqual([await bucket.snapshot(destination), openUploadsIn(log)], [{}, 0]);
});

test.serial('a dry run only reads, and has no figure for free space', async t => {
	const {url} = await uploaded(t, 'hf-index');
	const {result, log} = await bucket.during([], async () => succeed(['export', url, bucket.newUrl(), '--dry-run']));
	t.is(result.disk_free, null);
	t.deepEqual(log.filter(({line}) => !/^(?:GET|HEAD)/.test(line)), []);
});

test.serial('a destination that is, holds or lies inside an input is refused', async t => {
	const {url, rootUrl} = await uploaded(t, 'hf-index');
	t.regex(await refusal(['export', url, `${url}/`]), /is the input/);
	t.regex(await refusal(['export', url, rootUrl]), /holds the input/);
	t.regex(await refusal(['export', url, `${url}/export`]), /lies inside the input/);
	await succeed(['export', url, `${url}-export`]);
});

const note = [textOutput('note.txt', 'ours')];
const writeNote = async directory => writeFile(`${directory}/note.txt`, 'ours');

test.serial('what someone puts at the destination during a job is not replaced', async t => {
	const destination = bucket.newUrl();
	const commit = commitToBucket({destination, shape: 'directory'}, note, async directory => {
		await writeNote(directory);
		await bucket.put(destination, {'note.txt': 'theirs'});
	});
	await t.throwsAsync(commit, {code: 'destination-exists'});
	t.is(String(await bucket.read(`${destination}/note.txt`)), 'theirs');
});

test.serial('a writer whose lock has been taken over commits nothing', async t => {
	const destination = bucket.newUrl();
	const rivalsLock = JSON.stringify({version: 1, host: 'elsewhere', pid: 7, token: 'rival', uploads: []});
	const commit = commitToBucket({destination, shape: 'directory'}, note, async directory => {
		await writeNote(directory);
		await bucket.put(destination, {'.ckptop-lock': rivalsLock});
	});
	await t.throwsAsync(commit, {code: 'destination-locked', message: /process 7 on another host/});
	t.deepEqual(Object.keys(await bucket.snapshot(destination)), ['.ckptop-lock']);
	const retry = commitToBucket({destination, shape: 'directory'}, note, writeNote);
	await t.throwsAsync(retry, {code: 'destination-locked'});
});

test.serial('the uploads of parts show only when they are committed, and a failed commit can be repeated', async t => {
	const target = {destination: bucket.newUrl(), shape: 'directory'};
	const uploadPart = async name =>
		uploadPending(target, [textOutput(name, name)], async directory => writeFile(`${directory}/${name}`, name));
	const [first, second, duplicate] = await inTurn(['a/first', 'model.safetensors', 'a/first'], uploadPart);
	await abortPending(duplicate);
	t.deepEqual(await bucket.snapshot(target.destination), {});

	const commit = async () => commitToBucket(target, note, writeNote, [...first, ...second]);
	const fault = {pattern: /^POST .*model.safetensors\?uploadId/, status: 400, code: 'Injected'};
	await bucket.during([fault], async () => t.throwsAsync(commit, {code: 'bucket-error'}));
	t.false('model.safetensors' in await bucket.snapshot(target.destination));
	await commit();
	t.deepEqual(Object.keys(await bucket.snapshot(target.destination)), ['a/first', 'model.safetensors', 'note.txt']);
});

test.serial('a copy within buckets downloads nothing, and fails if its source changes', async t => {
	const {root, rootUrl} = await uploaded(t, 'dcp-2d');
	await bucket.put(rootUrl, {empty: ''});
	fs.writeFileSync(path.join(root, 'empty'), '');
	const files = Object.keys(snapshot(root)).map(name => ({name, from: describeFile(join(rootUrl, name))}));
	const copyTo = async destination => copyIntoBucket({destination, shape: 'directory', files}, {jobs: 1});
	const [destination, refused] = [bucket.newUrl(), bucket.newUrl()];
	const {log} = await bucket.during([], async () => copyTo(destination));
	t.deepEqual(await bucket.snapshot(destination), snapshot(root));
	t.deepEqual(log.filter(({range}) => range !== undefined), []);
	t.regex(log.findLast(({line}) => line.startsWith('POST')).line, /\.metadata\?uploadId/);

	const {name, from} = files.find(file => file.from.size > 0);
	await bucket.put(rootUrl, {[name]: 'x'.repeat(from.size)});
	await t.throwsAsync(copyTo(refused), {code: 'ECHANGED'});
	t.deepEqual(await bucket.snapshot(refused), {});
});
