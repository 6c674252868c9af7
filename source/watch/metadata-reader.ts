// The metadata of a wide checkpoint can take hundreds of megabytes to read, so child processes read it.
import type {EventOf} from '../api/define/command.js';
import {argumentsOf} from '../api/define/command-line.js';
import {readMetadataCommand} from '../api/read-metadata.js';
import type {SaveMetadata} from '../runs/save.js';
import {type Child, runChild} from './jobs/child.js';
import type {MemoryMonitor} from './memory-monitor.js';
import type {WatchedSave} from './watched-save.js';

type MetadataReport = EventOf<typeof readMetadataCommand>;

type Lane = 'urgent' | 'backlog';

const batchSizes: Record<Lane, number> = {urgent: 20, backlog: 500};
const newestCount = 3;
/** Enough for an ordinary save, so that the list stays alive when memory is short. */
const smallestHeapBytes = 64 * (2 ** 20);

export type MetadataReaderOptions = {
	/** The saves of each run, oldest first. */
	savesOfRuns: () => WatchedSave[][];
	memory: MemoryMonitor;
	onRead: () => void;
};

/** Arrivals and each run's newest saves have a child of their own, so they never wait behind a long run's others. */
export class MetadataReader {
	private readonly options: MetadataReaderOptions;
	private readonly children = new Map<Lane, Child>();
	/** The saves whose metadata did not fit in the memory that was free, with how much that was. */
	private readonly tooLarge = new WeakMap<WatchedSave, number>();
	private isStopped = false;

	constructor(options: MetadataReaderOptions) {
		this.options = options;
	}

	/** Starts reading whatever is due, in the lanes that are free. */
	advance(): void {
		const {savesOfRuns, memory} = this.options;
		const now = Date.now();
		const runs = savesOfRuns();
		const isWanted = (watched: WatchedSave): boolean =>
			watched.needsMetadata(now) && memory.spare > 2 * (this.tooLarge.get(watched) ?? -Infinity);
		const wanted = runs.flatMap(saves => saves.filter(watched => isWanted(watched)).toReversed());
		const newest = new Set(runs.flatMap(saves => saves.slice(-newestCount)));
		const isUrgent = (watched: WatchedSave): boolean => watched.isFresh || newest.has(watched);

		void this.read('urgent', wanted.filter(watched => isUrgent(watched)));
		if (memory.shortage === undefined) {
			void this.read('backlog', wanted.filter(watched => !isUrgent(watched)));
		}
	}

	async stop(): Promise<void> {
		this.isStopped = true;
		await Promise.all([...this.children.values()].map(async child => {
			child.cancel();
			await child.outcome;
		}));
	}

	private async read(lane: Lane, wanted: WatchedSave[]): Promise<void> {
		if (wanted.length === 0 || this.children.has(lane) || this.isStopped) {
			return;
		}

		const batch = wanted.slice(0, batchSizes[lane]);
		const pending = new Map(batch.map(watched => [watched.save.path, {watched, stamp: watched.stamp}]));
		const deliveries: Array<Promise<void>> = [];
		const deliver = ({path, metadata}: MetadataReport): void => {
			const {watched, stamp} = pending.get(path)!;
			pending.delete(path);
			deliveries.push(watched.setMetadata(stamp, metadata).then(this.options.onRead));
		};

		for (const watched of batch) {
			watched.isBeingRead = true;
		}

		const heapBytes = Math.max(smallestHeapBytes, this.options.memory.spare);
		const child = runChild(argumentsOf(readMetadataCommand, {saves: [...pending.keys()]}), {
			isUrgent: lane === 'urgent',
			heapBytes,
			onMessage(message) {
				if (message.type === 'result') {
					deliver(message.value as MetadataReport);
				}
			},
		});
		this.children.set(lane, child);
		const {error = 'Its metadata could not be read.', errorCode} = await child.outcome;

		// If the child crashed, the save that it was reading gets the error, and the rest go in the next batch.
		const [failed] = pending.values();
		if (failed) {
			const metadata: SaveMetadata = {sources: [], error, isUnreadable: true};
			deliver({path: failed.watched.save.path, metadata});
			if (errorCode === 'out-of-memory') {
				this.tooLarge.set(failed.watched, heapBytes);
			}
		}

		await Promise.all(deliveries);
		for (const watched of batch) {
			watched.isBeingRead = false;
		}

		this.children.delete(lane);
		this.advance();
	}
}
