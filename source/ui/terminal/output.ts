import process from 'node:process';
import {Writable} from 'node:stream';
import type {WriteStream} from 'node:tty';
import ansiEscapes from 'ansi-escapes';
import {supportsUnicode, toAscii} from './ascii.js';

// eslint-disable-next-line no-control-regex
const colorCodes = /\u001B\[[39]\dm/g;

/**
The `stdout` that Ink is given. It takes Ink's frames, and sends the terminal only the lines that have changed.

Given the real one, Ink would rewrite the whole screen for every frame, and clear the scrollback each time.
*/
export class Output extends Writable {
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

	/** When a frame is taller than this, Ink writes it whole, after the code that clears the terminal. */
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
