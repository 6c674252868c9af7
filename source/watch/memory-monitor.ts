import {memoryHeadroom} from '../storage/host/memory.js';
import {formatSize} from '../core/text.js';
import {reuse} from './reuse.js';
import type {MemorySnapshot} from './snapshot.js';
import type {WatcherOptions} from './watch.js';

const samplesKept = 120;
const sampleMilliseconds = 30_000;
/** The most that one child process is expected to need. */
const childBytes = 128 * (2 ** 20);

/** Samples the host's free memory, and says whether there is room for a child process. */
export class MemoryMonitor {
	current: MemorySnapshot;
	private sampledAt = 0;
	private readonly allowLarge: boolean;

	constructor({memoryFloor, allowLarge}: Pick<WatcherOptions, 'memoryFloor' | 'allowLarge'>) {
		this.current = {...memoryHeadroom(), floor: memoryFloor, history: []};
		this.allowLarge = allowLarge;
	}

	/** The bytes that child processes may use. It is negative when free memory is below the floor. */
	get spare(): number {
		const {hostAvailable, cgroupAvailable = Infinity, floor} = this.current;
		return this.allowLarge ? Infinity : Math.min(hostAvailable - floor, cgroupAvailable);
	}

	/** Why no child process should be started now, if none should. */
	get shortage(): string | undefined {
		const {floor} = this.current;
		if (this.spare >= childBytes) {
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
