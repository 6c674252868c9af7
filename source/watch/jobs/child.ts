import {spawn} from 'node:child_process';
import {once} from 'node:events';
import {finished} from 'node:stream/promises';
import * as v from 'valibot';
import type {Command, ResultOf} from '../../api/define/command.js';
import {withoutSettings} from '../../api/define/settings.js';
import {environment} from '../../core/environment.js';
import {mention} from '../../core/mentions.js';
import {childVariable, ownCommandLine, runnerVariable, ticketVariable} from '../../storage/host/child-process.js';
import {lowerPriority} from '../../storage/host/priority.js';
import {type ChildMessage, childMessageSchema} from './messages.js';
import type {Child, Outcome} from './outcome.js';
import type {Ticket} from './records.js';

export type {Child, Outcome} from './outcome.js';

type Failure = Pick<Outcome, 'error' | 'errorCode' | 'errorFields'>;

export type ChildOptions = {
	/** Keeps the normal CPU priority, for short work that a person is waiting for. */
	isUrgent?: boolean;
	/** The child fails with `out-of-memory` if its heap would grow past this. */
	heapBytes?: number;
	/** With this, it keeps a record of itself, and survives both this process and its terminal. */
	ticket?: Ticket;
	onMessage?: (message: ChildMessage) => void;
};

/** The jobs that a pane had not started, and the process ids of those that they wait for. */
export type Handover = {tickets: Ticket[]; after: number[]};

const stderrCharactersKept = 4000;
const mostReadsInTicket = 100;
const largestHeapBytes = 4 * (2 ** 30);

/** What all child processes so far have asked of buckets. */
export const childTraffic = {requests: 0, bytes: 0};

/** The latest result of a child that ran `command`. The child is this very program, so the type holds. */
export function resultOf<Definition extends Command>({results}: Outcome, _command: Definition) {
	return results.at(-1) as ResultOf<Definition> | undefined;
}

/** Runs a ckptop command in its own process, so that the screen never waits and the memory is returned afterwards. */
export function runChild(argv: readonly string[], options: ChildOptions = {}): Child {
	const {isUrgent, heapBytes, ticket, onMessage} = options;
	const [program, ...programArguments] = ownCommandLine();
	const variables = {[childVariable]: '1', [ticketVariable]: ticket && shortText(ticket)};
	const child = spawn(program, [...programArguments, ...argv], {
		env: {...environment(), ...withoutSettings, ...variables, NODE_OPTIONS: nodeOptions(heapBytes)},
		detached: ticket !== undefined,
		stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
	});
	if (!isUrgent && child.pid !== undefined) {
		lowerPriority(child.pid);
	}

	let stderr = '';
	child.stderr?.setEncoding('utf8').on('data', (text: string) => {
		stderr = (stderr + text).slice(-stderrCharactersKept);
	});

	const results: unknown[] = [];
	const warnings: string[] = [];
	let failure: Failure | undefined;
	let traffic = {requests: 0, bytes: 0};
	child.on('message', (message: unknown) => {
		if (!v.is(childMessageSchema, message)) {
			return;
		}

		switch (message.type) {
			case 'result': {
				results.push(message.value);
				break;
			}

			case 'warning': {
				warnings.push(message.message);
				break;
			}

			case 'error': {
				failure ??= {error: message.message, errorCode: message.code, errorFields: message.fields};
				break;
			}

			case 'traffic': {
				childTraffic.requests += message.requests - traffic.requests;
				childTraffic.bytes += message.bytes - traffic.bytes;
				traffic = message;
				break;
			}

			case 'progress': {
				break;
			}
		}

		onMessage?.(message);
	});

	const outcome = new Promise<Outcome>(resolve => {
		child.on('error', error => {
			const message = `The job could not be run: ${error.message}`;
			resolve({results, warnings, error: message, errorCode: 'job-not-started'});
		});
		child.on('close', (status, signal) => {
			// Verify and diff exit with 1 after reporting damage or a difference, which is still a result.
			const hasFinished = status === 0 || (status === 1 && results.length > 0);
			if (!hasFinished) {
				failure ??= describeCrash(status, signal, stderr);
			}

			resolve({results, warnings, ...failure});
		});
	});

	return {
		outcome,
		send(message) {
			if (child.connected) {
				// With a callback, a child that has just exited is not an uncaught error.
				child.send(message, () => undefined);
			}
		},
		cancel() {
			child.kill('SIGINT');
		},
		interrupt() {
			child.kill('SIGTERM');
		},
		leave() {
			if (child.connected) {
				child.disconnect();
			}

			child.stderr?.destroy();
			child.unref();
			return child.pid;
		},
	};
}

/** The length of a variable is limited. The child knows its own arguments, and the reads only name its run. */
function shortText({request, ...ticket}: Ticket): string {
	const reads = request.reads.slice(0, mostReadsInTicket);
	return JSON.stringify({...ticket, request: {...request, argv: [], reads}});
}

/** Starts a process that runs these jobs, and outlives this one. */
export async function handOver(handover: Handover): Promise<void> {
	const [program, ...programArguments] = ownCommandLine();
	const env = {...environment(), [runnerVariable]: '1'};
	const runner = spawn(program, programArguments, {env, detached: true, stdio: ['pipe', 'ignore', 'ignore']});
	await Promise.all([once(runner, 'spawn'), finished(runner.stdin.end(JSON.stringify(handover)))]);
	runner.unref();
}

function nodeOptions(heapBytes = Infinity): string | undefined {
	const inherited = environment()['NODE_OPTIONS'];
	const limit = `--max-old-space-size=${Math.floor(heapBytes / (2 ** 20))}`;
	return heapBytes < largestHeapBytes ? `${inherited ?? ''} ${limit}` : inherited;
}

function describeCrash(status: number | null, signal: string | null, stderr: string): Failure {
	// V8 aborts the process when its heap is full, so this text is the only sign of the cause.
	if (stderr.includes('JavaScript heap out of memory')) {
		const error = `It needs more memory than is free above ${mention('memoryFloor')}.`;
		return {error, errorCode: 'out-of-memory'};
	}

	const ending = signal === null ? `ended with status ${status}` : `was killed by ${signal}`;
	return {error: (signal === null && stderr.trim()) || `The job ${ending}.`, errorCode: 'job-crashed'};
}
