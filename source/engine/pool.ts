import {Worker} from 'node:worker_threads';
import {volume} from '../checkpoint/box.js';
import {FileError, UserError, messageOf} from '../checkpoint/errors.js';
import type {
	Finding, Reply, Step, WorkerSetup,
} from './steps.js';

const mostPieces = 256;
const mostElements = 2 ** 23;

export type PoolOptions = {
	jobs: number;
	setup: WorkerSetup;
	signal: AbortSignal;
	/** Called before a batch goes to a worker; what it returns is called with the batch's findings. */
	onBatch: (steps: Step[]) => (findings: Finding[]) => void;
};

/** Runs tasks on worker threads. However it ends, every worker has stopped and closed its files by then. */
export async function runTasks(tasks: Iterator<Iterator<Step>>, {jobs, setup, signal, onBatch}: PoolOptions): Promise<void> {
	const workers: Worker[] = [];
	let isOver = false;

	const runLane = async (): Promise<void> => new Promise((resolve, reject) => {
		const batches = batchesOf(tasks);
		let worker: Worker | undefined;
		let report: (findings: Finding[]) => void;

		const advance = (reply?: Reply): void => {
			try {
				if (reply) {
					report(findingsOf(reply));
				}

				const batch = isOver ? undefined : batches.next().value;
				if (!batch) {
					resolve();
					return;
				}

				if (!worker) {
					worker = startWorker(setup, reject).on('message', advance);
					workers.push(worker);
				}

				report = onBatch(batch);
				worker.postMessage(batch);
			} catch (error) {
				reject(error instanceof Error ? error : new Error(messageOf(error)));
			}
		};

		advance();
	});

	signal.throwIfAborted();
	try {
		await new Promise((resolve, reject) => {
			signal.addEventListener('abort', () => {
				reject(signal.reason as Error);
			}, {once: true});
			Promise.all(Array.from({length: jobs}, runLane)).then(resolve, reject);
		});
	} finally {
		isOver = true;
		await Promise.all(workers.map(async worker => worker.terminate()));
	}
}

function startWorker(setup: WorkerSetup, onDeath: (error: Error) => void): Worker {
	const died = (reason: string): void => {
		onDeath(new UserError('uncoded', `A worker thread died: ${reason}.`));
	};

	// A worker makes only short-lived garbage, and V8 would let that grow to 48 MiB.
	return new Worker(new URL(import.meta.resolve('#worker')), {workerData: setup, resourceLimits: {maxYoungGenerationSizeMb: 3}})
		.on('error', error => {
			died(messageOf(error));
		})
		.on('exit', code => {
			died(`it exited with status ${code}`);
		});
}

function findingsOf(reply: Reply): Finding[] {
	if ('findings' in reply) {
		return reply.findings;
	}

	const {message, code, isExpected} = reply.failure;
	if (code !== undefined) {
		throw new FileError(code, message);
	}

	throw isExpected ? new UserError('uncoded', message) : new Error(message);
}

// A lane keeps a task until it is done, and small tasks share a batch.
function * batchesOf(tasks: Iterator<Iterator<Step>>): Generator<Step[], undefined> {
	let batch: Step[] = [];
	let load = 0;
	for (let task = tasks.next(); !task.done; task = tasks.next()) {
		for (let step = task.value.next(); !step.done; step = task.value.next()) {
			batch.push(step.value);
			load += loadOf(step.value);
			if (load >= 1) {
				yield batch;
				batch = [];
				load = 0;
			}
		}
	}

	if (batch.length > 0) {
		yield batch;
	}
}

function loadOf(step: Step): number {
	if ('sources' in step) {
		return step.sources.reduce((sum, source) => sum + (source.pieces.length / mostPieces) + (volume(step.box.size) / mostElements), 0);
	}

	return (1 / mostPieces) + (step.kind === 'check' ? step.region.length / 2 / mostElements : 0);
}
