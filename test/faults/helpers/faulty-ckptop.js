// The real program and its workers, with a fault. `FAULT` holds `{root, at, action}`: the action is taken just before
// the change to a file that has the number `at`, or before a worker's operation of that number if it is a worker's.
import fs from 'node:fs';
import {syncBuiltinESMExports} from 'node:module';
import process from 'node:process';
import threads from 'node:worker_threads';
import {intercept} from './intercept.js';

const {root, at, action} = JSON.parse(process.env.FAULT);
const isForWorker = action.startsWith('worker');
const count = threads.getEnvironmentData('count') ?? new Int32Array(new SharedArrayBuffer(4));
threads.setEnvironmentData('count', count);

const actions = {
	hold() {
		fs.writeSync(1, 'held\n');
		while (!fs.existsSync(`${root}/release`)) {
			Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
		}
	},

	'worker exits': () => process.exit(7),
	'worker throws': () => process._fatalException(new Error('injected')),
};

// Any other action is a signal, which the process sends to itself.
const act = actions[action] ?? (() => process.kill(process.pid, action));

intercept(root, ({isChange, proceed}) => {
	if ((isForWorker ? !threads.isMainThread : isChange) && Atomics.add(count, 0, 1) === at) {
		act();
	}

	return proceed();
});

if (threads.isMainThread) {
	threads.Worker = class extends threads.Worker {
		constructor(_, options) {
			super(new URL(import.meta.url), options);
		}
	};
	syncBuiltinESMExports();
	const {main} = await import('#source/cli/main.js');
	await main(process.argv.slice(2));
} else {
	await import('#source/worker.js');
}
