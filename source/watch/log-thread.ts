import {Worker} from 'node:worker_threads';
import {environment} from '../core/environment.js';
import {messageOf} from '../core/errors.js';
import {noLog} from '../runs/logs/run-log.js';
import type {LogQuery, LogReply} from '../runs/logs/thread.js';

/** Reads the logs of all runs on one thread, so that a long or slow log never holds up the screen. */
export class LogThread {
	private worker: Worker | undefined;
	/** The thread answers in order. */
	private readonly waiting: Array<(reply: LogReply) => void> = [];
	/** The last request that the thread got for each run. */
	private readonly requests = new Map<string, LogQuery['request']>();
	private isClosed = false;

	/** It never rejects. */
	async ask({run, request, questions}: Required<LogQuery>): Promise<LogReply> {
		if (this.isClosed) {
			return {answers: []};
		}

		this.worker ??= this.start();
		this.worker.postMessage({run, request: request === this.requests.get(run) ? undefined : request, questions});
		this.requests.set(run, request);
		return new Promise(resolve => {
			this.waiting.push(resolve);
		});
	}

	close(): void {
		this.isClosed = true;
		void this.worker?.terminate();
	}

	private start(): Worker {
		// Parsing makes only short-lived garbage, and V8 would let that grow to 48 MiB.
		const options = {env: environment(), execArgv: [], resourceLimits: {maxYoungGenerationSizeMb: 3}};
		let problem = 'its thread has ended';
		return new Worker(new URL(import.meta.resolve('#log-thread')), options)
			.on('message', (reply: LogReply) => {
				this.waiting.shift()?.(reply);
			})
			.on('error', error => {
				problem = messageOf(error);
			})
			.on('exit', () => {
				this.worker = undefined;
				this.requests.clear();
				for (const resolve of this.waiting.splice(0)) {
					resolve({log: {...noLog, problem: `The log could not be read: ${problem}.`}, answers: []});
				}
			});
	}
}
