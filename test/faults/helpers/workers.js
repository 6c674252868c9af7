// A fault is injected into the thread that does the I/O, so the engine's workers must run in the test's own thread.
// That also spares a sweep thousands of thread starts.
import {EventEmitter} from 'node:events';
import {syncBuiltinESMExports} from 'node:module';
import threads from 'node:worker_threads';
import {serve} from '#source/engine/worker/serve.js';
import {openChunk} from '#source/formats/codecs/torch/chunk.js';

// eslint-disable-next-line unicorn/prefer-event-target -- A Worker is an EventEmitter.
class WorkerInThisThread extends EventEmitter {
	// eslint-disable-next-line unicorn/prefer-event-target -- So is its port.
	port = Object.assign(new EventEmitter(), {postMessage: reply => this.emit('message', reply)});
	ref = () => undefined;
	unref = () => undefined;

	constructor() {
		super();
		threads.parentPort = this.port;
		syncBuiltinESMExports();
		serve(openChunk);
	}

	postMessage(message) {
		this.pending = setImmediate(() => {
			threads.parentPort = this.port;
			syncBuiltinESMExports();
			this.port.emit('message', message);
		});
	}

	async terminate() {
		clearImmediate(this.pending);
	}
}

export function runWorkersInThisThread() {
	// The bucket thread stays a real one, since this thread blocks on its replies.
	threads.Worker = new Proxy(threads.Worker, {
		construct(Worker, [url, options]) {
			const isEngineWorker = String(url) === import.meta.resolve('#worker');
			return isEngineWorker ? new WorkerInThisThread() : new Worker(url, options);
		},
	});
	syncBuiltinESMExports();
}
