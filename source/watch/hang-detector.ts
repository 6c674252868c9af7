import {setTimeout} from 'node:timers/promises';
import {statAsync} from '../storage/async-files.js';

const milliseconds = {
	/** A scan that takes this long is checked on, with one stat. */
	beforeProbe: 4000,
	forProbe: 6000,
	/** A filesystem can also answer for a directory and hang on the files in it. */
	longestScan: 90_000,
};

/** Tells a filesystem that has stopped answering from a scan that is merely long. */
export class HangDetector {
	isHung = false;
	private readonly onChange: () => void;

	constructor(onChange: () => void) {
		this.onChange = onChange;
	}

	/** Waits for `work`, which reads below `directory`. `isHung` is true for as long as that seems stuck. */
	async during(directory: string, work: Promise<void>): Promise<void> {
		const ended = new AbortController();
		this.monitor(directory, ended.signal).catch(() => undefined);
		try {
			await work;
		} finally {
			ended.abort();
			this.set(false);
		}
	}

	// It ends by throwing, when the signal aborts one of its waits.
	private async monitor(directory: string, signal: AbortSignal): Promise<void> {
		const deadline = Date.now() + milliseconds.longestScan;
		let isAnswering = true;
		while (isAnswering && Date.now() < deadline) {
			/* eslint-disable no-await-in-loop -- One probe follows another. */
			await setTimeout(milliseconds.beforeProbe, undefined, {signal});
			const probe = statAsync(directory).then(() => true, () => true);
			isAnswering = await Promise.race([probe, setTimeout(milliseconds.forProbe, false, {signal})]);
			/* eslint-enable no-await-in-loop */
		}

		this.set(!signal.aborted);
	}

	private set(isHung: boolean): void {
		if (this.isHung !== isHung) {
			this.isHung = isHung;
			this.onChange();
		}
	}
}
