// All that a command says: to people, as JSON, or to the app that forked it.
import process from 'node:process';
import {type UserError, reportOf} from '../../core/errors.js';
import {childVariable} from '../../storage/host/child-process.js';
import type {ChildMessage} from '../../watch/jobs/messages.js';
import {bucketTraffic} from '../../storage/s3/traffic.js';
import {printable} from '../../core/text.js';
import {withFlags} from '../flag-names.js';

export const isChild = process.env[childVariable] === '1' && process.send !== undefined;

export function tellParent(message: ChildMessage): void {
	const traffic = bucketTraffic();
	if (traffic.requests > 0) {
		send({type: 'traffic', ...traffic});
	}

	send(message);
}

function send(message: ChildMessage): void {
	if (process.connected) {
		// Without a callback, sending to a parent that has just exited is an uncaught error.
		process.send?.(message, undefined, undefined, () => undefined);
	}
}

/** Prints a result: `value` as one line of JSON, or else the lines for people. */
export function printResult(value: unknown, isJson: boolean | undefined, lines: () => string[]): void {
	if (isChild) {
		tellParent({type: 'result', value});
	} else if (isJson) {
		printJson(value);
	} else {
		printLines(lines());
	}
}

/** Prints lines for people on stdout, with control characters escaped. */
export function printLines(lines: string[]): void {
	if (!isChild) {
		process.stdout.write(lines.map(line => `${printable(withFlags(line))}\n`).join(''));
	}
}

export function printJson(value: unknown): void {
	// JSON.stringify escapes only the C0 control characters, and some terminals obey the C1 ones too.
	const json = withFlags(JSON.stringify(value)).replaceAll(/[^ -~]/g, character => {
		const code = character.codePointAt(0)!.toString(16).padStart(4, '0');
		return printable(character) === character ? character : String.raw`\u${code}`;
	});
	process.stdout.write(`${json}\n`);
}

/** Prints a message for people on stderr. */
export function note(message: string): void {
	if (!isChild) {
		const eraseProgressBar = process.stderr.isTTY ? '\r\u001B[K' : '';
		const lines = withFlags(message).split('\n').map(line => printable(line));
		process.stderr.write(`${eraseProgressBar}${lines.join('\n')}\n`);
	}
}

export function warn(message: string): void {
	if (isChild) {
		tellParent({type: 'warning', message});
	}

	note(`warning: ${printable(message)}`);
}

/** Reports a failure and sets the exit status. With `isJson`, stdout also gets the error as one JSON object. */
export function printFailure(error: UserError, isJson?: boolean): void {
	const {code, message, fields} = reportOf(error);
	if (isChild) {
		tellParent({type: 'error', code, message, fields});
	} else if (isJson) {
		printJson({...fields, code, message});
	}

	// Later lines are indented, so that a file name with a line break in it cannot imitate a message of ours.
	note(`ckptop: ${message.replaceAll(/\n(?! {2})/g, '\n  ')}`);
	process.exitCode = error.exitCode;
}
