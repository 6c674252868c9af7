import {syncAll} from '../storage/files.js';
import {type Step, counter} from './steps.js';

const flushAfterBytes = 32 * (2 ** 20);

/** Syncs outputs while the workers go on, which bounds dirty pages and leaves little for the last fsync. */
export class Flusher {
	private readonly counters: BigInt64Array;
	private readonly active = new Set<string[]>();
	private finished = new Set<string>();
	private flushing: Promise<void> | undefined;

	constructor(counters: BigInt64Array) {
		this.counters = counters;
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

	poll(onError: (error: unknown) => void): void {
		const written = Atomics.load(this.counters, counter.written);
		if (!this.flushing && written - Atomics.load(this.counters, counter.flushed) >= flushAfterBytes) {
			this.flushing = this.flush(written).catch(onError);
		}
	}

	async settle(): Promise<void> {
		await this.flushing;
	}

	private async flush(written: bigint): Promise<void> {
		const files = new Set([...this.finished, ...[...this.active].flat()]);
		this.finished = new Set();
		await syncAll([...files]);
		Atomics.store(this.counters, counter.flushed, written);
		Atomics.notify(this.counters, counter.flushed);
		this.flushing = undefined;
	}
}
