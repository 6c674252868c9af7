import process from 'node:process';
import v8 from 'node:v8';
import {logEvents} from '../../watch/event-log.js';
import type {WatcherOptions} from '../../watch/watch.js';
import {Watcher} from '../../watch/watcher.js';
import type {AppOptions} from '../../ui/context.js';
import type {JsonFlag} from '../flags/common.js';
import {printResult} from '../output/print.js';

const signals = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** Watches until the user quits, a signal comes or `ended` is aborted. With no terminal it prints JSON events. */
export async function watchRun(options: WatcherOptions & AppOptions & JsonFlag, ended?: AbortSignal): Promise<void> {
	// V8 would let the heap grow to several times what is in use, for weeks, beside a run that needs the memory.
	v8.setFlagsFromString('--heap-growing-percent=20');
	v8.setFlagsFromString('--semi-space-growth-factor=1');
	const watcher = new Watcher(options);
	const stop = (): void => {
		watcher.stop();
	};

	// The handlers are never removed, so that a second signal cannot cut the clean-up short.
	for (const signal of signals) {
		process.on(signal, stop);
	}

	ended?.addEventListener('abort', stop);
	// A closed pipe or terminal means that nobody is watching any more.
	process.stdout.on('error', stop);

	if (options.json === true || !process.stdout.isTTY || !process.stdin.isTTY) {
		logEvents(watcher, event => {
			printResult(event, true, () => []);
		});
		await watcher.run();
	} else {
		const {runApp} = await import('../../ui/run-app.js');
		await runApp(watcher, options);
	}

	// Node waits for its file operations before it exits, and those on a hung filesystem never end.
	if (watcher.isHung) {
		process.removeAllListeners('SIGTERM');
		process.kill(process.pid, 'SIGTERM');
	}
}
