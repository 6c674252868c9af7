import process from 'node:process';
import {printable} from '../../text/format.js';
import {type ChildMessage, childVariable} from '../../jobs/messages.js';

export const isChild = process.env[childVariable] === '1' && process.send !== undefined;

export function tellParent(message: ChildMessage): void {
	if (process.connected) {
		// With a callback, a parent that has just gone is not an uncaught error.
		process.send?.(message, undefined, undefined, () => undefined);
	}
}

/** Prints a result: `value` as one line of JSON, or else the lines for people. */
export function printResult(value: unknown, isJson: boolean | undefined, lines: () => string[]): void {
	if (isChild) {
		tellParent({type: 'result', value});
	} else if (isJson) {
		process.stdout.write(`${printableJson(value)}\n`);
	} else {
		printLines(lines());
	}
}

/** Lines for people on stdout, with control characters escaped. */
export function printLines(lines: string[]): void {
	if (!isChild) {
		process.stdout.write(lines.map(line => `${printable(line)}\n`).join(''));
	}
}

// JSON.stringify escapes the C0 controls only, and some terminals obey C1 too.
function printableJson(value: unknown): string {
	return JSON.stringify(value).replaceAll(/[^ -~]/g, character => printable(character) === character ? character : String.raw`\u${character.codePointAt(0)!.toString(16).padStart(4, '0')}`);
}

/** A line for people on stderr. */
export function note(message: string): void {
	if (!isChild) {
		const eraseProgress = process.stderr.isTTY ? '\r\u001B[K' : '';
		process.stderr.write(`${eraseProgress}${message.split('\n').map(line => printable(line)).join('\n')}\n`);
	}
}

export function warn(message: string): void {
	if (isChild) {
		tellParent({type: 'warning', message});
	}

	note(`warning: ${printable(message)}`);
}

export function fail(message: string, exitCode = 1): void {
	if (isChild) {
		tellParent({type: 'error', message});
	}

	// Indented, so that a line break in a name cannot begin a line that passes for ours.
	note(`ckptop: ${message.replaceAll(/\n(?! {2})/g, '\n  ')}`);
	process.exitCode = exitCode;
}

/** Lines up rows in columns. The columns listed in `numeric` are aligned to the right. */
export function columns(rows: string[][], numeric: number[] = []): string[] {
	const cells = rows.map(row => row.map(cell => printable(cell)));
	const widths: number[] = [];
	for (const row of cells) {
		for (const [index, cell] of row.entries()) {
			widths[index] = Math.max(widths[index] ?? 0, cell.length);
		}
	}

	return cells.map(row => row.map((cell, index) => numeric.includes(index) ? cell.padStart(widths[index]!) : cell.padEnd(widths[index]!)).join('  ').trimEnd());
}
