// Stands before an S3 server on this host. It notes each request, and can add latency, a cap on speed, and faults.
// Headers pass unchanged, so signatures hold.
import http from 'node:http';
import {Transform, pipeline} from 'node:stream';
import {setTimeout} from 'node:timers/promises';
import {errorBody} from './memory-s3.js';

/** Each gets `{request, response, forward}`. `forward(onAnswer)` passes the request on to the server. */
const actions = {
	reset: ({request}) => request.socket.destroy(),
	silence: ({request}) => request.resume(),
	'lost answer': ({request, forward}) => forward(answer => answer.resume().on('end', () => request.socket.destroy())),
	'short body': ({request, response, forward}) => forward(async answer => {
		const [chunk = ''] = await answer.toArray();
		response.writeHead(answer.statusCode, answer.headers);
		response.write(chunk.slice(0, chunk.length / 2), () => request.socket.destroy());
	}),
	'no range'({request, response}) {
		request.resume();
		response.end('This is not the range that was asked for.');
	},
};

function refuse({request, response}, {status, code, headers}) {
	request.resume().on('end', () => response.writeHead(status, headers).end(errorBody(code)));
}

function paced(bytesPerSecond) {
	let dueAt = performance.now();
	return new Transform({
		async transform(chunk, _, done) {
			// A timer is coarse, so a little credit is kept from one chunk to the next.
			dueAt = Math.max(dueAt, performance.now() - 4) + (chunk.length / bytesPerSecond * 1000);
			if (dueAt - performance.now() > 2) {
				await setTimeout(dueAt - performance.now());
			}

			done(undefined, chunk);
		},
	});
}

/**
Returns `{server, log, faults}`. The log holds `{line, range, ifMatch, status}` for each request, where `line` is its
method and path. A fault is `{pattern, skip, times}` with an `action` from above or a `status` and a `code`: it strikes
the requests whose line matches, after the first `skip`.
*/
export function createProxy(serverPort, {latencyMilliseconds = 0, bytesPerSecond} = {}) {
	const state = {log: [], faults: []};
	const agent = new http.Agent({keepAlive: true});
	const relay = (from, to) => {
		// A client that was killed has closed its end already, and newer versions of Node then refuse to pipe.
		if (from.destroyed || to.destroyed) {
			from.destroy();
			to.destroy();
		} else {
			pipeline(bytesPerSecond ? [from, paced(bytesPerSecond), to] : [from, to], () => undefined);
		}
	};

	state.server = http.createServer(async (request, response) => {
		const {method, url: path, headers} = request;
		const entry = {line: `${method} ${path}`, range: headers.range, ifMatch: headers['if-match']};
		state.log.push(entry);
		const forward = onAnswer => {
			const onward = http.request({host: '127.0.0.1', port: serverPort, method, path, headers, agent}, answer => {
				entry.status = answer.statusCode;
				onAnswer(answer);
			});
			relay(request, onward.on('error', () => response.destroy()));
		};

		const fault = state.faults.find(each => strikes(each, entry.line));
		if (latencyMilliseconds > 0) {
			await setTimeout(latencyMilliseconds);
		}

		if (fault) {
			(actions[fault.action] ?? refuse)({request, response, forward}, fault);
		} else {
			forward(answer => relay(answer, response.writeHead(answer.statusCode, answer.headers)));
		}
	});
	return state;
}

function strikes(fault, line) {
	const {pattern = /./, skip = 0, times = 1} = fault;
	const isMatch = pattern.test(line);
	fault.seen = (fault.seen ?? 0) + (isMatch ? 1 : 0);
	return isMatch && fault.seen > skip && fault.seen <= skip + times;
}
