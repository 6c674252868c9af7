// Ties a command line to this process: its streams, its signals, its exit status and the app that forked it.
import process from 'node:process';
import {environment} from '../core/environment.js';
import {UserError, codeOf, messageOf} from '../core/errors.js';
import {childVariable, runnerVariable, ticketVariable} from '../storage/host/child-process.js';
import {bucketTraffic} from '../storage/s3/traffic.js';
import type {ChildMessage, ParentMessage} from '../watch/jobs/messages.js';
import type {OwnRecord} from '../watch/jobs/outliving.js';
import type {Ticket} from '../watch/jobs/records.js';
import type {Host} from './output.js';
import {runCommandLine} from './run.js';
import {keepHeapSmall, optimiseLate} from './v8-flags.js';

const signals = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

export async function main(argv: string[]): Promise<void> {
	if (takeVariable(runnerVariable) === '1') {
		const {runHandedOver} = await import('../watch/jobs/outliving.js');
		return runHandedOver();
	}

	const abort = new AbortController();
	const cancel = (signal: NodeJS.Signals = 'SIGHUP'): void => {
		abort.abort(new UserError('cancelled', `Cancelled by ${signal}.`, {signal}));
	};

	handleOutputErrors();
	const isChild = process.env[childVariable] === '1' && process.send !== undefined;
	const record = isChild ? await recordIfAsked(argv, cancel) : undefined;
	const status = await runCommandLine(argv, {
		stdout: process.stdout,
		stderr: process.stderr,
		// Opening stdin takes time, and few commands read it.
		get stdin() {
			return process.stdin;
		},
		signal: abort.signal,
		parent: isChild ? connectToParent(cancel, record) : undefined,
		ownProcess: controlProcess(cancel),
	});
	await record?.end(status);
	process.exitCode = status === 0 ? process.exitCode : status;
	// Nothing is left to clean up, so a signal may end the process at once again.
	for (const signal of signals) {
		process.off(signal, cancel);
	}

	process.channel?.unref();
}

/** The variable is for this process, and not for those that it starts. */
function takeVariable(name: string): string | undefined {
	const value = process.env[name];
	Reflect.deleteProperty(process.env, name);
	return value;
}

async function recordIfAsked(argv: string[], cancel: (signal: 'SIGINT') => void): Promise<OwnRecord | undefined> {
	const text = takeVariable(ticketVariable);
	if (text === undefined) {
		return undefined;
	}

	const {recordOwnJob} = await import('../watch/jobs/outliving.js');
	const ticket = JSON.parse(text) as Ticket;
	return recordOwnJob({...ticket, request: {...ticket.request, argv}}, () => {
		cancel('SIGINT');
	});
}

/** Until work begins that has something to clean up, a signal ends the process at once, even in a hung read. */
function controlProcess(cancel: (signal?: NodeJS.Signals) => void): Host['ownProcess'] {
	let hasBegun = false;
	let isWatching = false;
	return {
		expectJob: keepHeapSmall,
		beginJob() {
			if (hasBegun) {
				return;
			}

			hasBegun = true;
			for (const signal of signals) {
				process.once(signal, cancel);
			}

			keepHeapSmall();
			optimiseLate();
		},
		beginWatching() {
			// What a key press starts runs outside the command's asynchronous context.
			Object.assign(process.env, environment());
			if (isWatching) {
				return;
			}

			isWatching = true;
			// The handlers stay, so that a second signal cannot cut the clean-up short.
			for (const signal of signals) {
				process.on(signal, cancel);
			}

			// A closed pipe or terminal means that nobody is watching any more.
			process.stdout.on('error', () => {
				cancel();
			});
			// Its heap is small anyway, and collections would be most of what it does while it is idle.
			keepHeapSmall(100);
			optimiseLate();
		},
		kill() {
			process.removeAllListeners('SIGTERM');
			process.kill(process.pid, 'SIGTERM');
		},
	};
}

/** A job that keeps a `record` goes on without its parent. */
function connectToParent(cancel: () => void, record: OwnRecord | undefined): Host['parent'] {
	let isPaused = false;
	process.on('message', (message: ParentMessage) => {
		isPaused = message.type === 'pause';
	});
	if (!record) {
		process.once('disconnect', cancel);
		if (!process.connected) {
			cancel();
		}
	}

	const send = (message: ChildMessage): void => {
		if (process.connected) {
			// Without a callback, sending to a parent that has just exited is an uncaught error.
			process.send?.(message, undefined, undefined, () => undefined);
		}
	};

	return {
		isPaused: () => isPaused && process.connected,
		send(message) {
			const traffic = bucketTraffic();
			if (traffic.requests > 0) {
				send({type: 'traffic', ...traffic});
			}

			record?.hear(message);
			send(message);
		},
	};
}

// A reader that closes the pipe early, such as `head`, is no reason to abandon the work or its clean-up.
function handleOutputErrors(): void {
	for (const stream of [process.stdout, process.stderr]) {
		stream.on('error', error => {
			if (codeOf(error) === 'EPIPE') {
				return;
			}

			process.exitCode = Math.max(1, Number(process.exitCode ?? 0));
			if (stream === process.stdout) {
				process.stderr.write(`ckptop: Cannot print the result: ${messageOf(error)}\n`);
			}
		});
	}
}
