import fs from 'node:fs/promises';
import path from 'node:path';
import type {FSWatcher} from 'chokidar';

/** Reports changes to a directory's own entries. They only make the next scan come sooner, so errors are ignored. */
export class DirectoryEvents {
	private readonly onEvent: (name: string | undefined) => void;
	private current: {identity: string; watcher: FSWatcher} | undefined;

	/** `onEvent` gets the name of the entry that changed, or undefined if any may have. */
	constructor(onEvent: DirectoryEvents['onEvent']) {
		this.onEvent = onEvent;
	}

	get isListening(): boolean {
		return this.current !== undefined;
	}

	/** Call it after each scan: a directory that was created late or replaced needs a new subscription. */
	async follow(target: string): Promise<void> {
		const directory = await fs.realpath(target).catch(() => target);
		const stats = await fs.stat(directory).catch(() => undefined);
		const createdAt = stats?.birthtimeMs === stats?.ctimeMs ? '' : stats?.birthtimeMs;
		const identity = stats && `${directory} ${stats.ino} ${createdAt}`;
		if (identity === this.current?.identity) {
			return;
		}

		await this.close();
		if (identity !== undefined) {
			this.current = {identity, watcher: await this.subscribe(directory)};
		}
	}

	async close(): Promise<void> {
		await this.current?.watcher.close();
		this.current = undefined;
	}

	private async subscribe(directory: string): Promise<FSWatcher> {
		const {watch} = await import('chokidar');
		// With the entries ignored, chokidar keeps no state for thousands of checkpoints, yet passes on raw events.
		return watch(directory, {depth: 0, ignoreInitial: true, ignored: candidate => candidate !== directory})
			.on('error', () => undefined)
			.on('ready', () => {
				this.onEvent(undefined);
			})
			.on('raw', (_event, name) => {
				this.onEvent(name ? path.basename(name) : undefined);
			});
	}
}
