import {Writable} from 'node:stream';
import type {WriteStream} from 'node:tty';
import {supportsUnicode, toAscii} from './ascii.js';

const csi = '\u001B[';
// The alternate screen, the cursor and wrapping.
const enterCodes = `${csi}?1049h${csi}?25l${csi}?7l`;
const leaveCodes = `${csi}0m${csi}?7h${csi}?25h${csi}?1049l`;

/**
Ink's standard output. It repaints only the lines that changed.

Left to itself, Ink parses every cell of every frame, and clears the scrollback whenever a frame is as tall as the terminal.
*/
export class Painter extends Writable {
	private readonly terminal: WriteStream;
	private readonly isAscii = !supportsUnicode();
	private shown: string[] = [];
	private changedRows: number[] = [];
	private isActive = false;

	constructor(terminal: WriteStream) {
		super({decodeStrings: false});
		this.terminal = terminal;
	}

	get columns(): number {
		return this.terminal.columns || 80;
	}

	get rows(): number {
		return this.terminal.rows || 24;
	}

	enter(): void {
		this.isActive = true;
		this.invalidate();
		this.terminal.write(enterCodes);
	}

	leave(): void {
		if (this.isActive) {
			this.isActive = false;
			this.terminal.write(leaveCodes);
		}
	}

	/** The next frame is painted whole. */
	invalidate(): void {
		this.shown = [];
	}

	/** The lines of a frame that are not yet on the screen. What is written next is taken to be those. */
	changesIn(frame: string[]): string[] {
		this.changedRows = this.isActive ? [...frame.keys()].filter(row => frame[row] !== this.shown[row]) : [];
		this.shown = frame;
		return this.changedRows.map(row => frame[row]!);
	}

	override _write(text: string, _encoding: string, done: () => void): void {
		// Ink also writes its own code that hides the cursor.
		if (this.isActive && !text.startsWith(`${csi}?`)) {
			const lines = (this.isAscii ? toAscii(text) : text).split('\n');
			this.terminal.write(this.changedRows.splice(0).map((row, index) => `${csi}${row + 1}H${csi}2K${lines[index] ?? ''}`).join(''));
		}

		done();
	}
}
