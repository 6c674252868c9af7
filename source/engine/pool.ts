import type {Worker} from 'node:worker_threads';
import {volume} from '../core/box.js';
import {FileError, UserError, messageOf} from '../core/errors.js';
import {isStored, isView} from '../core/expression.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {startThread, wasmThreadsThatFit} from '../storage/host/threads.js';
import {keepSpareWorker, spareWorkerCount, takeSpareWorker} from './spare-workers.js';
import {
	type WorkerFinding, type Step, type StepExpression, type WorkerReply, type WorkerSetup, expressionsOfStep,
	granularity,
} from './steps.js';

export type PoolOptions = {
	setup: WorkerSetup;
	signal: AbortSignal;
	/** A worker keeps the settings for buckets that it started with, so it then serves no other plan. */
	usesBuckets?: boolean;
	/** Called before a batch goes to a worker; what it returns is called with the batch's findings. */
	onBatch: (steps: Step[]) => (findings: WorkerFinding[]) => void;
};

/** After more, a worker's memory has grown, and its start was a small part of the time. */
const mostBatchesOfSpares = 8;

/** Runs tasks on worker threads. However it ends, every worker has stopped working and closed its files by then. */
export async function runTasks(tasks: Iterator<Iterator<Step>>, options: PoolOptions): Promise<void> {
	const {setup, signal, usesBuckets = false, onBatch} = options;
	const workers: Worker[] = [];
	let isOver = false;
	let batchCount = 0;

	const keepWorkerBusy = async (): Promise<void> => new Promise((resolve, reject) => {
		const batches = batchesOf(tasks);
		let worker: Worker | undefined;
		let report: (findings: WorkerFinding[]) => void;

		const advance = (reply?: WorkerReply): void => {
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
					const spare = usesBuckets ? undefined : takeSpareWorker();
					worker = setUpWorker(spare, setup, reject).on('message', advance);
					workers.push(worker);
				}

				batchCount++;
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
			const count = wasmThreadsThatFit(setup.workers, usesBuckets ? 0 : spareWorkerCount());
			Promise.all(Array.from({length: count}, keepWorkerBusy)).then(resolve, reject);
		});
		for (const worker of usesBuckets || batchCount > mostBatchesOfSpares ? [] : workers.splice(0)) {
			keepSpareWorker(worker);
		}
	} finally {
		isOver = true;
		await Promise.all(workers.map(async worker => worker.terminate()));
	}
}

function setUpWorker(spare: Worker | undefined, setup: WorkerSetup, onDeath: (error: Error) => void): Worker {
	const died = (reason: string): void => {
		onDeath(new UserError('worker-died', `A worker thread died: ${reason}.`));
	};

	const worker = spare ?? startThread(import.meta.resolve('#worker'));
	worker.postMessage(setup);
	return worker
		.on('error', error => {
			died(messageOf(error));
		})
		.on('exit', code => {
			died(`it exited with status ${code}`);
		});
}

function findingsOf(reply: WorkerReply): WorkerFinding[] {
	if ('findings' in reply) {
		return reply.findings;
	}

	const {kind, code, message, fields} = reply.failure;
	if (kind === 'unexpected') {
		throw new Error(message);
	}

	throw kind === 'file' ? new FileError(code, message, fields) : new UserError(code, message, fields);
}

// One worker's batches. It keeps a task until that is done, and small tasks share a batch.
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

/** The fraction of a batch that a step fills. */
function loadOf(step: Step): number {
	if ('box' in step) {
		const elements = volume(step.box.size);
		return expressionsOfStep(step).reduce((sum, tensor) => sum + loadOfExpression(tensor, elements), 0);
	}

	const bytes = step.kind === 'check' ? step.region.length : (step.kind === 'read-back' ? step.range.length : 0);
	return (1 / granularity.batchPieces) + (bytes / 2 / granularity.batchElements);
}

function loadOfExpression(expression: StepExpression, elements: number): number {
	if (isStored(expression)) {
		const {isRemote} = capabilitiesOf(expression.pieces[0]?.region.path ?? '');
		const mostElements = granularity.batchElements * (isRemote ? granularity.batchGrowthInBucket : 1);
		return (expression.pieces.length / granularity.batchPieces) + (elements / mostElements);
	}

	const isConcat = isView(expression) && expression.kind === 'concat';
	const inputElements = isConcat ? elements / expression.inputs.length : elements;
	const ownLoad = 1 / granularity.batchPieces;
	return expression.inputs.reduce((sum, input) => sum + loadOfExpression(input, inputElements), ownLoad);
}
