import {once} from 'node:events';
import {setTimeout} from 'node:timers/promises';

export type RescanOptions = {
	scan: () => Promise<void>;
	/** The milliseconds to wait before the next scan, unless `wake` is called. */
	interval: () => number;
};

/** The least time between two scans, however many events arrive. */
const shortestMilliseconds = 50;

/** Scans over and over: on a timer, and sooner when woken. */
export class Rescans {
	private readonly options: RescanOptions;
	private wakeUp = new AbortController();
	private readonly stopped = new AbortController();

	constructor(options: RescanOptions) {
		this.options = options;
	}

	/** Resolves once stopped. */
	async run(): Promise<void> {
		// A scan of a hung filesystem never ends, so it is not waited for.
		await Promise.race([this.loop(), once(this.stopped.signal, 'abort')]);
	}

	wake(): void {
		this.wakeUp.abort();
	}

	stop(): void {
		this.stopped.abort();
		this.wake();
	}

	private async loop(): Promise<void> {
		while (!this.stopped.signal.aborted) {
			// eslint-disable-next-line no-await-in-loop -- Scans must not overlap.
			await this.scanAndRest();
		}
	}

	private async scanAndRest(): Promise<void> {
		// Made before the scan, so that an event during the scan cuts the rest after it short.
		this.wakeUp = new AbortController();
		await this.options.scan();
		const interval = this.options.interval();
		await setTimeout(Math.min(interval, shortestMilliseconds));
		if (interval > shortestMilliseconds) {
			await setTimeout(interval, undefined, {signal: this.wakeUp.signal}).catch(() => undefined);
		}
	}
}
