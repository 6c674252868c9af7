import type {Worker} from 'node:worker_threads';
import {messageOf} from '../core/errors.js';
import {noLog} from '../runs/logs/run-log.js';
import type {LogQuery, LogReply} from '../runs/logs/thread.js';
import {startThread} from '../storage/host/threads.js';

/** The thread takes 30 MiB, so it rests beside a lone run that has saves and no log. It wakes to look again. */
const milliseconds = {beforeRest: 20_000, ofRest: 120_000};

type Asked = {request: LogQuery['request']; changedAt: number; askedAt: number; hasLog: boolean};

/** Reads the logs of all runs on one thread, so that a long or slow log never holds up the screen. */
export class LogThread {
	private thread: Thread | undefined;
	private readonly runs = new Map<string, Asked>();
	private isClosed = false;

	/** It never rejects. */
	async ask(query: Required<LogQuery>): Promise<LogReply> {
		const {run, request, questions} = query;
		const now = Date.now();
		const last = this.runs.get(run);
		const changedAt = request === last?.request && questions.length === 0 ? last.changedAt : now;
		const mayRest = (hasLog: boolean): boolean =>
			!hasLog && this.runs.size === 1 && request.saves.length > 0 && now - changedAt > milliseconds.beforeRest;
		if (this.isClosed
			|| (!this.thread && last && mayRest(last.hasLog) && now - last.askedAt < milliseconds.ofRest)) {
			return {answers: []};
		}

		try {
			this.thread = this.thread?.isAlive ? this.thread : new Thread();
		} catch (error) {
			return {log: {...noLog, problem: `The log could not be read: ${messageOf(error)}`}, answers: []};
		}

		const reply = await this.thread.ask(query);
		const hasLog = reply.log ? (reply.log.pulse ?? reply.log.problem) !== undefined : last?.hasLog === true;
		this.runs.set(run, {request, changedAt, askedAt: now, hasLog});
		if (mayRest(hasLog)) {
			this.thread.end();
			this.thread = undefined;
		}

		return reply;
	}

	close(): void {
		this.isClosed = true;
		this.thread?.end();
	}
}

class Thread {
	isAlive = true;
	/** It answers in order. */
	private readonly waiting: Array<(reply: LogReply) => void> = [];
	/** The last request that it got for each run. */
	private readonly requests = new Map<string, LogQuery['request']>();
	private readonly worker: Worker;

	constructor() {
		let cause = 'its thread has ended';
		this.worker = startThread(import.meta.resolve('#log-thread'))
			.on('message', (reply: LogReply) => {
				this.waiting.shift()?.(reply);
			})
			.on('error', error => {
				cause = messageOf(error);
			})
			.on('exit', () => {
				this.isAlive = false;
				for (const resolve of this.waiting.splice(0)) {
					resolve({log: {...noLog, problem: `The log could not be read: ${cause}.`}, answers: []});
				}
			});
	}

	async ask({run, request, questions}: LogQuery): Promise<LogReply> {
		this.worker.postMessage({run, request: request === this.requests.get(run) ? undefined : request, questions});
		this.requests.set(run, request);
		return new Promise(resolve => {
			this.waiting.push(resolve);
		});
	}

	end(): void {
		void this.worker.terminate();
	}
}
