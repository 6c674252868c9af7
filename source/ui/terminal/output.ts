import process from 'node:process';
import {Writable} from 'node:stream';
import type {WriteStream} from 'node:tty';
import ansiEscapes from 'ansi-escapes';
import stringWidth from 'string-width';

// eslint-disable-next-line no-control-regex
const colorCodes = /\u001B\[[39]\dm/g;

/**
The `stdout` that Ink is given. It takes Ink's frames, and sends the terminal only the lines that have changed.

Given the real one, Ink would rewrite the whole screen for every frame, and clear the scrollback each time.
*/
export class FrameStream extends Writable {
	private readonly terminal: WriteStream;
	private readonly isAscii = !supportsUnicode();
	private readonly hasColor = (process.env['NO_COLOR'] ?? '') === '';
	private frame = '';
	/** The lines on the screen, or `undefined` while the screen is not ours. */
	private shown: string[] | undefined;
	private isPaintDue = false;

	constructor(terminal: WriteStream) {
		super({decodeStrings: false});
		this.terminal = terminal;
	}

	get columns(): number {
		return this.terminal.columns || 80;
	}

	/** Zero, so that every frame is taller than the terminal. Ink then writes each one whole, after `clearTerminal`. */
	get rows(): number {
		return 0;
	}

	/** Paints the whole frame, and from then on its changes. */
	repaint(): void {
		this.shown = [];
		this.paintSoon();
	}

	stopPainting(): void {
		this.shown = undefined;
	}

	override _write(text: string, _encoding: string, done: () => void): void {
		// Ink's other writes move, hide or show the cursor.
		if (text.startsWith(ansiEscapes.clearTerminal)) {
			this.frame = text.slice(ansiEscapes.clearTerminal.length);
			this.paintSoon();
		}

		done();
	}

	// Of several frames in one turn of the event loop, only the last is worth sending.
	private paintSoon(): void {
		if (!this.isPaintDue) {
			this.isPaintDue = true;
			setImmediate(() => {
				this.isPaintDue = false;
				this.paint();
			});
		}
	}

	private paint(): void {
		const {shown} = this;
		if (shown) {
			this.shown = this.frame.split('\n');
			const changes = this.shown.map((line, row) => line === shown[row] ? '' : this.replaceLine(row, line));
			this.terminal.write(changes.join(''));
		}
	}

	private replaceLine(row: number, line: string): string {
		const styled = this.hasColor ? line : line.replaceAll(colorCodes, '');
		return ansiEscapes.cursorTo(0, row) + ansiEscapes.eraseLine + (this.isAscii ? toAscii(styled) : styled);
	}
}

// Each letter stands in for the glyph above it.
const glyphs = '◌▲∅○◦◐✔✖▸▾●·…█■▁▂▃▄▅▆▇░▒▓─│┌┐└┘├┤┬┴┼↑↓←→‹›×╭╮╰╯★Δ';
const letters = '~!0o.%+x>v*-~##_.,-=+*:+*-|+++++++++^v<><>x++++*d';

const standIns = new Map([...glyphs].map((glyph, index) => [glyph, letters[index]!]));
const braille = /[\u2800-\u28FF]/;

function supportsUnicode(environment = process.env): boolean {
	const locale = ['LC_ALL', 'LC_CTYPE', 'LANG'].map(name => environment[name]).find(Boolean);
	return /utf-?8/i.test(locale ?? '');
}

/** The same text in ASCII, with every character in the same column. */
export function toAscii(text: string): string {
	return text.replaceAll(/\P{ASCII}/gu, character =>
		braille.test(character) ? '*' : standIns.get(character) ?? '?'.repeat(stringWidth(character)));
}
