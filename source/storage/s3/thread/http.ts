// One signed request and its response, with no retry.
import {Buffer} from 'node:buffer';
import http from 'node:http';
import https from 'node:https';
import {MessageChannel, workerData} from 'node:worker_threads';
import {Hash} from '@smithy/hash-node';
import {SignatureV4} from '@smithy/signature-v4';
import {originOf} from '../../location.js';
import {type Rendezvous, slot} from '../messages.js';
import type {BucketSettings} from './settings.js';
import {isInSocketBuffer} from './socket-buffer.js';

export type Request = {
	method: 'GET' | 'HEAD' | 'PUT' | 'POST' | 'DELETE';
	/** An `s3://` URL. */
	url: string;
	query?: Record<string, string>;
	headers?: Record<string, string>;
	body?: Uint8Array;
	/** Where the body of a successful response goes. It must fill this exactly. */
	into?: Uint8Array;
	/** The server does long work before it answers. */
	isSlow?: boolean;
	signal?: AbortSignal;
};

export type Response = {status: number; headers: http.IncomingHttpHeaders; body: Buffer};

const {shared} = workerData as Rendezvous;
const slowFactor = 10;

export const bucketOf = (url: string): string => originOf(url).slice('s3://'.length);
export const keyOf = (url: string): string => url.slice(originOf(url).length + 1);

/** As RFC 3986 has it, which signatures require. */
function escape(text: string): string {
	const percentEncoded = (mark: string): string => `%${mark.codePointAt(0)!.toString(16).toUpperCase()}`;
	return encodeURIComponent(text).replaceAll(/[!'()*]/g, mark => percentEncoded(mark));
}

export const escapeKey = (key: string): string => key.split('/').map(name => escape(name)).join('/');

/** The server's address, and the path on it of the bucket. */
export function addressOf(bucket: string, region: string, {endpoint, addressingStyle}: BucketSettings): URL {
	const domain = region.startsWith('cn-') ? 'amazonaws.com.cn' : 'amazonaws.com';
	const address = new URL(endpoint ?? `https://s3.${region}.${domain}`);
	// Amazon's certificate covers one level of names, so a bucket with a dot cannot be part of the host's name.
	const isInHostByDefault = !endpoint && /^[a-z\d-]+$/.test(bucket);
	if (addressingStyle === 'virtual' || (addressingStyle !== 'path' && isInHostByDefault)) {
		address.hostname = `${bucket}.${address.hostname}`;
	} else {
		address.pathname = `${address.pathname.replace(/\/$/, '')}/${bucket}`;
	}

	return address;
}

export async function exchange(request: Request, region: string, settings: BucketSettings): Promise<Response> {
	const {method, url, query = {}, body} = request;
	const address = addressOf(bucketOf(url), region, settings);
	const key = escapeKey(keyOf(url));
	const path = key === '' ? address.pathname : `${address.pathname.replace(/\/$/, '')}/${key}`;
	let headers: Record<string, string> = {
		...request.headers,
		host: address.host,
		'x-amz-content-sha256': 'UNSIGNED-PAYLOAD',
	};
	if (method === 'PUT' || method === 'POST') {
		headers['content-length'] = String(body?.length ?? 0);
	}

	const credentials = await settings.credentials();
	if (credentials) {
		const sha256 = Hash.bind(null, 'sha256');
		const signer = new SignatureV4({service: 's3', region, credentials, sha256, uriEscapePath: false});
		const {protocol, hostname} = address;
		({headers} = await signer.sign({method, protocol, hostname, path, query, headers}));
	}

	const search = Object.entries(query).map(([name, value]) => `${name}=${escape(value)}`).join('&');
	Atomics.add(shared, slot.requests, 1n);
	return transfer(address, request, {
		method,
		path: search === '' ? path : `${path}?${search}`,
		headers,
		agent: settings.agentFor(address),
		signal: request.signal,
		timeout: settings.timeoutMilliseconds * (request.isSlow ? slowFactor : 1),
	});
}

const networkError = (code: string, message: string): Error => Object.assign(new Error(message), {code});

async function transfer(address: URL, {body, into}: Request, options: http.RequestOptions): Promise<Response> {
	return new Promise((resolve, reject) => {
		const outgoing = (address.protocol === 'https:' ? https : http).request(address.origin, options, incoming => {
			receive(incoming, into).then(resolve, reject);
		});
		// The socket's own timeout starts only once a proxy has answered.
		const connecting = setTimeout(() => {
			outgoing.emit('timeout');
		}, options.timeout);
		outgoing.on('error', reject).on('timeout', () => {
			const error = networkError('ETIMEDOUT', `no answer for ${options.timeout! / 1000} s`);
			reject(error);
			outgoing.destroy(error);
		});
		// The agent would pass a proxy's refusal on as if the bucket had answered.
		outgoing.on('proxyConnect', ({statusCode, statusText}: {statusCode: number; statusText: string}) => {
			if (statusCode !== 200) {
				reject(networkError('ECONNREFUSED', `the proxy answered ${statusCode} ${statusText}`));
			}
		});
		for (const event of ['socket', 'close']) {
			outgoing.once(event, () => {
				clearTimeout(connecting);
			});
		}

		outgoing.end(body);
	});
}

async function receive(incoming: http.IncomingMessage, into: Uint8Array | undefined): Promise<Response> {
	const status = incoming.statusCode!;
	const target = status < 300 ? into : undefined;
	const chunks: Buffer[] = [];
	let received = 0;
	return new Promise((resolve, reject) => {
		// Such a body is not the range that was asked for, and must never be taken for it.
		if (target && Number(incoming.headers['content-length'] ?? target.length) !== target.length) {
			incoming.destroy(networkError('EPROTO', 'the server sent other bytes than were asked for'));
		}

		// The parser, which listens first, has copied the body out of what the socket read.
		const {socket} = incoming;
		if (target) {
			socket.on('data', free);
			incoming.prependOnceListener('end', () => {
				socket.off('data', free);
			});
		}

		incoming.on('error', reject).on('data', (chunk: Buffer) => {
			const at = received;
			received += chunk.length;
			Atomics.add(shared, slot.bytes, BigInt(chunk.length));
			if (isInSocketBuffer(chunk)) {
				// Another read may have overwritten it by now.
				incoming.destroy(networkError('EPROTO', 'this version of Node does not copy what it parses'));
			} else if (!target) {
				chunks.push(chunk);
			} else if (received <= target.length && !incoming.destroyed) {
				target.set(chunk, at);
				free(chunk);
			}
		}).on('end', () => {
			if (target && received !== target.length) {
				reject(networkError('EPROTO', 'the server sent other bytes than were asked for'));
			}

			resolve({status, headers: incoming.headers, body: Buffer.concat(chunks)});
		});
	});
}

const {port1: closedPort} = new MessageChannel();
closedPort.close();

/** Node allocates each chunk anew and collects them late. Sending one to a closed port frees its memory at once. */
function free(chunk: Buffer): void {
	if (chunk.length === chunk.buffer.byteLength && !isInSocketBuffer(chunk)) {
		closedPort.postMessage(undefined, [chunk.buffer as ArrayBuffer]);
	}
}
