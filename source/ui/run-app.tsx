import {render} from 'ink';
import {hasSlurm} from '../output/slurm/client.js';
import {readStatistics} from '../runs/ledger/verdicts.js';
import {runChild} from '../watch/jobs/child.js';
import type {Watcher} from '../watch/watcher.js';
import {App, HomeScreen} from './app.js';
import type {AppOptions} from './context.js';
import {InputQueue} from './input/queue.js';
import {createStore} from './store.js';
import {openTerminal, terminalSize} from './terminal/terminal.js';

/** Shows a watcher until it is stopped. However that comes about, the terminal is left as it was found. */
export async function runApp(watcher: Watcher, options: AppOptions): Promise<void> {
	const store = createStore(<HomeScreen/>, terminalSize());
	const input = new InputQueue();
	const terminal = openTerminal({
		hasMouse: options.mouse ?? true,
		onInput(event) {
			input.push(event);
		},
		onResize: store.resize,
		onLost() {
			watcher.stop('leave');
		},
		onSuspend: watcher.pauseJobs,
	});

	let alertCount = 0;
	watcher.subscribe(() => {
		const before = alertCount;
		alertCount = watcher.getSnapshot()?.alertCount ?? 0;
		if (alertCount > before) {
			terminal.ring();
		}
	});

	// Jobs may take a moment to clean up, and a dead file server for ever, so the terminal is given back first.
	watcher.once('stop', terminal.close);
	const watching = watcher.run();
	const services = {watch: watcher, options, store, input, runChild, readStatistics, hasSlurm, copy: terminal.copy};
	const ink = render(<App services={services}/>, {
		stdout: terminal.stdout, patchConsole: false, exitOnCtrlC: false, isScreenReaderEnabled: false,
	});

	try {
		// Ink exits by itself only if a component throws.
		await Promise.race([watching, ink.waitUntilExit()]);
	} finally {
		terminal.close();
		ink.unmount();
		watcher.stop('leave');
		await watching;
	}
}
