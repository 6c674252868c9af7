import path from 'node:path';
import type {FSWatcher} from 'chokidar';

/**
Hears of changes to a directory's own entries. They are only hints to scan sooner, so failing to watch is no error.

Returns the function that stops it.
*/
export async function watchEntries(directory: string, onHint: (name: string) => void): Promise<() => Promise<void>> {
	const {watch} = await import('chokidar');
	// With its entries ignored, chokidar keeps nothing for each of thousands of checkpoints, and still passes on the raw events.
	const watcher: FSWatcher = watch(directory, {depth: 0, ignoreInitial: true, ignored: candidate => candidate !== directory});
	watcher.on('error', () => undefined).on('ready', () => {
		onHint('');
	}).on('raw', (_event, name) => {
		onHint(path.basename(name ?? ''));
	});
	return async () => watcher.close();
}
