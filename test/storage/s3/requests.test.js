// Requests and downloads cost time and money, so they are counted.
import {Buffer} from 'node:buffer';
import {randomBytes} from 'node:crypto';
import test from 'ava';
import fc from 'fast-check';
import {succeed} from '../../faults/helpers/in-process.js';
import {filesOf} from '../../faults/helpers/samples.js';
import {copyOfFixture} from '../../helpers/scratch.js';
import {startBucket} from '../helpers/bucket.js';
import {describeFile, expectReads, listDirectory, refresh, statOf} from '#source/storage/files.js';
import {join, relative} from '#source/storage/location.js';
import {withOpenFile} from '#source/storage/open-file.js';
import {bucketTraffic} from '#source/storage/s3/traffic.js';

const bucket = await startBucket();
const mebibyte = 2 ** 20;

const data = randomBytes(12 * mebibyte);
const dataUrl = bucket.newUrl();
await bucket.put(dataUrl, {data});
const dataFile = `${dataUrl}/data`;

const numbered = (count, nameOf) => Object.fromEntries(Array.from({length: count}, (_, index) => [nameOf(index), 'x']));

function read(path, offset, length) {
	const target = Buffer.alloc(length);
	withOpenFile(path, 'read', file => file.read(target, offset));
	return target;
}

async function uploaded(t, name) {
	const {root, source, out} = copyOfFixture(t, name);
	return {source, out, url: join(await bucket.upload(root), relative(root, source))};
}

test.serial('one listing answers for a whole run, and a refresh costs one more', async t => {
	const url = bucket.newUrl();
	await bucket.put(url, numbered(12, index => `step_${index % 4}/model/rank_${index}`));
	const walk = path =>
		statOf(path).kind === 'file' ? [path] : listDirectory(path).flatMap(name => walk(`${path}/${name}`));
	const first = await bucket.during([], () => [walk(url).length, statOf(`${url}/step_9/absent`)]);
	t.deepEqual([first.result, first.log.length], [[12, undefined], 1]);

	await bucket.put(url, {'step_4/new': 'x'});
	refresh(url);
	const second = await bucket.during([], () => walk(url).length);
	t.deepEqual([second.result, second.log.length], [13, 1]);
});

test.serial('a listing of several pages is followed, and a large run is then listed by its saves alone', async t => {
	const url = bucket.newUrl();
	await bucket.put(url, {...numbered(1005, index => `step_1/rank_${index}`), 'step_2/rank_0': 'x'});
	t.deepEqual(listDirectory(url), ['step_1', 'step_2']);
	t.is(listDirectory(`${url}/step_1`).length, 1005);
	t.is(describeFile(`${url}/step_1/rank_999`).size, 1);
	refresh(url);
	const {log} = await bucket.during([], () => listDirectory(url));
	t.deepEqual(log.map(({line}) => line.includes('delimiter=')), [true]);
});

test.serial('the folders that a console makes are directories, and no files', async t => {
	const url = bucket.newUrl();
	await bucket.put(url, {'empty/': '', 'full/': '', 'full/file': 'x'});
	t.deepEqual(['', '/empty', '/full'].map(name => listDirectory(url + name)), [['empty', 'full'], [], ['file']]);
});

test.serial('credentials that may read an object but list nothing are enough for that object', async t => {
	const url = bucket.newUrl();
	await bucket.put(url, {'model.pt': 'x'});
	await bucket.during([{pattern: /list-type/, status: 403, code: 'AccessDenied', times: Infinity}], () => {
		t.is(describeFile(`${url}/model.pt`).size, 1);
		t.throws(() => statOf(url), {code: 'EACCES'});
	});
});

test.serial('verifying a DCP save takes at most three requests a file, and they are counted', async t => {
	const {source, url} = await uploaded(t, 'dcp-fsdp2');
	const before = bucketTraffic();
	const {log} = await bucket.during([], async () => succeed(['verify', url]));
	t.true(log.length <= 3 * filesOf(source).length, `It took ${log.length}.`);
	t.is(bucketTraffic().requests - before.requests, log.length);
	t.true(bucketTraffic().bytes > before.bytes);
});

test.serial('an export does not touch the optimizer\'s files', async t => {
	const {url, out} = await uploaded(t, 'sharded');
	const {log} = await bucket.during([], async () => succeed(['export', url, out]));
	t.true(log.some(({line}) => line.includes('weights_rank')));
	t.deepEqual(log.filter(({line}) => line.includes('optimizer_rank')), []);
});

test.serial('announced reads are joined where they are neighbours, and a wide gap is not downloaded', async t => {
	const offsets = Array.from({length: 400}, (_, index) => (index * 1000) + (index < 200 ? 0 : mebibyte));
	const {log} = await bucket.during([], () => {
		expectReads(offsets.map((offset, from) => ({path: dataFile, offset, length: 900, from, until: from + 1})));
		t.true(offsets.every(offset => read(dataFile, offset, 900).equals(data.subarray(offset, offset + 900))));
	});
	const ranges = log.flatMap(({range}) => range ?? []).toSorted();
	t.deepEqual(ranges, ['bytes=0-199899', `bytes=${mebibyte + 200_000}-${mebibyte + 399_899}`]);
});

test.serial('any reads give the right bytes, whatever was announced', t => {
	const range = fc.tuple(fc.nat(data.length - 1), fc.oneof(fc.nat(5000), fc.nat(3 * mebibyte)))
		.map(([offset, length]) => ({offset, length: Math.min(length, data.length - offset)}));
	const ranges = fc.array(range, {maxLength: 8});
	t.notThrows(() => fc.assert(fc.property(ranges, ranges, (announced, others) => {
		expectReads(announced.map((each, from) => ({...each, path: dataFile, from, until: from + 1})));
		return [...others, ...announced].every(({offset, length}) =>
			read(dataFile, offset, length).equals(data.subarray(offset, offset + length)));
	}), {seed: 1, numRuns: 12}));
});
