import process from 'node:process';
import v8 from 'node:v8';
import {logEvents} from '../../watch/event-log.js';
import {Watcher, type WatcherOptions} from '../../watch/watcher.js';
import type {AppOptions} from '../../ui/session.js';
import type {JsonFlag} from '../flags/common.js';
import {printResult} from '../output/print.js';

const signals = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/** Watches until the user quits, a signal comes or `ended` is aborted: in the app, or without a terminal as JSON events. */
export async function watchRun(options: WatcherOptions & AppOptions & JsonFlag, ended?: AbortSignal): Promise<void> {
	// It lives for weeks beside a run that wants the memory, and V8 would otherwise let the heap grow to several times what is live.
	v8.setFlagsFromString('--heap-growing-percent=20');
	const watcher = new Watcher(options);
	const stop = (): void => {
		watcher.stop();
	};

	// They stay for good, so that a second signal cannot cut the clean-up short.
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
}
