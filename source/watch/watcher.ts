import {EventEmitter} from 'node:events';
import path from 'node:path';
import type {AddedJob, Job, JobRequest} from '../jobs/job.js';
import {type Holds, JobQueue} from '../jobs/queue.js';
import {type Alert, alertAbout} from '../runs/alerts.js';
import type {Row} from '../runs/rows.js';
import type {Save} from '../runs/save.js';
import {isDamaged} from '../runs/status.js';
import {readLeases} from '../state/leases.js';
import {sweepRecords} from '../state/records.js';
import {AlertLog} from './alert-log.js';
import {Automation} from './automation.js';
import {DirectoryEvents} from './directory-events.js';
import {MemoryMonitor} from './memory-monitor.js';
import {MetadataReader} from './metadata-reader.js';
import {Rescans} from './rescans.js';
import {reuse, reuseEach} from './reuse.js';
import type {WatchSnapshot} from './snapshot.js';
import {Verifier} from './verifier.js';
import type {Watch, WatcherOptions} from './watch.js';
import {type DraftRow, WatchedRun} from './watched-run.js';
import type {WatchedSave} from './watched-save.js';
import {createYieldPolicy} from './yield-to-saves.js';

export type {WatcherOptions} from './watch.js';

type Events = {change: [WatchSnapshot]; alert: [Alert]; removed: [Save]; job: [Job]; stop: []};

const milliseconds = {
	betweenSnapshots: 250,
	scanWhileSaving: 400,
	scanWithoutEvents: 1000,
	scanWithEvents: 2000,
	beforeCleaningState: 60_000,
};

/** Watches runs, verifies what lands, and raises alerts. The app and `watch --json` only show what it publishes. */
// eslint-disable-next-line unicorn/prefer-event-target
export class Watcher extends EventEmitter<Events> implements Watch {
	readonly options: WatcherOptions;
	private readonly runs: WatchedRun[];
	private readonly queue: JobQueue;
	private readonly verifier: Verifier;
	private readonly automation: Automation;
	private readonly rescans: Rescans;
	private readonly directoryEvents: DirectoryEvents;
	private readonly memory: MemoryMonitor;
	private readonly alertLog = new AlertLog();
	private readonly shouldYield = createYieldPolicy();
	// New arrivals have a reader of their own, so that they never wait behind the first reading of a long run.
	private readonly readers = [true, false].map(isUrgent => new MetadataReader({
		isUrgent,
		onRead: () => {
			this.publishSoon();
		},
	}));

	private snapshot: WatchSnapshot | undefined;
	private timer: NodeJS.Timeout | undefined;
	private isStopped = false;

	constructor(options: WatcherOptions) {
		super();
		this.options = options;
		this.memory = new MemoryMonitor(options.memoryFloor);
		this.queue = new JobQueue({
			onChange: job => {
				this.emit('job', job);
				this.publishSoon();
			},
		});
		this.verifier = new Verifier(this.queue, options, (watched, job) => {
			this.afterVerifying(watched, job);
		});
		this.automation = new Automation(this.queue, options, (message, row) => {
			this.notify({kind: 'job', key: message, message, row});
		});
		this.rescans = new Rescans({scan: async () => this.scan(), interval: () => this.scanInterval()});
		this.directoryEvents = new DirectoryEvents(name => {
			this.afterEvent(name);
		});
		this.runs = [new WatchedRun({
			...options,
			name: path.basename(options.directory),
			path: options.directory,
			isFresh: false,
			onRemove: (watched, row) => {
				this.afterRemoval(watched, row);
			},
		})];
	}

	readonly getSnapshot = (): WatchSnapshot | undefined => this.snapshot;

	readonly subscribe = (listener: () => void): (() => void) => {
		this.on('change', listener);
		return () => this.off('change', listener);
	};

	readonly verify = (savePath: string): void => {
		const watched = this.runs.flatMap(run => run.scanner.saves).find(({save}) => save.path === savePath);
		if (watched) {
			this.verifier.verify(watched, {isAutomatic: false});
			this.publishAfterAction();
		}
	};

	readonly addJob = (request: JobRequest): AddedJob => {
		const added = this.queue.add(request);
		this.publishAfterAction();
		// The job may have pinned or deleted a save.
		void added.ended.then(this.rescan);
		return added;
	};

	readonly cancelJob = (id: number): void => {
		this.queue.cancel(id);
		this.publishAfterAction();
	};

	readonly rescan = (): void => {
		this.rescans.wake();
	};

	readonly stop = (): void => {
		this.isStopped = true;
		clearTimeout(this.timer);
		this.automation.stop();
		this.rescans.stop();
		this.emit('stop');
	};

	/** Resolves after `stop`, once every child process has exited. */
	async run(): Promise<void> {
		const cleanUp = setTimeout(() => {
			// Reading the leases drops those of killed processes.
			void Promise.all([sweepRecords(), readLeases()]);
		}, milliseconds.beforeCleaningState);
		try {
			await this.rescans.run();
		} finally {
			this.stop();
			clearTimeout(cleanUp);
			const readers = this.readers.map(async reader => reader.stop());
			await Promise.all([...readers, this.queue.cancelAll(), this.directoryEvents.close()]);
		}
	}

	private async scan(): Promise<void> {
		const run = this.runs[0]!;
		await run.scanner.list();
		if (!this.snapshot) {
			this.publish();
		}

		await run.scan();
		this.memory.sample(Date.now());
		this.readMetadata();
		this.publish();
		if (!this.options.poll) {
			await this.directoryEvents.follow(run.scanner.root);
		}
	}

	private scanInterval(): number {
		if (this.runs.some(run => run.scanner.hasBacklog)) {
			return 0;
		}

		if (this.runs.some(run => run.isSaving)) {
			return milliseconds.scanWhileSaving;
		}

		// On a network filesystem, another host's writes raise no events.
		const hasEvents = this.directoryEvents.isListening && !this.runs[0]?.snapshot?.disk?.isNetwork;
		return hasEvents ? milliseconds.scanWithEvents : milliseconds.scanWithoutEvents;
	}

	private readMetadata(): void {
		const now = Date.now();
		const newest = new Set(this.runs.flatMap(run => run.scanner.saves.slice(-3)));
		const wanted = this.runs.flatMap(run => run.scanner.saves.filter(save => save.needsMetadata(now)).toReversed());
		const urgent = wanted.filter(watched => watched.isFresh || newest.has(watched)).slice(0, 20);
		const backlog = wanted.filter(watched => !urgent.includes(watched)).slice(0, 500);
		for (const [index, batch] of [urgent, backlog].entries()) {
			const reader = this.readers[index]!;
			if (batch.length > 0 && !reader.isBusy && !this.isStopped) {
				void reader.read(batch).then(() => {
					this.readMetadata();
				});
			}
		}
	}

	/** Starts whatever is due, and publishes a new snapshot. It reads no file. */
	private publish(): void {
		if (this.isStopped) {
			return;
		}

		const now = Date.now();
		const previous = this.snapshot;
		const drafts = this.runs.map(run => run.draftRows(now));
		this.queue.advance(this.holds(drafts.flat(), now));
		this.verifier.advance(drafts);
		const memory = this.memory.current;
		const runs = this.runs.map((run, index) =>
			run.takeSnapshot(drafts[index]!, this.alertLog.alertsFor(run.path, memory, now), now));
		for (const run of runs) {
			this.automation.advance(run);
		}

		const alerts = reuseEach(previous?.alerts, runs.flatMap(run => run.alerts), ({key}) => key);
		const raised = this.alertLog.takeNew(alerts, memory);
		clearTimeout(this.timer);
		this.timer = undefined;
		this.snapshot = {
			directory: this.options.directory,
			isSweep: false,
			runs: reuse(previous?.runs, runs),
			jobs: this.queue.jobs,
			alerts,
			alertCount: (previous?.alertCount ?? 0) + raised.length,
			memory,
			now,
		};
		this.emit('change', this.snapshot);
		for (const alert of raised) {
			this.emit('alert', alert);
			void this.automation.alert(alert, runs[0]!.root);
		}
	}

	private publishSoon(): void {
		this.timer ??= setTimeout(() => {
			this.publish();
		}, milliseconds.betweenSnapshots);
	}

	private publishAfterAction(): void {
		queueMicrotask(() => {
			this.publish();
		});
	}

	private holds(drafts: DraftRow[], now: number): Holds {
		const growthTimes = drafts.filter(({row}) => row.status === 'writing').map(({watched}) => watched.grewAt ?? 0);
		const grewAt = growthTimes.length > 0 ? Math.max(...growthTimes) : undefined;
		return {
			pause: this.shouldYield(grewAt, now) ? 'a save is landing' : undefined,
			headroom: this.options.allowLarge ? undefined : this.memory.shortage,
		};
	}

	private afterEvent(name: string | undefined): void {
		const run = this.runs[0]!;
		if (name !== undefined) {
			run.scanner.hints.add(name);
		}

		// A file that is being written in the root raises an event for every block, and scans are frequent then anyway.
		if (name === undefined || !run.isSaving) {
			this.rescans.wake();
		}
	}

	private afterVerifying({save}: WatchedSave, job: Job | undefined): void {
		const status = job?.state === 'done' ? save.verdict?.status : undefined;
		if (status !== undefined && status !== 'incomplete' && isDamaged(status)) {
			// Damage to a save older than the resume point raises no standing alert, but is reported once.
			this.notify(alertAbout({save, status})!);
		} else if (job?.state === 'failed') {
			const message = `${save.name} could not be verified: ${job.error}`;
			this.notify({kind: 'job', key: `verify ${save.path}`, message, row: {save, status: 'unchecked'}});
		}

		this.publish();
	}

	private afterRemoval(watched: WatchedSave, row: Row | undefined): void {
		const reason = 'it was rotated away';
		this.verifier.cancel(watched, reason);
		for (const {id, isAutomatic, reads} of this.queue.active) {
			if (isAutomatic && reads.includes(watched.save.path)) {
				this.queue.cancel(id, reason);
			}
		}

		if (row) {
			this.emit('removed', row.save);
		}
	}

	private notify(alert: Alert): void {
		this.alertLog.add({...alert, run: this.runs[0]!.path}, Date.now());
		this.publishSoon();
	}
}
