// What a network and a server can do wrong.
import {randomBytes} from 'node:crypto';
import process from 'node:process';
import test from 'ava';
import {openUploadsIn, startBucket} from '../helpers/bucket.js';
import {listDirectory, readFile, writeFile} from '#source/storage/files.js';
import {withOpenFile} from '#source/storage/open-file.js';
import {beginInBucket, copyOnServer} from '#source/storage/s3/transaction.js';

const bucket = await startBucket();
Object.assign(process.env, {AWS_MAX_ATTEMPTS: '3', CKPTOP_S3_TIMEOUT: '2'});

const content = randomBytes(100_000);

async function writeAndRead(url) {
	const files = [{staged: 'file', target: `${url}/file`, size: content.length}];
	const transaction = await beginInBucket({url, isFile: false}, files);
	try {
		writeFile(`${transaction.path}/file`, content);
		await transaction.commit(files);
	} finally {
		transaction.discard();
	}

	return {names: listDirectory(url), isSame: readFile(`${url}/file`).equals(content)};
}

const requests = {
	'a listing': /list-type/,
	'a range': /^GET .*\/file$/,
	'taking the lock': /^PUT .*lock$/,
	'a part': /partNumber/,
	'a completion': /^POST .*uploadId/,
};

const passingFaults = {
	'a 500': {status: 500, code: 'InternalError'},
	'a 503': {status: 503, code: 'SlowDown'},
	'a 429': {status: 429, code: 'TooManyRequests'},
	'a 400 for a timeout': {status: 400, code: 'RequestTimeout'},
	'a reset': {action: 'reset'},
	'a lost answer': {action: 'lost answer'},
};

function survives(title, faults) {
	test.serial(`${title} is tried again`, async t => {
		const url = bucket.newUrl();
		const {result, log} = await bucket.during(faults, async () => writeAndRead(url));
		t.deepEqual(result, {names: ['file'], isSame: true});
		t.deepEqual(Object.keys(await bucket.snapshot(url)), ['file']);
		t.deepEqual(faults.filter(({pattern}) => log.filter(({line}) => pattern.test(line)).length < 2), []);
	});
}

for (const [name, fault] of Object.entries(passingFaults)) {
	survives(`each kind of request that meets ${name}`, Object.values(requests).map(pattern => ({...fault, pattern})));
}

const {'a listing': listing, 'a range': range, 'a part': part, 'a completion': completion} = requests;
survives('a body that is cut short', [listing, range].map(pattern => ({pattern, action: 'short body'})));
survives('a range that is answered with other bytes', [{pattern: range, action: 'no range'}]);
survives('a request that is met with silence', [{pattern: part, action: 'silence'}]);
survives('a completion with an error inside a 200', [{pattern: completion, status: 200, code: 'InternalError'}]);

for (const name of ['a part', 'a completion']) {
	test.serial(`${name} that fails at every try fails the transaction, and nothing is left`, async t => {
		const url = bucket.newUrl();
		const status = name === 'a part' ? 503 : 200;
		const fault = {pattern: requests[name], status, code: 'SlowDown', times: Infinity};
		const {log} = await bucket.during([fault], async () =>
			t.throwsAsync(writeAndRead(url), {code: 'bucket-error', message: /SlowDown.*at every try/}));
		t.is(log.filter(({line}) => fault.pattern.test(line)).length, 3);
		t.deepEqual([await bucket.snapshot(url), openUploadsIn(log)], [{}, 0]);
	});
}

test.serial('an object that is replaced or removed between two reads is never mixed with the next', async t => {
	const url = bucket.newUrl();
	await bucket.put(url, {replaced: randomBytes(300_000), removed: content});
	const readAt = (name, position) =>
		withOpenFile(`${url}/${name}`, 'read', file => file.read(new Uint8Array(8), position));
	readAt('replaced', 0);
	readAt('removed', 0);
	await bucket.put(url, {replaced: randomBytes(300_000)});
	await bucket.remove(`${url}/removed`);
	t.throws(() => readAt('replaced', 200_000), {code: 'ECHANGED'});
	t.throws(() => readAt('removed', 90_000), {code: 'ECHANGED'});
});

test.serial('a server that is not S3 is not taken for an empty bucket', async t => {
	await bucket.during([{action: 'no range'}], () => {
		t.throws(() => listDirectory(bucket.newUrl()), {code: 'bucket-error'});
	});
});

test.serial('a staged file must be written forward, and whole', async t => {
	const url = bucket.newUrl();
	const files = [{staged: 'file', target: `${url}/file`, size: 10}];
	const transaction = await beginInBucket({url, isFile: false}, files);
	t.teardown(transaction.discard);
	const writeAt = position =>
		withOpenFile(`${transaction.path}/file`, 'update', file => file.write(new Uint8Array(2), position));
	t.throws(() => writeAt(2), {code: 'ESPIPE'});
	writeAt(0);
	await t.throwsAsync(transaction.commit(files), {code: 'ECHANGED'});
});

test.serial('a copy on the server fails if its source has been replaced by other bytes of the same size', async t => {
	const url = bucket.newUrl();
	await bucket.put(url, {source: 'first'});
	t.deepEqual(listDirectory(url), ['source']);
	await bucket.put(url, {source: 'other'});
	const files = [{staged: 'file', target: `${url}/copy/file`, size: 5}];
	const transaction = await beginInBucket({url: `${url}/copy`, isFile: false}, files);
	t.teardown(transaction.discard);
	await t.throwsAsync(copyOnServer(`${url}/source`, `${transaction.path}/file`), {code: 'ECHANGED'});
});
