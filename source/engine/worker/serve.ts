import {parentPort} from 'node:worker_threads';
import {FileError, UserError, reportOf} from '../../core/errors.js';
import type {Failure, WorkerReply, Step, WorkerSetup} from '../steps.js';
import {Executor} from './executor.js';
import type {OpenArchive} from './reader.js';

/** Answers each batch of steps from the main thread. A plan's batches follow its setup. */
export function serve(openArchive: OpenArchive): void {
	let executor: Executor;
	parentPort!.on('message', (message: WorkerSetup | Step[]) => {
		if (!Array.isArray(message)) {
			executor = new Executor(message, openArchive);
			return;
		}

		let reply: WorkerReply;
		try {
			reply = {findings: executor.runBatch(message)};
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
