import {parentPort, workerData} from 'node:worker_threads';
import {FileError, UserError, reportOf} from '../../core/errors.js';
import type {Failure, WorkerReply, Step, WorkerSetup} from '../steps.js';
import {Executor} from './executor.js';
import type {OpenArchive} from './reader.js';

/** Answers each batch of steps from the main thread. */
export function serve(openArchive: OpenArchive): void {
	const executor = new Executor(workerData as WorkerSetup, openArchive);
	parentPort!.on('message', (steps: Step[]) => {
		let reply: WorkerReply;
		try {
			reply = {findings: executor.runBatch(steps)};
		} catch (error) {
			reply = {failure: {...reportOf(error), kind: kindOf(error)}};
		}

		parentPort!.postMessage(reply);
	});
}

function kindOf(error: unknown): Failure['kind'] {
	if (error instanceof FileError) {
		return 'file';
	}

	return error instanceof UserError ? 'user' : 'unexpected';
}
