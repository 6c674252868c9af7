import {fork} from 'node:child_process';
import process from 'node:process';
import {fileURLToPath} from 'node:url';
import {lowerPriority} from '../host/priority.js';
import {type ChildMessage, type ParentMessage, childVariable} from './messages.js';

export type Outcome = {results: unknown[]; warnings: string[]; error?: string};

export type Child = {
	/** Never rejects. */
	outcome: Promise<Outcome>;
	send: (message: ParentMessage) => void;
	cancel: () => void;
};

export type ChildOptions = {
	/** Someone is waiting for the answer, and it is short work. */
	isUrgent?: boolean;
	onMessage?: (message: ChildMessage) => void;
};

/** What a child has answered. It is this very program, so the caller knows the shape from the command that it ran. */
export const resultsOf = <Result>({results}: Pick<Outcome, 'results'>): Result[] => results as Result[];

/** Runs a headless command in a process of its own, so that the screen never waits and the memory goes back afterwards. */
export function runChild(words: string[], {isUrgent, onMessage}: ChildOptions = {}): Child {
	const child = fork(fileURLToPath(import.meta.resolve('#cli')), words, {
		env: {...process.env, [childVariable]: '1'}, execArgv: [], stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
	});
	if (!isUrgent && child.pid !== undefined) {
		lowerPriority(child.pid);
	}

	const outcome: Outcome = {results: [], warnings: []};
	let stderr = '';
	child.stderr?.setEncoding('utf8').on('data', (text: string) => {
		stderr = (stderr + text).slice(-2000);
	});

	child.on('message', (message: ChildMessage) => {
		outcome.results.push(...(message.type === 'result' ? [message.value] : []));
		outcome.warnings.push(...(message.type === 'warning' ? [message.message] : []));
		outcome.error ??= message.type === 'error' ? message.message : undefined;
		onMessage?.(message);
	});

	return {
		outcome: new Promise(resolve => {
			child.on('error', error => {
				resolve({...outcome, error: `The job could not be run: ${error.message}`});
			}).on('close', (code, signal) => {
				// Verify and diff end with status 1 when they have an answer that is bad news.
				const isAnswered = code === 0 || (code === 1 && outcome.results.length > 0);
				const death = signal === null ? stderr.trim() || `The job ended with status ${code}.` : `The job was killed by ${signal}.`;
				resolve({...outcome, error: outcome.error ?? (isAnswered ? undefined : death)});
			});
		}),
		send(message) {
			if (child.connected) {
				child.send(message, () => undefined);
			}
		},
		cancel() {
			child.kill('SIGTERM');
		},
	};
}
