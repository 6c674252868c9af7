import process from 'node:process';
import {OpenFile} from '../../storage/open-file.js';
import type {OpenMode} from '../../storage/storage.js';
import {type WorkerSetup, counter, mostUnflushedBytes} from '../steps.js';

/** A worker's reads and writes: a few files kept open, the rate limit, pauses, and the wait for the disk. */
export class Disk {
	private readonly files = new Map<string, OpenFile>();
	private readonly setup: WorkerSetup;

	constructor(setup: WorkerSetup) {
		this.setup = setup;
	}

	read(path: string, target: Uint8Array, position: number): void {
		this.keepToRate(target.length);
		while (Atomics.load(this.setup.counters, counter.paused) === 1n) {
			this.closeAll();
			Atomics.wait(this.setup.counters, counter.paused, 1n, 100);
		}

		this.open(path, 'read').read(target, position);
	}

	write(path: string, data: Uint8Array, position: number): void {
		const {counters} = this.setup;
		this.open(path, 'update').write(data, position);
		const written = Atomics.add(counters, counter.written, BigInt(data.length));
		let flushed = Atomics.load(counters, counter.flushed);
		while (written - flushed > mostUnflushedBytes) {
			Atomics.wait(counters, counter.flushed, flushed);
			flushed = Atomics.load(counters, counter.flushed);
		}
	}

	addProgress(bytes: number): void {
		Atomics.add(this.setup.counters, counter.progress, BigInt(bytes));
	}

	closeAll(): void {
		for (const file of this.files.values()) {
			this.close(file);
		}
	}

	private open(path: string, mode: OpenMode): OpenFile {
		let file = this.files.get(path);
		if (!file) {
			if (this.files.size >= this.setup.openFiles) {
				this.close(this.files.values().next().value!);
			}

			file = new OpenFile(path, mode);
			this.files.set(path, file);
		}

		return file;
	}

	private close(file: OpenFile): void {
		this.files.delete(file.path);
		file.close();
	}

	// Each read moves one shared clock forward by its cost, and waits for that time, so the limit is for all workers.
	private keepToRate(bytes: number): void {
		const {counters, maxRate} = this.setup;
		if (maxRate === undefined) {
			return;
		}

		const now = process.hrtime.bigint();
		const clock = Atomics.load(counters, counter.rateClock);
		// The clock may lag by 10 ms: enough to make up for a long sleep, too little for a burst after a pause.
		const earliest = now - 10_000_000n;
		if (clock < earliest) {
			Atomics.compareExchange(counters, counter.rateClock, clock, earliest);
		}

		const cost = BigInt(Math.round(bytes / maxRate * 1e9));
		const due = Atomics.add(counters, counter.rateClock, cost) + cost;
		Atomics.wait(counters, counter.paused, 0n, Math.max(0, Number(due - now) / 1e6));
	}
}
