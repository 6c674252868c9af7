import process from 'node:process';
import {type Instance, render} from 'ink';
import type {Watcher} from '../watch/watcher.js';
import {App} from './app.js';
import {composeFrame} from './frame.js';
import {type AppOptions, Session} from './session.js';
import {listenForKeys} from './terminal/keys.js';
import {Painter} from './terminal/painter.js';

/** Shows a watcher until it is stopped, and leaves the terminal as it was, however that comes about. */
export async function runApp(watcher: Watcher, options: AppOptions): Promise<void> {
	const {stdin, stdout} = process;
	const painter = new Painter(stdout);
	let ink: Instance | undefined;
	let pending: NodeJS.Immediate | undefined;

	const draw = (): void => {
		pending = undefined;
		const lines = watcher.getSnapshot() ? painter.changesIn(composeFrame(session, {width: painter.columns, height: painter.rows})) : [];
		if (lines.length > 0) {
			ink?.rerender(<App lines={lines}/>);
			// In debug mode Ink writes each frame whole and at once, whatever the CI variable says.
			ink ??= render(<App lines={lines}/>, {
				stdout: painter as unknown as NodeJS.WriteStream, debug: true, patchConsole: false, exitOnCtrlC: false, isScreenReaderEnabled: false,
			});
		}
	};

	const redraw = (): void => {
		pending ??= setImmediate(draw);
	};

	const repaint = (): void => {
		painter.invalidate();
		redraw();
	};

	const enter = (): void => {
		stdin.setRawMode(true);
		painter.enter();
		repaint();
	};

	const leave = (): void => {
		painter.leave();
		stdin.setRawMode(false);
	};

	const session = new Session(watcher, options, redraw);
	watcher.on('change', redraw).on('alert', () => {
		stdout.write('\u0007');
	});
	stdout.on('resize', repaint);
	process.once('exit', leave);
	stdin.on('error', () => {
		watcher.stop();
	});
	listenForKeys(stdin, key => {
		if (key === 'ctrl+z') {
			leave();
			process.kill(0, 'SIGTSTP');
			enter();
		} else if (key === 'ctrl+l') {
			repaint();
		} else if (watcher.getSnapshot()) {
			session.press(key);
			redraw();
		} else if (key === 'q' || key === 'ctrl+c') {
			watcher.stop();
		}
	});

	enter();
	// Jobs may take a moment to clean up, and a dead file server for ever, so the terminal is given back first.
	watcher.once('stop', leave);
	try {
		await watcher.run();
	} finally {
		leave();
		session.closeAll();
		stdout.off('resize', repaint);
		clearImmediate(pending);
		ink?.unmount();
		stdin.pause();
	}
}
