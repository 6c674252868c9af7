import process from 'node:process';
import test from 'ava';
import {Terminal, hasTmux} from './tmux.js';

/** One at a time, since each runs several processes. Without tmux they are skipped, but never in CI. */
export const terminalTest = hasTmux || process.env.CI ? test.serial : test.serial.skip;

/** Opens the built app on a run, in tmux. */
export async function openApp(t, run, flags = [], size = {}) {
	const terminal = await Terminal.open(run, [run.root, ...flags], size);
	t.teardown(async () => terminal.close());
	return terminal;
}

/** Matches the row of a checkpoint that goes on to say `text`. */
export const row = (name, text = '') => new RegExp(String.raw`^\W*${name} .*${text}`, 'm');

export const cursorOn = name => new RegExp(`▸. ${name} `);
