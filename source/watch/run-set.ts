import pMap from 'p-map';
import {namedLogsOf} from '../runs/logs/request.js';
import {findRuns} from '../runs/sweep.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {refresh} from '../storage/files.js';
import {basename, relative} from '../storage/location.js';
import {DirectoryEvents} from './directory-events.js';
import {LogThread} from './log-thread.js';
import type {WatcherOptions} from './watch.js';
import {WatchedRun, type WatchedRunOptions} from './watched-run.js';

export type RunSetEvents = Pick<WatchedRunOptions, 'onRemove'> & {
	/** The entries are known, although none has been looked into. */
	onFirstListing: () => void;
	/** A filesystem event suggests that a scan would find something. */
	onHint: () => void;
};

const milliseconds = {
	whileSaving: 400,
	withoutEvents: 1000,
	withEvents: 2000,
	/** A scan costs more for each save. Events announce a new one, so only a live log needs frequent scans. */
	forEachSave: 2.5,
	longest: 10_000,
	inBucket: 10_000,
	betweenSearches: 10_000,
};

/** However many runs a sweep has, one scan covers those that are saving and this many of the others. */
const runsPerScan = {new: 16, training: 8, other: 2};
const runsAtOnce = 4;

/** The runs in the watched directory, which is one run or a sweep. It decides which to scan, and how often. */
export class RunSet {
	runs: WatchedRun[];
	isSweep = false;
	/** Says so if the search for runs could not look everywhere. */
	gap: string | undefined;
	private readonly options: WatcherOptions;
	private readonly events: RunSetEvents;
	private readonly directoryEvents = new DirectoryEvents(name => {
		this.afterEvent(name);
	});

	private readonly logThread = new LogThread();
	private tentativeRuns = new Set<string>();
	private searchedAt = 0;
	private isClosed = false;

	constructor(options: WatcherOptions, events: RunSetEvents) {
		this.options = options;
		this.events = events;
		this.runs = [this.makeRun(options.directory)];
	}

	/** The milliseconds to wait before the next scan. */
	get interval(): number {
		if (this.runs.some(run => run.scannedAt === 0 || run.scanner.hasBacklog)) {
			return 0;
		}

		if (capabilitiesOf(this.options.directory).isRemote) {
			return milliseconds.inBucket;
		}

		if (this.runs.some(run => run.isSaving)) {
			return milliseconds.whileSaving;
		}

		// On a network filesystem, another host's writes raise no events.
		const [run] = this.runs;
		const hasEvents = this.directoryEvents.isListening && !run?.snapshot?.disk?.isNetwork;
		if (hasEvents && !run!.hasLiveLog) {
			const bySize = run!.scanner.saves.length * milliseconds.forEachSave;
			return Math.min(milliseconds.longest, Math.max(milliseconds.withEvents, bySize));
		}

		return hasEvents || this.isSweep ? milliseconds.withEvents : milliseconds.withoutEvents;
	}

	async scan(): Promise<void> {
		const {directory, poll} = this.options;
		const isFirst = this.searchedAt === 0;
		refresh(directory);
		await this.searchForRuns();

		const due = this.dueRuns();
		await pMap(due, async run => run.scanner.list(), {concurrency: runsAtOnce});
		if (isFirst) {
			this.events.onFirstListing();
		}

		await pMap(due, async run => run.scan(), {concurrency: runsAtOnce});
		if (!this.isSweep && !this.isClosed && !poll && capabilitiesOf(directory).hasChangeEvents) {
			await this.directoryEvents.follow(this.runs[0]!.scanner.root);
		}

		// It may have been closed while it was subscribing.
		if (this.isSweep || this.isClosed) {
			await this.directoryEvents.close();
		}
	}

	async close(): Promise<void> {
		this.isClosed = true;
		this.logThread.close();
		await this.directoryEvents.close();
	}

	private async searchForRuns(): Promise<void> {
		const {directory} = this.options;
		// Anything but a numbered save may be the base model of runs that have yet to begin.
		const isOneRun = !this.isSweep
			&& this.runs[0]!.snapshot?.rows.some(({save}) => save.metadata?.format && save.number !== undefined);
		if (isOneRun === true) {
			this.gap = undefined;
			return;
		}

		if (Date.now() - this.searchedAt < milliseconds.betweenSearches) {
			return;
		}

		// A run stays while its directory does, even if the trainer deletes its only save before it writes the next.
		const present = this.isSweep ? this.runs.filter(run => run.scanner.problem === undefined) : [];
		const known = new Map(present.map(run => [run.path, run]));
		const settled = [...known.keys()].filter(path => !this.tentativeRuns.has(path));
		const {paths, tentative, gap} = await findRuns(directory, new Set(settled));
		const isSweep = paths.length > 0 && paths[0] !== directory;
		if (isSweep || this.isSweep) {
			this.runs = (isSweep ? paths : [directory]).map(path => known.get(path) ?? this.makeRun(path));
		}

		this.isSweep = isSweep;
		this.tentativeRuns = new Set(tentative);
		this.gap = gap;
		this.searchedAt = Date.now();
	}

	private dueRuns(): WatchedRun[] {
		const longestAgoFirst = this.runs.toSorted((a, b) => a.scannedAt - b.scannedAt);
		const some = (count: number, isWanted: (run: WatchedRun) => boolean): WatchedRun[] =>
			longestAgoFirst.filter(run => isWanted(run)).slice(0, count);
		return [...new Set([
			...this.runs.filter(run => run.isSaving),
			...some(runsPerScan.new, run => run.scannedAt === 0 || run.scanner.hasBacklog),
			...some(runsPerScan.training, run => run.snapshot?.state !== 'finished'),
			...some(runsPerScan.other, () => true),
		])];
	}

	private makeRun(path: string): WatchedRun {
		const {directory, logs} = this.options;
		const name = relative(directory, path);
		return new WatchedRun({
			...this.options,
			name: name || basename(directory),
			isInSweep: name !== '',
			logs: namedLogsOf(path, directory, logs),
			logThread: this.logThread,
			path,
			isFresh: this.searchedAt > 0,
			onRemove: this.events.onRemove,
		});
	}

	private afterEvent(name: string | undefined): void {
		const run = this.runs[0]!;
		if (name !== undefined) {
			run.scanner.hints.add(name);
		}

		// A file that is being written in the root raises an event for every block, and scans are frequent then anyway.
		if (name === undefined || !run.isSaving) {
			this.events.onHint();
		}
	}
}
