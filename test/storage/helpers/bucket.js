// A bucket for tests, behind a proxy: in memory, or under test/s3/with-s3 in its MinIO. Starting it points this process
// and its children there with dummy keys, and away from any real credentials and from the instance metadata service.
import assert from 'node:assert/strict';
import {Buffer} from 'node:buffer';
import {randomUUID} from 'node:crypto';
import {once} from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import {Worker} from 'node:worker_threads';
import {Hash} from '@smithy/hash-node';
import {SignatureV4} from '@smithy/signature-v4';
import pMap from 'p-map';
import {sha256, snapshot} from '../../helpers/scratch.js';
import {refresh} from '#source/storage/files.js';

export const isMinio = process.env.CKPTOP_TEST_MINIO_PORT !== undefined;
export const credentials = {accessKeyId: 'test-key', secretAccessKey: 'test-secret'};
const bucketName = 'test';
const region = 'us-east-1';

function pointAt(endpoint) {
	for (const name of Object.keys(process.env).filter(name => /^AWS_|_proxy$|^CKPTOP_NO_SIGN/i.test(name))) {
		delete process.env[name];
	}

	Object.assign(process.env, {
		AWS_ENDPOINT_URL: endpoint,
		AWS_REGION: region,
		AWS_ACCESS_KEY_ID: credentials.accessKeyId,
		AWS_SECRET_ACCESS_KEY: credentials.secretAccessKey,
		AWS_EC2_METADATA_DISABLED: 'true',
		AWS_CONFIG_FILE: os.devNull,
		AWS_SHARED_CREDENTIALS_FILE: os.devNull,
	});
}

/** A request straight to the server, by other code than ckptop's. */
async function request(port, method, key, {query = {}, body} = {}) {
	const hash = Hash.bind(null, 'sha256');
	const signer = new SignatureV4({service: 's3', region, credentials, sha256: hash, uriEscapePath: false});
	const percentEncoded = mark => `%${Buffer.from(mark).toString('hex').toUpperCase()}`;
	const escape = text => encodeURIComponent(text).replaceAll(/[!'()*]/g, mark => percentEncoded(mark));
	const route = [bucketName, ...key === '' ? [] : key.split('/')].map(name => `/${escape(name)}`).join('');
	const host = `127.0.0.1:${port}`;
	const {headers} = await signer.sign({method, hostname: host, path: route, query, headers: {host}, body});
	const search = Object.entries(query).map(([name, value]) => `${name}=${escape(value)}`).join('&');
	const response = await fetch(`http://${host}${route}?${search}`, {method, headers, body});
	const content = Buffer.from(await response.arrayBuffer());
	assert.ok(response.ok, `${method} ${key}: ${content}`);
	return content;
}

/** `options` are the proxy's. */
export async function startBucket(options = {}) {
	const minioPort = process.env.CKPTOP_TEST_MINIO_PORT;
	const workerData = {...options, bucketName, accessKey: credentials.accessKeyId, serverPort: minioPort};
	const thread = new Worker(new URL('server-thread.js', import.meta.url), {workerData});
	const [{serverPort, proxyPort}] = await once(thread, 'message');
	thread.unref();
	const endpoint = `http://127.0.0.1:${proxyPort}`;
	pointAt(endpoint);

	const keyOf = url => url.slice(`s3://${bucketName}/`.length);
	const exchange = async faults => {
		thread.postMessage(faults);
		const [log] = await once(thread, 'message');
		return log;
	};

	const bucket = {
		endpoint,
		proxyPort,
		/** A URL below which nothing is yet. */
		newUrl: () => `s3://${bucketName}/${randomUUID()}`,
		read: async url => request(serverPort, 'GET', keyOf(url)),
		remove: async url => request(serverPort, 'DELETE', keyOf(url)),
		/** Stores `{name: content}` below `url` as another program would, unknown to ckptop's cached listings. */
		async put(url, files) {
			const put = async ([name, content]) =>
				request(serverPort, 'PUT', keyOf(name === '' ? url : `${url}/${name}`), {body: Buffer.from(content)});
			await pMap(Object.entries(files), put, {concurrency: 8});
		},
		/** Copies a directory to a new URL, and returns that. */
		async upload(directory) {
			const url = bucket.newUrl();
			const names = Object.keys(snapshot(directory));
			const files = names.map(name => [name, fs.readFileSync(path.join(directory, name))]);
			await bucket.put(url, Object.fromEntries(files));
			refresh(url);
			return url;
		},
		/** The SHA-256 of each of the first 1,000 objects below `url`, by relative name. */
		async snapshot(url) {
			const prefix = `${keyOf(url)}/`;
			const query = {'list-type': '2', 'encoding-type': 'url', prefix};
			const listing = await request(serverPort, 'GET', '', {query});
			const keys = listing.toString().match(/(?<=<Key>).*?(?=<\/Key>)/g) ?? [];
			const entries = await pMap(keys.map(key => decodeURIComponent(key.replaceAll('+', ' '))), async key =>
				[key.slice(prefix.length), sha256(await request(serverPort, 'GET', key))], {concurrency: 8});
			return Object.fromEntries(entries);
		},
		/** Does `work` while the proxy injects `faults`. Resolves to its result, and the log of its requests. */
		async during(faults, work) {
			await exchange(faults);
			const [outcome] = await Promise.allSettled([Promise.resolve().then(work)]);
			const log = await exchange([]);
			if (outcome.status === 'rejected') {
				throw outcome.reason;
			}

			return {result: outcome.value, log};
		},
	};
	return bucket;
}

/** How many uploads the log's requests began, and neither completed nor aborted. */
export function openUploadsIn(log) {
	const succeeded = pattern => log.filter(({line, status}) => pattern.test(line) && status < 300);
	const ended = new Set(succeeded(/^(?:POST|DELETE) .*uploadId=/).map(({line}) => line.split('uploadId=')[1]));
	return succeeded(/^POST .*\?uploads/).length - ended.size;
}
