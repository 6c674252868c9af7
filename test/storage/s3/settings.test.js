// Credentials, regions, endpoints and proxies. A process reads these once, so each case starts the real program.
import {once} from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import net from 'node:net';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {ckptop} from '../../helpers/cli.js';
import {fixture} from '../../helpers/scratch.js';
import {makeTree} from '../../helpers/tree.js';
import {credentials, startBucket} from '../helpers/bucket.js';

const bucket = await startBucket();
const url = `${await bucket.upload(fixture('hf-index').root)}/model`;
const noKeys = {AWS_ACCESS_KEY_ID: undefined, AWS_SECRET_ACCESS_KEY: undefined};

async function inspect(env, {faults = [], words = [url]} = {}) {
	const {result} = await bucket.during(faults, async () => ckptop(['inspect', ...words], {env}));
	return result;
}

const wrongRegion = {status: 301, code: 'PermanentRedirect', headers: {'x-amz-bucket-region': 'us-east-1'}};

for (const [mistake, env, options, line] of [
	['a wrong key', {AWS_ACCESS_KEY_ID: 'wrong'}, {}, /does not accept the access key/],
	['no key', noKeys, {}, /No AWS credentials were found.*--no-sign-request/],
	['a key without its secret', {AWS_SECRET_ACCESS_KEY: undefined}, {}, /but AWS_SECRET_ACCESS_KEY is not/],
	['a web identity without its role', {...noKeys, AWS_WEB_IDENTITY_TOKEN_FILE: 'token'}, {}, /AWS_ROLE_ARN is not/],
	['a private bucket with --no-sign-request', noKeys, {words: [url, '--no-sign-request']}, /denies access/],
	['a wrong bucket', {}, {words: ['s3://absent/model']}, /has no bucket absent/],
	['a region that the server does not name', {}, {faults: [{status: 301}]}, /not in us-east-1.*AWS_REGION/],
	['a profile that does not exist', {AWS_PROFILE: 'absent'}, {}, /no profile absent/],
	['a server that hangs up', {}, {faults: [{action: 'reset', times: Infinity}]}, /connection to [\d.:]+ failed/],
]) {
	test.serial(`${mistake} gets one clear line`, async t => {
		const {code, stderr} = await inspect(env, options);
		t.is(code, 1);
		t.regex(stderr, /^ckptop: .*\n$/);
		t.regex(stderr, line);
		t.false(stderr.includes(credentials.secretAccessKey));
	});
}

test.serial('a profile gives the endpoint, and its credentials are fetched again when they have expired', async t => {
	const home = makeTree(t);
	const {accessKeyId, secretAccessKey} = credentials;
	const answer = JSON.stringify({Version: 1, AccessKeyId: accessKeyId, SecretAccessKey: secretAccessKey});
	fs.writeFileSync(path.join(home, 'keys.sh'), `echo called >> "${home}/calls"; echo '${answer}'`);
	const profile = ['[profile lab]', `endpoint_url = ${bucket.endpoint}`, `credential_process = sh "${home}/keys.sh"`];
	fs.writeFileSync(path.join(home, 'config'), profile.join('\n'));
	// Should the profile be ignored, a request would stop at this proxy, which is the test's own and tunnels nothing.
	const env = {
		...noKeys,
		AWS_PROFILE: 'lab',
		AWS_CONFIG_FILE: path.join(home, 'config'),
		AWS_ENDPOINT_URL: undefined,
		AWS_REGION: undefined,
		HTTPS_PROXY: bucket.endpoint,
	};
	const faults = [wrongRegion, {skip: 1, status: 400, code: 'ExpiredToken'}];
	t.like(await inspect(env, {faults}), {code: 0, stderr: ''});
	t.is(fs.readFileSync(path.join(home, 'calls'), 'utf8'), 'called\ncalled\n');
});

test.serial('requests go through the proxy that the environment names', async t => {
	const tunnels = [];
	const proxy = http.createServer().on('connect', (request, socket) => {
		tunnels.push(request.url);
		socket.write('HTTP/1.1 200 OK\r\n\r\n');
		socket.on('error', () => undefined).pipe(net.connect(bucket.proxyPort, '127.0.0.1')).pipe(socket);
	});
	await once(proxy.listen(0, '127.0.0.1'), 'listening');
	t.teardown(() => proxy.close());
	t.like(await inspect({HTTP_PROXY: `http://127.0.0.1:${proxy.address().port}`}), {code: 0});
	t.deepEqual([...new Set(tunnels)], [new URL(process.env.AWS_ENDPOINT_URL).host]);
});

test.serial('a proxy that refuses is named, without its password', async t => {
	const proxy = http.createServer().on('connect', (_, socket) => socket.end('HTTP/1.1 403 Forbidden\r\n\r\n'));
	await once(proxy.listen(0, '127.0.0.1'), 'listening');
	t.teardown(() => proxy.close());
	const address = `127.0.0.1:${proxy.address().port}`;
	const {stderr} = await inspect({HTTP_PROXY: `http://me:hunter2@${address}`, AWS_MAX_ATTEMPTS: '1'});
	t.true(stderr.includes(`through the proxy ${address} failed (the proxy answered 403 Forbidden)`));
	t.false(stderr.includes('hunter2'));
});

test.serial('a proxy without a scheme speaks HTTP, for an https endpoint too', async t => {
	const proxy = http.createServer().on('connect', (_, socket) => socket.end('HTTP/1.1 403 Forbidden\r\n\r\n'));
	await once(proxy.listen(0, '127.0.0.1'), 'listening');
	t.teardown(() => proxy.close());
	const address = `127.0.0.1:${proxy.address().port}`;
	const {stderr} = await inspect({HTTPS_PROXY: address, AWS_ENDPOINT_URL: `https://${address}`, AWS_MAX_ATTEMPTS: '1'});
	t.regex(stderr, /the proxy answered 403/);
});

test.serial('the region that the server names wins over the one that is set', async t => {
	t.like(await inspect({AWS_REGION: 'eu-west-1'}, {faults: [wrongRegion]}), {code: 0, stderr: ''});
});

test.serial('keys in the environment come first, then AWS_PROFILE, then AWS_DEFAULT_PROFILE', async t => {
	const profile = (name, key) =>
		`[${name}]\naws_access_key_id = ${key}\naws_secret_access_key = ${credentials.secretAccessKey}\n`;
	const text = profile('default', 'no') + profile('wrong', 'no') + profile('right', credentials.accessKeyId);
	const files = {AWS_SHARED_CREDENTIALS_FILE: path.join(makeTree(t, {keys: text}), 'keys')};
	const accepted = {code: 0, stderr: ''};
	t.like(await inspect({...files, AWS_PROFILE: 'wrong'}), accepted);
	t.like(await inspect({...files, ...noKeys, AWS_PROFILE: 'right', AWS_DEFAULT_PROFILE: 'wrong'}), accepted);
	t.like(await inspect({...files, ...noKeys, AWS_DEFAULT_PROFILE: 'right'}), accepted);
});

/** Answers every request with `body`, and keeps the headers of each. */
async function startRecorder(t, body) {
	const requests = [];
	const server = http.createServer((request, response) => {
		requests.push(request.headers);
		response.end(body);
	});
	await once(server.listen(0, '127.0.0.1'), 'listening');
	t.teardown(() => server.close());
	return {requests, address: `http://127.0.0.1:${server.address().port}`};
}

const configOf = (t, lines) => path.join(makeTree(t, {config: ['[default]', ...lines].join('\n')}), 'config');

test.serial('a profile\'s process comes before the keys in its config file', async t => {
	const {accessKeyId, secretAccessKey} = credentials;
	const answer = JSON.stringify({Version: 1, AccessKeyId: accessKeyId, SecretAccessKey: secretAccessKey});
	const lines = [`credential_process = echo '${answer}'`, 'aws_access_key_id = no', 'aws_secret_access_key = no'];
	t.like(await inspect({...noKeys, AWS_CONFIG_FILE: configOf(t, lines)}), {code: 0, stderr: ''});
});

for (const [source, line, message] of [
	['process', 'credential_process = echo locked >&2 && false hunter2', /credential_process failed: locked/],
	['key', 'aws_access_key_id = half', /profile default gave no credentials/],
]) {
	test.serial(`a profile whose ${source} fails is an error, and the container's role is not taken`, async t => {
		const container = await startRecorder(t, '{}');
		const env = {AWS_CONFIG_FILE: configOf(t, [line]), AWS_CONTAINER_CREDENTIALS_FULL_URI: container.address};
		const {stderr} = await inspect({...noKeys, ...env});
		t.regex(stderr, message);
		t.false(stderr.includes('hunter2'));
		t.deepEqual(container.requests, []);
	});
}

test.serial('AWS_SECURITY_TOKEN is sent', async t => {
	const {address, requests} = await startRecorder(t, '<ListBucketResult></ListBucketResult>');
	await inspect({AWS_ENDPOINT_URL: address, AWS_SECURITY_TOKEN: 'token'});
	t.is(requests[0]['x-amz-security-token'], 'token');
});
