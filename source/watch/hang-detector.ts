import {setTimeout} from 'node:timers/promises';

const defaultMilliseconds = {
	/** A scan that takes this long is checked on with a probe. */
	beforeProbe: 4000,
	forProbe: 6000,
	/** A filesystem can also answer for a directory and hang on the files in it. */
	longestScan: 90_000,
};

/** Tells a filesystem that has stopped answering from a scan that is merely long. */
export class HangDetector {
	isHung = false;
	private readonly onChange: () => void;
	private readonly milliseconds: typeof defaultMilliseconds;

	constructor(onChange: () => void, milliseconds = defaultMilliseconds) {
		this.onChange = onChange;
		this.milliseconds = milliseconds;
	}

	/** Waits for `work`, with `isHung` true while that seems stuck. `probe` makes one quick call on its filesystem. */
	async during(work: Promise<void>, probe: () => Promise<unknown>): Promise<void> {
		const ended = new AbortController();
		this.monitor(probe, ended.signal).catch(() => undefined);
		try {
			await work;
		} finally {
			ended.abort();
			this.set(false);
		}
	}

	// It ends by throwing, when the signal aborts one of its waits.
	private async monitor(probe: () => Promise<unknown>, signal: AbortSignal): Promise<void> {
		const {milliseconds} = this;
		const deadline = Date.now() + milliseconds.longestScan;
		let isAnswering = true;
		while (isAnswering && Date.now() < deadline) {
			/* eslint-disable no-await-in-loop -- One probe follows another. */
			await setTimeout(milliseconds.beforeProbe, undefined, {signal});
			const answered = probe().then(() => true, () => true);
			isAnswering = await Promise.race([answered, setTimeout(milliseconds.forProbe, false, {signal})]);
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
