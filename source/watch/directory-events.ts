import path from 'node:path';
import type {FSWatcher} from 'chokidar';
import {realPathAsync, statAsync} from '../storage/async-files.js';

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
		const directory = await realPathAsync(target).catch(() => target);
		const stats = await statAsync(directory).catch(() => undefined);
		// An inode's number may be used again. A filesystem with no birth times reports the ctime in their place.
		const {createdNs, changedNs} = stats?.disk ?? {};
		const identity = stats && `${directory} ${stats.identity} ${createdNs === changedNs ? '' : createdNs}`;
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
		const ignored = (candidate: string): boolean => candidate !== directory;
		// A subscription must never be what keeps a stopped watcher's process alive.
		return watch(directory, {depth: 0, ignoreInitial: true, ignored, persistent: false})
			.on('error', () => undefined)
			.on('ready', () => {
				this.onEvent(undefined);
			})
			.on('raw', (_event, name) => {
				this.onEvent(name ? path.basename(name) : undefined);
			});
	}
}
