import {memoryHeadroom} from '../host/memory.js';
import {formatSize} from '../text/format.js';
import {reuse} from './reuse.js';
import type {MemorySnapshot} from './snapshot.js';

const samplesKept = 120;
const sampleMilliseconds = 30_000;
/** The most that one child process is expected to need. */
const childBytes = 128 * (2 ** 20);

/** Samples the host's free memory, and says whether there is room for a child process. */
export class MemoryMonitor {
	current: MemorySnapshot;
	private sampledAt = 0;

	constructor(floor: number) {
		this.current = {...memoryHeadroom(), floor, history: []};
	}

	/** Why no child process should be started now, if none should. */
	get shortage(): string | undefined {
		const {hostAvailable, cgroupAvailable = Infinity, floor} = this.current;
		if (Math.min(hostAvailable - floor, cgroupAvailable) >= childBytes) {
			return undefined;
		}

		return `Not enough memory: it needs ${formatSize(childBytes)} above the floor of ${formatSize(floor)}.`;
	}

	sample(now: number): void {
		const headroom = memoryHeadroom();
		const {floor, history} = this.current;
		const isNewSample = now - this.sampledAt >= sampleMilliseconds;
		const updated = isNewSample
			? [...history, headroom.available].slice(-samplesKept)
			: history.with(-1, Math.min(history.at(-1)!, headroom.available));
		this.sampledAt = isNewSample ? now : this.sampledAt;
		this.current = {...headroom, floor, history: reuse(history, updated)};
	}
}
