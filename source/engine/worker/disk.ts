import process from 'node:process';
import {
	closeFile, openFile, readFully, writeFully,
} from '../../storage/files.js';
import {type WorkerSetup, counter, mostUnflushedBytes} from '../steps.js';

/** A worker's reads and writes: a few files kept open, the rate limit, pauses, and the wait for the disk. */
export class Disk {
	private readonly descriptors = new Map<string, number>();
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

		readFully(this.open(path, 'r'), path, target, position);
	}

	write(path: string, data: Uint8Array, position: number): void {
		const {counters} = this.setup;
		writeFully(this.open(path, 'r+'), path, data, position);
		const written = Atomics.add(counters, counter.written, BigInt(data.length));
		for (let flushed = Atomics.load(counters, counter.flushed); written - flushed > mostUnflushedBytes; flushed = Atomics.load(counters, counter.flushed)) {
			Atomics.wait(counters, counter.flushed, flushed);
		}
	}

	addProgress(bytes: number): void {
		Atomics.add(this.setup.counters, counter.progress, BigInt(bytes));
	}

	closeAll(): void {
		for (const path of this.descriptors.keys()) {
			this.close(path);
		}
	}

	private open(path: string, flags: 'r' | 'r+'): number {
		let descriptor = this.descriptors.get(path);
		if (descriptor === undefined) {
			if (this.descriptors.size >= this.setup.openFiles) {
				this.close(this.descriptors.keys().next().value!);
			}

			descriptor = openFile(path, flags);
			this.descriptors.set(path, descriptor);
		}

		return descriptor;
	}

	private close(path: string): void {
		const descriptor = this.descriptors.get(path)!;
		this.descriptors.delete(path);
		closeFile(descriptor, path);
	}

	// The workers book their reads on one shared clock, so the limit holds however many of them are busy.
	private keepToRate(bytes: number): void {
		const {counters, maxRate} = this.setup;
		if (maxRate === undefined) {
			return;
		}

		const now = process.hrtime.bigint();
		const booked = Atomics.load(counters, counter.rateClock);
		// A little credit makes up for sleeping too long, without a burst after a pause.
		const earliest = now - 10_000_000n;
		if (booked < earliest) {
			Atomics.compareExchange(counters, counter.rateClock, booked, earliest);
		}

		const cost = BigInt(Math.round(bytes / maxRate * 1e9));
		const due = Atomics.add(counters, counter.rateClock, cost) + cost;
		Atomics.wait(counters, counter.paused, 0n, Math.max(0, Number(due - now) / 1e6));
	}
}
