import {fork} from 'node:child_process';
import process from 'node:process';
import {fileURLToPath} from 'node:url';
import * as v from 'valibot';
import type {ErrorFields} from '../checkpoint/errors.js';
import {lowerPriority} from '../host/priority.js';
import {type ChildMessage, type ParentMessage, childMessageSchema, childVariable} from './messages.js';

/** What a child process reported before it ended. */
export type Outcome = {
	/** One value for each line that the command would have printed with `--json`. Read them with `resultsOf`. */
	results: readonly unknown[];
	warnings: readonly string[];
	/** The message of the error that it failed with. */
	error?: string;
	errorCode?: string;
	errorFields?: ErrorFields;
};

export type Child = {
	/** Never rejects. */
	outcome: Promise<Outcome>;
	send: (message: ParentMessage) => void;
	cancel: () => void;
};

export type ChildOptions = {
	/** Keeps the normal CPU priority, for short work that a person is waiting for. */
	isUrgent?: boolean;
	onMessage?: (message: ChildMessage) => void;
};

const stderrCharactersKept = 2000;

/** The results that have the shape of `schema`. */
export function resultsOf<Result>({results}: Pick<Outcome, 'results'>, schema?: v.GenericSchema<unknown, Result>): Result[] {
	if (!schema) {
		return results as Result[];
	}

	return results.map(result => v.safeParse(schema, result)).filter(({success}) => success).map(({output}) => output as Result);
}

/** Runs a ckptop command in its own process, so that the screen never waits and the memory is returned afterwards. */
export function runChild(argv: readonly string[], {isUrgent, onMessage}: ChildOptions = {}): Child {
	const child = fork(fileURLToPath(import.meta.resolve('#cli')), argv, {
		env: {...process.env, [childVariable]: '1'},
		execArgv: [],
		stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
	});
	if (!isUrgent && child.pid !== undefined) {
		lowerPriority(child.pid);
	}

	let stderr = '';
	child.stderr?.setEncoding('utf8').on('data', (text: string) => {
		stderr = (stderr + text).slice(-stderrCharactersKept);
	});

	const results: unknown[] = [];
	const warnings: string[] = [];
	let failure: Pick<Outcome, 'error' | 'errorCode' | 'errorFields'> | undefined;
	child.on('message', (message: unknown) => {
		if (!v.is(childMessageSchema, message)) {
			return;
		}

		if (message.type === 'result') {
			results.push(message.value);
		} else if (message.type === 'warning') {
			warnings.push(message.message);
		} else if (message.type === 'error') {
			failure ??= {error: message.message, errorCode: message.code, errorFields: message.fields};
		}

		onMessage?.(message);
	});

	const outcome = new Promise<Outcome>(resolve => {
		child.on('error', error => {
			resolve({results, warnings, error: `The job could not be run: ${error.message}`, errorCode: 'job-not-started'});
		});
		child.on('close', (status, signal) => {
			// Verify and diff exit with 1 after reporting damage or a difference, which is still a result.
			const hasFinished = status === 0 || (status === 1 && results.length > 0);
			if (!hasFinished) {
				failure ??= {error: describeCrash(status, signal, stderr), errorCode: 'job-crashed'};
			}

			resolve({results, warnings, ...failure});
		});
	});

	return {
		outcome,
		send(message) {
			if (child.connected) {
				// With a callback, a child that has just exited is not an uncaught error.
				child.send(message, () => undefined);
			}
		},
		cancel() {
			child.kill('SIGTERM');
		},
	};
}

function describeCrash(status: number | null, signal: string | null, stderr: string): string {
	if (signal !== null) {
		return `The job was killed by ${signal}.`;
	}

	return stderr.trim() || `The job ended with status ${status}.`;
}
