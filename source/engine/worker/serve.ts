import {parentPort, workerData} from 'node:worker_threads';
import {FileError, UserError, messageOf} from '../../checkpoint/errors.js';
import type {Reply, Step, WorkerSetup} from '../steps.js';
import {Executor} from './executor.js';
import type {OpenArchive} from './reader.js';

/** Answers each batch of steps from the main thread. */
export function serve(openArchive: OpenArchive): void {
	const executor = new Executor(workerData as WorkerSetup, openArchive);
	parentPort!.on('message', (steps: Step[]) => {
		let reply: Reply;
		try {
			reply = {findings: executor.runBatch(steps)};
		} catch (error) {
			reply = {failure: {message: messageOf(error), code: error instanceof FileError ? error.code : undefined, isExpected: error instanceof UserError}};
		}

		parentPort!.postMessage(reply);
	});
}
