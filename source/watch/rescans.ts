import fs from 'node:fs/promises';
import {type DiskHeadroom, diskHeadroom} from '../host/disk.js';
import {watchEntries} from './events.js';
import type {Scanner} from './scanner.js';

const milliseconds = {
	afterHint: 50, busy: 400, withoutEvents: 1000, withEvents: 2000,
};

/** Decides when to scan: soon after an event, often while a save is landing, and on a timer whatever happens. */
export class Rescans {
	disk: DiskHeadroom | undefined;
	private readonly scanner: Scanner;
	private readonly options: {usesEvents: boolean; isBusy: () => boolean; afterScan: () => Promise<void>};
	private watching: {identity: string; stop: () => Promise<void>} | undefined;
	private wake: (() => void) | undefined;
	private isStopped = false;

	constructor(scanner: Scanner, options: Rescans['options']) {
		this.scanner = scanner;
		this.options = options;
	}

	/** Resolves once stopped. */
	async run(): Promise<void> {
		try {
			while (!this.isStopped) {
				// eslint-disable-next-line no-await-in-loop
				await this.round();
			}
		} finally {
			await this.watching?.stop();
		}
	}

	hint(name = ''): void {
		this.scanner.hints.add(name);
		// A file that is written in the root raises an event for every block.
		if (name === '' || !this.options.isBusy()) {
			this.wake?.();
		}
	}

	stop(): void {
		this.isStopped = true;
		this.wake?.();
	}

	private async round(): Promise<void> {
		await this.scanner.scan();
		this.disk = measureDisk(this.scanner.root);
		await this.options.afterScan();
		await this.follow();
		await this.rest(this.scanner.hasBacklog ? 0 : milliseconds.afterHint);
		const isBusy = this.options.isBusy();
		if (!this.scanner.hasBacklog && (isBusy || this.scanner.hints.size === 0)) {
			const idle = this.watching && !this.disk?.isNetwork ? milliseconds.withEvents : milliseconds.withoutEvents;
			await this.rest(isBusy ? milliseconds.busy : idle);
		}
	}

	private async rest(duration: number): Promise<void> {
		await new Promise<void>(resolve => {
			const timer = setTimeout(resolve, this.isStopped ? 0 : duration);
			this.wake = duration > milliseconds.afterHint
				? () => {
					clearTimeout(timer);
					resolve();
				}
				: undefined;
		});
	}

	// A watcher goes deaf when its directory is created late or replaced, so it is started again then.
	private async follow(): Promise<void> {
		const directory = this.options.usesEvents ? await fs.realpath(this.scanner.root).catch(() => undefined) : undefined;
		const stats = directory === undefined ? undefined : await fs.stat(directory).catch(() => undefined);
		const identity = stats && `${directory} ${stats.ino} ${stats.birthtimeMs === stats.ctimeMs ? '' : stats.birthtimeMs}`;
		if (identity !== this.watching?.identity) {
			await this.watching?.stop();
			this.watching = identity === undefined
				? undefined
				: {
					identity, stop: await watchEntries(directory!, name => {
						this.hint(name);
					}),
				};
		}
	}
}

function measureDisk(root: string): DiskHeadroom | undefined {
	try {
		return diskHeadroom(root);
	} catch {
		return undefined;
	}
}
