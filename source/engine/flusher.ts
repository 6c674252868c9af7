import {syncAll} from '../storage/files.js';
import type {Journal} from './journal.js';
import {type Step, counter, granularity} from './steps.js';

/** Syncs outputs while the workers go on, which bounds dirty pages and leaves little for the last fsync. */
export class Flusher {
	private readonly counters: BigInt64Array;
	private readonly journal: Journal | undefined;
	private readonly onError: (error: unknown) => void;
	private readonly active = new Set<string[]>();
	private finished = new Set<string>();
	private flushing: Promise<void> | undefined;
	private saving: Promise<void> | undefined;
	private flushedAt = performance.now();

	constructor(counters: BigInt64Array, journal: Journal | undefined, onError: (error: unknown) => void) {
		this.counters = counters;
		this.journal = journal;
		this.onError = onError;
	}

	/** Notes the files that a batch writes. Returns what to call when it is done. */
	track(steps: Step[]): () => void {
		const files = [...new Set(steps.flatMap(step => 'to' in step ? [step.to.path] : []))];
		this.active.add(files);
		return () => {
			this.active.delete(files);
			for (const file of files) {
				this.finished.add(file);
			}
		};
	}

	poll(): void {
		const written = Atomics.load(this.counters, counter.written);
		const isLate = performance.now() - this.flushedAt >= granularity.unsavedMilliseconds;
		const isDue = written - Atomics.load(this.counters, counter.flushed) >= granularity.flushBytes
			|| (this.journal?.hasNews === true && (isLate || this.journal.isCrowded));
		if (isDue && !this.flushing) {
			const flushed = this.flush(written);
			this.flushing = flushed.catch(this.onError);
			// The next flush does not wait for the journal's.
			this.saving = this.journal?.save(flushed).catch(this.onError);
		}
	}

	async settle(): Promise<void> {
		await Promise.all([this.flushing, this.saving]);
	}

	private async flush(written: bigint): Promise<void> {
		const files = new Set([...this.finished, ...[...this.active].flat()]);
		this.finished = new Set();
		await syncAll([...files]);
		Atomics.store(this.counters, counter.flushed, written);
		Atomics.notify(this.counters, counter.flushed);
		this.flushedAt = performance.now();
		this.flushing = undefined;
	}
}
