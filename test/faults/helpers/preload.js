// Loaded into a real ckptop and its workers. `FAULT` says what happens before the operation of a given number that changes a file.
import fs from 'node:fs';
import process from 'node:process';
import {getEnvironmentData, isMainThread, setEnvironmentData} from 'node:worker_threads';
import {intercept} from './intercept.js';

const {root, at, action} = JSON.parse(process.env.FAULT);
const isForWorker = action.startsWith('worker');
const count = getEnvironmentData('count') ?? new Int32Array(new SharedArrayBuffer(4));
setEnvironmentData('count', count);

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

intercept(root, ({isChange, proceed}) => {
	if ((isForWorker ? !isMainThread : isChange) && Atomics.add(count, 0, 1) === at) {
		(actions[action] ?? (() => process.kill(process.pid, action)))();
	}

	return proceed();
});
