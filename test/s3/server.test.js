/* eslint-disable ava/no-ignored-test-files -- It has a configuration of its own. */
// What needs a real server, or more than Node: signatures, TLS, signals and races between real processes.
import {Buffer} from 'node:buffer';
import {execFileSync} from 'node:child_process';
import {randomBytes} from 'node:crypto';
import {once} from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import net from 'node:net';
import path from 'node:path';
import {setTimeout} from 'node:timers/promises';
import tls from 'node:tls';
import test from 'ava';
import {start} from '../faults/helpers/spawn.js';
import {ckptop, ckptopJson, refuses, spawnCkptop} from '../helpers/cli.js';
import {safetensors} from '../helpers/safetensors.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {credentials, openUploadsIn, startBucket} from '../storage/helpers/bucket.js';

const bucket = await startBucket();
const url = `${await bucket.upload(fixture('hf-index').root)}/model`;

const joinTo = (port, socket) => socket.on('error', () => undefined).pipe(net.connect(port, '127.0.0.1')).pipe(socket);

async function listen(t, server) {
	await once(server.listen(0, '127.0.0.1'), 'listening');
	t.teardown(() => server.close());
	return server.address().port;
}

test.serial('a wrong secret is named, and not shown', async t => {
	const {stderr} = await ckptop(['verify', url], {env: {AWS_SECRET_ACCESS_KEY: 'not-the-secret'}});
	t.regex(stderr, /^ckptop: .*does not accept the secret key.*\n$/);
	t.false(stderr.includes('not-the-secret'));
});

test.serial('a private certificate authority is trusted only through AWS_CA_BUNDLE, behind a proxy too', async t => {
	const [key, cert] = ['key.pem', 'cert.pem'].map(name => path.join(makeTree(t), name));
	const subject = ['-subj', '/CN=127.0.0.1', '-addext', 'subjectAltName=IP:127.0.0.1,DNS:localhost'];
	const files = ['-keyout', key, '-out', cert];
	execFileSync('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', ...files, ...subject], {stdio: 'ignore'});
	const identity = {key: fs.readFileSync(key), cert: fs.readFileSync(cert)};
	const port = await listen(t, tls.createServer(identity, socket => joinTo(bucket.proxyPort, socket)));
	const env = {AWS_ENDPOINT_URL: `https://127.0.0.1:${port}`};
	await refuses(t, ['verify', url], /AWS_CA_BUNDLE/, {env});
	t.like(await ckptopJson(['verify', url], {env: {...env, AWS_CA_BUNDLE: cert}}), {status: 'ok'});

	let tunnels = 0;
	const proxyPort = await listen(t, http.createServer().on('connect', (_, socket) => {
		tunnels++;
		socket.write('HTTP/1.1 200 OK\r\n\r\n');
		joinTo(port, socket);
	}));
	const proxied = {...env, AWS_CA_BUNDLE: cert, HTTPS_PROXY: `http://127.0.0.1:${proxyPort}`};
	t.like(await ckptopJson(['verify', url], {env: proxied}), {status: 'ok'});
	t.true(tunnels > 0);
});

function largeModel(t) {
	const tensor = length => ({dtype: 'U8', shape: [length], data: randomBytes(length)});
	const tensors = {a: tensor(13_000_001), b: tensor(7), c: tensor(49_999_999)};
	return path.join(makeTree(t, {'model.safetensors': safetensors(tensors)}), 'model.safetensors');
}

test.serial('files of many parts go to a bucket, from there to another place in it, and back', async t => {
	const source = largeModel(t);
	const [ranks, exported, home] = [bucket.newUrl(), bucket.newUrl(), makeTree(t)];
	await ckptopJson(['reshard', source, ranks, '--to', 'sharded', '--world-size', 2]);
	t.like(await ckptopJson(['verify', ranks]), {status: 'ok', evidence: 'sha256'});
	await ckptopJson(['export', ranks, exported]);
	await ckptopJson(['export', exported, path.join(home, 'back')]);
	await ckptopJson(['export', source, path.join(home, 'direct')]);
	t.deepEqual(await bucket.snapshot(exported), snapshot(path.join(home, 'direct')));
	t.deepEqual(snapshot(path.join(home, 'back')), snapshot(path.join(home, 'direct')));
});

/** Starts an export whose parts are never answered, and signals it once its lock lists its uploads. */
async function interrupt(t, destination, signal) {
	return bucket.during([{pattern: /partNumber/, action: 'silence', times: Infinity}], async () => {
		const {child, ended} = start(t, ['export', url, destination]);
		const readLock = async () => bucket.read(`${destination}/.ckptop-lock`).catch(() => Buffer.alloc(0));
		/* eslint-disable no-await-in-loop -- It polls. */
		while (!String(await readLock()).includes('uploadId')) {
			await setTimeout(20);
		}
		/* eslint-enable no-await-in-loop */

		t.false(String(await readLock()).includes(credentials.secretAccessKey));
		await refuses(t, ['export', url, destination], new RegExp(String.raw`Another ckptop \(process ${child.pid}\)`));
		child.kill(signal);
		return ended;
	});
}

test.serial('a signal aborts the uploads and frees the destination', async t => {
	const destination = bucket.newUrl();
	const {result, log} = await interrupt(t, destination, 'SIGTERM');
	t.is(result.code, 143);
	t.deepEqual([await bucket.snapshot(destination), openUploadsIn(log)], [{}, 0]);
});

test.serial('after SIGKILL, the next writer aborts the uploads and takes the destination', async t => {
	const destination = bucket.newUrl();
	const killed = await interrupt(t, destination, 'SIGKILL');
	t.true(openUploadsIn(killed.log) > 0);
	const next = await bucket.during([], async () => ckptopJson(['export', url, destination]));
	t.is(openUploadsIn([...killed.log, ...next.log]), 0);
	t.like(await ckptopJson(['verify', destination]), {status: 'ok'});
});

test.serial('of several writers that start together, one succeeds', async t => {
	const destination = bucket.newUrl();
	const outcomes = await Promise.all(Array.from({length: 4}, async () => spawnCkptop(['export', url, destination])));
	const losers = outcomes.filter(({code}) => code !== 0);
	t.is(losers.length, 3);
	t.deepEqual(losers.filter(({stderr}) => !/Another ckptop|already exists/.test(stderr)), []);
	t.like(await ckptopJson(['verify', destination]), {status: 'ok'});
});
