// All that a command says: to people, as JSON, or to the app that forked it.
import type {Readable} from 'node:stream';
import {withFlags, withKeywords} from '../api/define/command-line.js';
import type {OptionTable} from '../api/define/command.js';
import type {Environment} from '../core/environment.js';
import {type UserError, reportOf} from '../core/errors.js';
import {printable} from '../core/text.js';
import type {Progress} from '../engine/control.js';
import type {ChildMessage} from '../watch/jobs/messages.js';
import {createThroughputMeter, formatThroughput} from '../watch/jobs/throughput.js';

type Stream = {write: (text: string) => void; isTTY?: boolean; columns?: number};

/** All that a command line can reach outside itself. */
export type Host = {
	stdout: Stream;
	stderr: Stream;
	stdin?: Readable & {isTTY?: boolean};
	env?: Environment;
	cwd?: string;
	signal?: AbortSignal;
	/** If the app forked this command, it is told of everything, and nothing is printed. */
	parent?: {send: (message: ChildMessage) => void; isPaused: () => boolean};
	/** Present if the command has a process to itself. */
	ownProcess?: {expectJob: () => void; beginJob: () => void; beginWatching: () => void; kill: () => void};
};

/** The keys of a result that hold our own prose. The others may hold users' names, which must stay as they are. */
const messageKeys = new Set(['message', 'warnings', 'problem', 'reason', 'notes', 'remarks', 'summary', 'load_note']);

/** A copy of a result in which the options that its messages mention are spelt by `spell`. */
function worded(value: unknown, spell: (message: string) => string, isMessage = false): unknown {
	if (typeof value !== 'object' || value === null) {
		return isMessage && typeof value === 'string' ? spell(value) : value;
	}

	return Array.isArray(value)
		? value.map(item => worded(item, spell, isMessage))
		: Object.fromEntries(Object.entries(value).map(([key, item]) =>
			[key, worded(item, spell, messageKeys.has(key))]));
}

export class Printer {
	isJson: boolean;
	/** If the Python package called the command: its options, which messages then name as keywords. */
	keywords: OptionTable | undefined;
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
		const result = json.includes('`{') ? worded(value, message => this.spell(message)) as Result : value;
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
			this.host.stderr.write(this.spell(message).split('\n').map(line => `${printable(line)}\n`).join(''));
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

	private spell(message: string): string {
		return this.keywords ? withKeywords(message, this.keywords) : withFlags(message);
	}
}

// JSON.stringify escapes only the C0 control characters, and some terminals obey the C1 ones too.
function escapeControls(json: string): string {
	return json.replaceAll(/[^ -~]/g, character => {
		const code = character.codePointAt(0)!.toString(16).padStart(4, '0');
		return printable(character) === character ? character : String.raw`\u${code}`;
	});
}

const barWidth = 24;

/** Draws a bar on stderr if that is a terminal, and otherwise logs a line every ten seconds. */
function createProgressBar(stderr: Stream): {show: (progress: Progress) => void; clear: () => void} {
	const measure = createThroughputMeter();
	const interval = stderr.isTTY ? 200 : 10_000;
	let shownAt = performance.now();
	let isDrawn = false;

	return {
		show(progress) {
			const throughput = measure(progress);
			if (performance.now() - shownAt < interval) {
				return;
			}

			shownAt = performance.now();
			const filled = Math.floor(throughput.fraction * barWidth);
			const bar = '#'.repeat(filled).padEnd(barWidth, '-');
			const line = `${progress.phase}  [${bar}]  ${formatThroughput(throughput)}`;
			isDrawn = stderr.isTTY === true;
			stderr.write(isDrawn ? `\r${line.slice(0, (Number(stderr.columns) || 80) - 1)}\u001B[K` : `${line}\n`);
		},
		clear() {
			if (isDrawn) {
				stderr.write('\r\u001B[K');
				isDrawn = false;
			}
		},
	};
}
