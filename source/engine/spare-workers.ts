// A worker takes longer to start than a small plan takes to run, and a command may run hundreds of those, as prune does
// when it verifies a run. So a worker that has done little waits a moment for the next plan.
import type {Worker} from 'node:worker_threads';

const waitMilliseconds = 3000;

const spares = new Map<Worker, NodeJS.Timeout>();

export const spareWorkerCount = (): number => spares.size;

/** It keeps no process alive meanwhile. */
export function keepSpareWorker(worker: Worker): void {
	const forget = (): void => {
		clearTimeout(spares.get(worker));
		spares.delete(worker);
	};

	const timer = setTimeout(() => {
		forget();
		void worker.terminate();
	}, waitMilliseconds);
	spares.set(worker, timer.unref());
	withoutListeners(worker).on('error', forget).on('exit', forget).unref();
}

export function takeSpareWorker(): Worker | undefined {
	const [worker] = spares.keys();
	if (worker) {
		clearTimeout(spares.get(worker));
		spares.delete(worker);
		withoutListeners(worker).ref();
	}

	return worker;
}

const withoutListeners = (worker: Worker): Worker =>
	worker.removeAllListeners('message').removeAllListeners('error').removeAllListeners('exit');
