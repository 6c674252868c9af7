import {Buffer} from 'node:buffer';
import process from 'node:process';
import ansiEscapes from 'ansi-escapes';
import chalk from 'chalk';
import {type InputEvent, createInputParser} from '../input/parse.js';
import type {CellSize} from '../layout/text.js';
import {FrameStream} from './output.js';

export type Terminal = {
	/** For Ink's `render`. */
	stdout: NodeJS.WriteStream;
	ring: () => void;
	/** Sets the clipboard by OSC 52, which also works over SSH. */
	copy: (text: string) => void;
	/** Leaves the terminal as it was found. It may be called more than once. */
	close: () => void;
};

type TerminalOptions = {
	hasMouse: boolean;
	onInput: (event: InputEvent) => void;
	onResize: (size: CellSize) => void;
	/** The terminal has gone away, as when an SSH connection drops. */
	onLost: () => void;
	/** Called just before Ctrl-Z stops the process. */
	onSuspend: () => void;
};

const modes = {
	lineWrap: 7, cursor: 25, mouseButtons: 1000, decimalMouseReports: 1006, alternateScreen: 1049, bracketedPaste: 2004,
};

const turnOn = (numbers: number[]): string => numbers.map(number => `\u001B[?${number}h`).join('');
const turnOff = (numbers: number[]): string => numbers.map(number => `\u001B[?${number}l`).join('');

export const terminalSize = (): CellSize => ({width: process.stdout.columns || 80, height: process.stdout.rows || 24});

/** Takes over the terminal, with what Ink 6 lacks: the alternate screen, resizing, suspending, pastes, the mouse. */
export function openTerminal({hasMouse, onInput, onResize, onLost, onSuspend}: TerminalOptions): Terminal {
	const {stdin, stdout} = process;
	const output = new FrameStream(stdout);
	const mouseModes = hasMouse ? [modes.mouseButtons, modes.decimalMouseReports] : [];
	const addedModes = [modes.alternateScreen, modes.bracketedPaste, ...mouseModes];
	const removedModes = [modes.cursor, modes.lineWrap];
	let isEntered = false;

	// The 16 colours of the terminal's own theme are readable on its background. Output drops them under NO_COLOR.
	chalk.level = process.env['TERM'] === 'dumb' ? 0 : 1;

	function enter(): void {
		isEntered = true;
		stdin.setRawMode(true);
		stdout.write(turnOn(addedModes) + turnOff(removedModes));
		resize();
	}

	function leave(): void {
		if (isEntered) {
			isEntered = false;
			output.stopPainting();
			stdout.write(turnOn(removedModes) + turnOff(addedModes));
			stdin.setRawMode(false);
		}
	}

	function resize(): void {
		onResize(terminalSize());
		output.repaint();
	}

	function suspend(): void {
		leave();
		onSuspend();
		// The whole process group, so that the jobs stop too. This returns once the shell has continued it.
		process.kill(0, 'SIGTSTP');
		enter();
	}

	const parse = createInputParser(event => {
		const key = event.type === 'key' ? event.key : undefined;
		if (key === 'ctrl+z') {
			suspend();
		} else if (key === 'ctrl+l') {
			output.repaint();
		} else {
			onInput(event);
		}
	});

	stdin.setEncoding('utf8').on('data', parse).on('error', onLost);
	stdout.on('resize', resize);
	process.once('exit', leave);
	enter();

	return {
		stdout: output as unknown as NodeJS.WriteStream,
		ring() {
			stdout.write(ansiEscapes.beep);
		},
		copy(text) {
			stdout.write(`\u001B]52;c;${Buffer.from(text).toString('base64')}\u0007`);
		},
		close() {
			leave();
			stdout.off('resize', resize);
			stdin.off('data', parse).pause();
		},
	};
}
