import {EventEmitter} from 'node:events';
import {type Alert, alertAbout} from '../runs/alerts.js';
import type {Row} from '../runs/rows.js';
import type {Save} from '../runs/save.js';
import {isDamaged} from '../runs/status.js';
import {readLeases} from '../runs/leases.js';
import {statAsync} from '../storage/async-files.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {bucketTraffic} from '../storage/s3/traffic.js';
import {type Holds, JobQueue} from './jobs/queue.js';
import type {AddedJob, Job, JobRequest} from './jobs/job.js';
import {hasRoomFor} from './jobs/headroom.js';
import {childTraffic} from './jobs/child.js';
import {AlertLog} from './alert-log.js';
import {Automation} from './automation.js';
import {HangDetector} from './hang-detector.js';
import {MemoryMonitor} from './memory-monitor.js';
import {MetadataReader} from './metadata-reader.js';
import {Rescans} from './rescans.js';
import {reuse, reuseEach} from './reuse.js';
import {RunSet} from './run-set.js';
import type {RunSnapshot, WatchSnapshot} from './snapshot.js';
import {type AssessedSave, Verifier} from './verifier.js';
import type {Watch, WatcherOptions} from './watch.js';
import type {WatchedSave} from './watched-save.js';
import {createYieldPolicy} from './yield-to-saves.js';

type Events = {change: [WatchSnapshot]; alert: [Alert]; removed: [Save]; job: [Job]; stop: []};

const milliseconds = {betweenSnapshots: 250, beforeCleaningState: 60_000};
const notResponding = 'is not responding';

/** Watches runs, verifies what lands, and raises alerts. The app and `watch --json` only show what it publishes. */
// eslint-disable-next-line unicorn/prefer-event-target
export class Watcher extends EventEmitter<Events> implements Watch {
	readonly options: WatcherOptions;
	private readonly runSet: RunSet;
	private readonly rescans: Rescans;
	private readonly memory: MemoryMonitor;
	private readonly metadataReader: MetadataReader;
	private readonly queue: JobQueue;
	private readonly verifier: Verifier;
	private readonly automation: Automation;
	private readonly hangDetector: HangDetector;
	private readonly alertLog = new AlertLog();
	private readonly shouldYield = createYieldPolicy();
	private snapshot: WatchSnapshot | undefined;
	private timer: NodeJS.Timeout | undefined;
	private isStopped = false;
	/** Each time that the filesystem hangs is an alert of its own. */
	private hangCount = 0;

	constructor(options: WatcherOptions) {
		super();
		// Each component of the app subscribes on its own.
		this.setMaxListeners(0);
		this.options = options;
		this.runSet = new RunSet(options, {
			onFirstListing: this.publish.bind(this),
			onRemove: this.afterRemoval.bind(this),
			onHint: () => {
				this.rescans.wake();
			},
		});
		this.rescans = new Rescans({scan: this.scan.bind(this), interval: () => this.runSet.interval});
		this.memory = new MemoryMonitor(options);
		this.metadataReader = new MetadataReader({
			savesOfRuns: () => this.runSet.runs.map(run => run.scanner.saves),
			memory: this.memory,
			onRead: this.publishSoon.bind(this),
		});
		this.queue = new JobQueue({
			hasRoomFor,
			onChange: job => {
				this.emit('job', job);
				this.publishSoon();
			},
		});
		this.verifier = new Verifier(this.queue, options, this.afterVerifying.bind(this));
		this.automation = new Automation(this.queue, options, this.reportEvent.bind(this));
		this.hangDetector = new HangDetector(() => {
			this.hangCount++;
			this.publish();
		});
	}

	/** A process that waits for a hung filesystem cannot exit in the ordinary way. */
	get isHung(): boolean {
		return this.hangDetector.isHung;
	}

	readonly getSnapshot = (): WatchSnapshot | undefined => this.snapshot;

	readonly subscribe = (listener: () => void): (() => void) => {
		this.on('change', listener);
		return () => {
			this.off('change', listener);
		};
	};

	readonly verify = (savePath: string): void => {
		const watched = this.runSet.runs.flatMap(run => run.scanner.saves).find(({save}) => save.path === savePath);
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
		for (const run of this.runSet.runs) {
			run.invalidate();
		}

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
			void readLeases();
		}, milliseconds.beforeCleaningState);
		try {
			await this.rescans.run();
		} finally {
			this.stop();
			clearTimeout(cleanUp);
			await Promise.all([this.metadataReader.stop(), this.queue.cancelAll(), this.runSet.close()]);
		}
	}

	private async scan(): Promise<void> {
		await this.hangDetector.during(this.runSet.scan(), async () => statAsync(this.options.directory));
		this.memory.sample(Date.now());
		this.metadataReader.advance();
		if (this.runSet.interval === 0) {
			this.publishSoon();
		} else {
			this.publish();
		}
	}

	/** Starts whatever is due, and publishes a new snapshot. It reads no file. */
	private publish(): void {
		if (this.isStopped) {
			return;
		}

		const now = Date.now();
		const previous = this.snapshot;
		const runs = this.advanceRuns(now);
		const alerts = reuseEach(previous?.alerts, this.alertsOf(runs), ({key}) => key);
		const raised = this.alertLog.takeNew(alerts, now);
		clearTimeout(this.timer);
		this.timer = undefined;
		this.snapshot = {
			directory: this.options.directory,
			isSweep: this.runSet.isSweep,
			runs: reuse(previous?.runs, runs),
			jobs: this.queue.jobs,
			alerts,
			alertCount: (previous?.alertCount ?? 0) + raised.length,
			memory: this.memory.current,
			traffic: reuse(previous?.traffic, this.traffic()),
			now,
		};
		this.emit('change', this.snapshot);
		for (const alert of raised) {
			const run = this.runSet.isSweep ? runs.find(({path}) => path === alert.run) : runs[0];
			this.emit('alert', alert);
			this.automation.runAlertHook(alert, run?.root ?? this.options.directory);
		}
	}

	private advanceRuns(now: number): RunSnapshot[] {
		const assessed = this.runSet.runs.map(run => run.assess(now));
		this.queue.advance(this.holds(assessed.flat(), now));
		const activities = this.verifier.advance(assessed);

		const alerts = this.alertLog.current(this.memory.current, now);
		const problem = this.isHung ? notResponding : undefined;
		if (this.isHung) {
			const message = `the filesystem of ${this.options.directory} ${notResponding}`;
			alerts.unshift({kind: 'filesystem', key: `filesystem ${this.hangCount}`, message});
		}

		if (this.runSet.gap !== undefined) {
			alerts.push({kind: 'filesystem', key: 'search', message: this.runSet.gap});
		}

		const runs = this.runSet.runs.map(run => run.takeSnapshot({activities, alerts, problem, now}));
		for (const run of runs) {
			this.automation.advance(run, this.runSet);
		}

		return runs;
	}

	/** Each alert once, although every run has the host's. In a sweep, a run's own begin with its name. */
	private alertsOf(runs: RunSnapshot[]): Alert[] {
		const byKey = new Map<string, Alert>();
		for (const {name, alerts} of runs) {
			for (const alert of alerts.filter(({key}) => !byKey.has(key))) {
				const needsName = this.runSet.isSweep && alert.run !== undefined;
				byKey.set(alert.key, needsName ? {...alert, message: `${name}: ${alert.message}`} : alert);
			}
		}

		return [...byKey.values()];
	}

	private holds(saves: AssessedSave[], now: number): Holds {
		const growthTimes = saves.filter(({row}) => row.status === 'writing').map(({watched}) => watched.grewAt ?? 0);
		const grewAt = growthTimes.length > 0 ? Math.max(...growthTimes) : undefined;
		return {pause: this.shouldYield(grewAt, now) ? 'a save is landing' : undefined, headroom: this.memory.shortage};
	}

	private traffic(): WatchSnapshot['traffic'] {
		if (!capabilitiesOf(this.options.directory).isRemote) {
			return undefined;
		}

		const own = bucketTraffic();
		return {requests: own.requests + childTraffic.requests, bytes: own.bytes + childTraffic.bytes};
	}

	private publishSoon(): void {
		if (!this.isStopped) {
			this.timer ??= setTimeout(this.publish.bind(this), milliseconds.betweenSnapshots);
		}
	}

	private publishAfterAction(): void {
		queueMicrotask(this.publish.bind(this));
	}

	private afterVerifying(watched: WatchedSave, job: Job | undefined): void {
		const {save} = watched;
		const run = this.runSet.runs.find(({scanner}) => scanner.saves.includes(watched))?.path;
		const status = job?.state === 'done' ? save.verdict?.status : undefined;
		if (status !== undefined && isDamaged(status)) {
			// Damage to a save before the resume point raises no standing alert, but is reported once.
			this.reportEvent({...alertAbout({save, status})!, run});
		} else if (job?.state === 'failed') {
			const message = `${save.name} could not be verified: ${job.error}`;
			this.reportEvent({kind: 'job', key: `verify ${save.path}`, message, row: {save, status: 'unchecked'}, run});
		}

		this.publish();
	}

	private afterRemoval(watched: WatchedSave, row: Row | undefined): void {
		const {path} = watched.save;
		const reason = 'it was rotated away';
		this.verifier.cancel(watched, reason);
		this.automation.forget(path);
		for (const {id} of this.queue.active.filter(({isAutomatic, reads}) => isAutomatic && reads.includes(path))) {
			this.queue.cancel(id, reason);
		}

		if (row) {
			this.emit('removed', row.save);
		}
	}

	private reportEvent(alert: Alert): void {
		this.alertLog.add(alert, Date.now());
		this.publishSoon();
	}
}
