// All that a command says: to people, as JSON, or to the app that forked it.
import {withFlags} from '../api/define/command-line.js';
import {type UserError, reportOf} from '../core/errors.js';
import {printable} from '../core/text.js';
import type {Progress} from '../engine/control.js';
import type {Host} from './command.js';
import {createProgressBar} from './progress-bar.js';

/** The keys of a result that hold our own prose. The others may hold users' names, which must stay as they are. */
const messageKeys = new Set(['message', 'warnings', 'problem', 'reason', 'notes', 'remarks', 'summary', 'load_note']);

/** A copy of a result in which the options that its messages mention are spelt as flags. */
function worded(value: unknown, isMessage = false): unknown {
	if (typeof value !== 'object' || value === null) {
		return isMessage && typeof value === 'string' ? withFlags(value) : value;
	}

	return Array.isArray(value)
		? value.map(item => worded(item, isMessage))
		: Object.fromEntries(Object.entries(value).map(([key, item]) => [key, worded(item, messageKeys.has(key))]));
}

export class Output {
	readonly isJson: boolean;
	readonly host: Host;
	private readonly bar: ReturnType<typeof createProgressBar>;

	constructor(host: Host, isJson: boolean) {
		this.host = host;
		this.isJson = isJson;
		this.bar = createProgressBar(host.stderr);
	}

	/** Prints `lines` for people, with control characters escaped, or else the value as one line of JSON. */
	result<Result>(value: Result, lines?: (value: Result) => string[]): void {
		this.bar.clear();
		if (this.host.parent) {
			this.host.parent.send({type: 'result', value});
			return;
		}

		const json = JSON.stringify(value);
		// Few results mention an option, and some are large.
		const result = json.includes('`{') ? worded(value) as Result : value;
		if (lines && !this.isJson) {
			this.host.stdout.write(lines(result).map(line => `${printable(line)}\n`).join(''));
		} else {
			this.host.stdout.write(`${escapeControls(result === value ? json : JSON.stringify(result))}\n`);
		}
	}

	progress(progress: Progress): void {
		if (this.host.parent) {
			this.host.parent.send({type: 'progress', ...progress});
		} else {
			this.bar.show(progress);
		}
	}

	/** Prints a message for people on stderr. */
	note(message: string): void {
		if (!this.host.parent) {
			this.bar.clear();
			this.host.stderr.write(withFlags(message).split('\n').map(line => `${printable(line)}\n`).join(''));
		}
	}

	warn(message: string): void {
		this.host.parent?.send({type: 'warning', message});
		this.note(`warning: ${printable(message)}`);
	}

	/** With `isJson`, stdout also gets the error as one JSON object. */
	failure(error: UserError, isJson = this.isJson): void {
		const {code, message, fields} = reportOf(error);
		if (this.host.parent) {
			this.host.parent.send({type: 'error', code, message, fields});
		} else if (isJson) {
			this.result({...fields, code, message});
		}

		// Later lines are indented, so that a file name with a line break in it cannot imitate a message of ours.
		this.note(`ckptop: ${message.replaceAll(/\n(?! {2})/g, '\n  ')}`);
	}
}

// JSON.stringify escapes only the C0 control characters, and some terminals obey the C1 ones too.
function escapeControls(json: string): string {
	return json.replaceAll(/[^ -~]/g, character => {
		const code = character.codePointAt(0)!.toString(16).padStart(4, '0');
		return printable(character) === character ? character : String.raw`\u${code}`;
	});
}
