import {type Context, optionGroup} from '../../api/define/command.js';
import {types} from '../../api/define/types.js';
import type {AppOptions} from '../../ui/context.js';
import {type WatchOptions, watchCommand, withWatcher} from '../../watch/command.js';
import {type WatchEvent, logEvents} from '../../watch/event-log.js';
import {cliCommand} from '../command.js';
import type {Printer} from '../output.js';

export const appOptions = optionGroup('The app', {
	readOnly: {type: types.switch, help: 'turn off pin and delete'},
	exportsDir: {type: types.path, help: 'where the forms write by default (default: <the saves\' folder>-exports)'},
	mouse: {type: types.switch, default: true, help: 'leave the mouse to the terminal, for selecting text'},
});

export default cliCommand({...watchCommand, options: {...watchCommand.options, ...appOptions}, run: watchInTerminal});

/** Watches until the user quits or a signal comes. With no terminal it prints JSON events. */
export async function watchInTerminal(
	options: WatchOptions & AppOptions,
	context: Context<WatchEvent>,
	{host: {stdin, stdout, ownProcess}, isJson}: Printer,
): Promise<void> {
	const isApp = Boolean(ownProcess && !isJson && !options.once && stdout.isTTY && stdin?.isTTY);
	await withWatcher({jobsOutlive: isApp, ...options}, context, async watcher => {
		ownProcess?.beginWatching();
		if (isApp) {
			const {runApp} = await import('../../ui/run-app.js');
			await runApp(watcher, options);
		} else {
			logEvents(watcher, context.emit);
			await watcher.run();
		}

		// Node waits for its file operations before it exits, and those on a hung filesystem never end.
		if (watcher.isHung) {
			ownProcess?.kill();
		}
	});
}
