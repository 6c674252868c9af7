import {EventEmitter} from 'node:events';
import {setTimeout as sleep} from 'node:timers/promises';
import type {KeptWork} from '../output/kept-work.js';
import {type Alert, alertAbout} from '../runs/alerts.js';
import type {Row} from '../runs/rows.js';
import type {Save} from '../runs/save.js';
import {isDamaged} from '../runs/status.js';
import {readLeases} from '../runs/leases.js';
import {statAsync} from '../storage/async-files.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {bucketTraffic} from '../storage/s3/traffic.js';
import {type Holds, JobQueue} from './jobs/queue.js';
import {type AddedJob, type Fate, type Job, type JobRequest, hasEnded, isConversion} from './jobs/job.js';
import {hasRoomFor} from './jobs/headroom.js';
import {childTraffic} from './jobs/child.js';
import {Alerter, alertsOf} from './alerter.js';
import {DutyScheduler} from './duties/scheduler.js';
import {HangDetector} from './hang-detector.js';
import {MemoryMonitor} from './memory-monitor.js';
import {MetadataReader} from './metadata-reader.js';
import {Rescans} from './rescans.js';
import {reuse, reuseEach} from './reuse.js';
import {RunSet} from './run-set.js';
import {SinglePass} from './single-pass.js';
import type {RunSnapshot, WatchSnapshot} from './snapshot.js';
import {UnfinishedWork} from './unfinished-work.js';
import {type AssessedSave, Verifier} from './verifier.js';
import type {OwedSummary, Watch, WatcherOptions} from './watch.js';
import type {WatchedSave} from './watched-save.js';
import {createYieldPolicy, lastGrowthOf} from './yield-to-saves.js';

type Events = {change: [WatchSnapshot]; alert: [Alert]; removed: [Save]; job: [Job]; stop: []};

const milliseconds = {betweenSnapshots: 250, beforeCleaningState: 60_000, forLastWords: 10_000};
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
	private readonly duties: DutyScheduler;
	private readonly unfinished: UnfinishedWork;
	private readonly alerter: Alerter;
	private readonly singlePass: SinglePass | undefined;
	private readonly hangDetector: HangDetector;
	private readonly shouldYield = createYieldPolicy();
	private snapshot: WatchSnapshot | undefined;
	private timer: NodeJS.Timeout | undefined;
	private readonly stopped = new AbortController();
	private fate: Fate | undefined;
	/** Each time that the filesystem hangs is an alert of its own. */
	private hangCount = 0;

	constructor(options: WatcherOptions) {
		super();
		// Each component of the app subscribes on its own.
		this.setMaxListeners(0);
		this.options = options;
		this.alerter = new Alerter({
			commands: options.onAlert ?? [],
			stopped: this.stopped.signal,
			rootOf: this.rootOf.bind(this),
			onRaise: alert => {
				this.emit('alert', alert);
			},
			onEvent: this.publishSoon.bind(this),
		});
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
			outliveAt: options.jobsOutlive ? options.directory : undefined,
			onChange: job => {
				if (isConversion(job) && (hasEnded(job) || this.unfinished.kept.length > 0)) {
					this.unfinished.lookSoon();
				}

				this.emit('job', job);
				this.publishSoon();
			},
		});
		this.unfinished = new UnfinishedWork({
			options,
			queue: this.queue,
			rootsWithoutRoom: () => (this.snapshot?.runs ?? [])
				.filter(({alerts}) => alerts.some(({kind}) => kind === 'disk')).map(({root}) => root),
			onChange: this.publishSoon.bind(this),
			onRemoved: message => {
				this.alerter.report({kind: 'job', key: message, message});
			},
		});
		this.verifier = new Verifier(this.queue, options, this.afterVerifying.bind(this));
		this.duties = new DutyScheduler({
			options,
			queue: this.queue,
			adopt: async duty => this.unfinished.adopt(duty),
			signal: this.stopped.signal,
			alert: this.alerter.report,
			isPostponed: savePath => {
				const watched = this.findSave(savePath);
				return watched !== undefined && this.verifier.isPostponed(watched);
			},
		}, this.publishSoon.bind(this));
		this.singlePass = options.once ? new SinglePass(this.queue, options) : undefined;
		this.hangDetector = new HangDetector(() => {
			this.hangCount++;
			this.publish();
		});
	}

	/** A process that waits for a hung filesystem cannot exit in the ordinary way. */
	get isHung(): boolean {
		return this.hangDetector.isHung;
	}

	/** What was lost or could not be done, apart from the duties that are still owed. */
	get failures(): ReadonlySet<string> {
		return this.alerter.failures;
	}

	readonly getSnapshot = (): WatchSnapshot | undefined => this.snapshot;

	readonly subscribe = (listener: () => void): (() => void) => {
		this.on('change', listener);
		return () => {
			this.off('change', listener);
		};
	};

	readonly verify = (savePath: string): void => {
		const watched = this.findSave(savePath);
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

	readonly retryJob = (id: number): boolean => {
		const job = this.queue.jobs.find(candidate => candidate.id === id);
		if (!job || !hasEnded(job) || job.state === 'done') {
			return false;
		}

		const {kind, subject, argv, reads, isAutomatic} = job;
		if (kind === 'verify' && this.findSave(reads[0]!)) {
			this.verify(reads[0]!);
		} else if (isAutomatic && !job.isFollowed) {
			return this.duties.retry(id);
		} else {
			this.addJob({kind, subject, argv, reads});
		}

		return true;
	};

	readonly getOwed = (): OwedSummary[] => this.duties.owed;

	readonly rescan = (): void => {
		for (const run of this.runSet.runs) {
			run.invalidate();
		}

		this.rescans.wake();
	};

	readonly discardKeptWork = (work: KeptWork): void => {
		void this.unfinished.discard(work);
	};

	/** For Ctrl-Z, whose signal does not reach the jobs that may outlive the pane. The next snapshot resumes them. */
	readonly pauseJobs = (): void => {
		this.queue.advance({pause: 'the pane is suspended'});
	};

	readonly stop = (fate: Fate = 'interrupt'): void => {
		this.fate ??= fate;
		this.stopped.abort();
		clearTimeout(this.timer);
		this.rescans.stop();
		this.emit('stop');
	};

	/** Resolves after `stop`, once every child process has exited. */
	async run(): Promise<void> {
		const cleanUp = setTimeout(() => {
			// Reading the leases drops those of killed processes.
			void readLeases();
		}, milliseconds.beforeCleaningState);
		if (!this.options.once) {
			this.unfinished.start();
		}

		try {
			await this.rescans.run();
		} finally {
			this.stop();
			clearTimeout(cleanUp);
			const forgotten = this.unfinished.stop();
			await Promise.all([this.metadataReader.stop(), this.queue.close(this.fate!), this.runSet.close()]);
			// A hung filesystem, or an alert hook that hangs, must not keep the watcher from ending.
			const gaveUp = new AbortController();
			const patience = sleep(milliseconds.forLastWords, undefined, {signal: gaveUp.signal});
			await Promise.race([Promise.all([this.closeDuties(), forgotten]), patience]);
			gaveUp.abort();
		}
	}

	private async closeDuties(): Promise<void> {
		await this.duties.close({isHung: this.isHung});
		await this.alerter.settle();
	}

	private findSave(savePath: string): WatchedSave | undefined {
		return this.runSet.runs.flatMap(run => run.scanner.saves).find(({save}) => save.path === savePath);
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
		if (this.stopped.signal.aborted) {
			return;
		}

		const now = Date.now();
		const previous = this.snapshot;
		const runs = this.advanceRuns(now);
		const alerts = reuseEach(previous?.alerts, alertsOf(runs, this.runSet.isSweep), ({key}) => key);
		const raised = this.alerter.log.takeNew(alerts, now);
		clearTimeout(this.timer);
		this.timer = undefined;
		this.snapshot = {
			directory: this.options.directory,
			isSweep: this.runSet.isSweep,
			runs: reuse(previous?.runs, runs),
			jobs: this.queue.jobs,
			keptWork: this.unfinished.kept,
			alerts,
			alertCount: (previous?.alertCount ?? 0) + raised.length,
			memory: this.memory.current,
			traffic: reuse(previous?.traffic, this.traffic()),
			now,
		};
		this.emit('change', this.snapshot);
		for (const alert of raised) {
			this.alerter.raise(alert);
		}

		if (this.singlePass?.isOver(this.runSet.runs, this.duties.isIdle, now)) {
			this.stop();
		}
	}

	private rootOf(alert: Alert): string {
		const runs = this.snapshot?.runs ?? [];
		const run = this.runSet.isSweep ? runs.find(({path}) => path === alert.run) : runs[0];
		return run?.root ?? this.options.directory;
	}

	private advanceRuns(now: number): RunSnapshot[] {
		const assessed = this.runSet.runs.map(run => run.assess(now));
		this.queue.advance(this.holds(assessed, now));
		const activities = this.verifier.advance(assessed, this.duties.awaitsVerdict);

		const alerts = this.alerter.log.current(this.memory.current, now);
		const problem = this.isHung ? notResponding : undefined;
		if (this.isHung) {
			const message = `the filesystem of ${this.options.directory} ${notResponding}`;
			alerts.unshift({kind: 'filesystem', key: `filesystem ${this.hangCount}`, message});
		}

		if (this.runSet.gap !== undefined) {
			alerts.push({kind: 'filesystem', key: 'search', message: this.runSet.gap});
		}

		const runs = this.runSet.runs.map(run => run.takeSnapshot({activities, alerts, problem, now}));
		this.duties.advance(this.runSet.runs, this.runSet);
		return runs;
	}

	private holds(runs: AssessedSave[][], now: number): Holds {
		const growthTimes = runs.flatMap(saves => lastGrowthOf(saves) ?? []);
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
		if (!this.stopped.signal.aborted) {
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
			this.alerter.report({...alertAbout({save, status})!, run});
		} else if (job?.state === 'failed') {
			const message = `${save.name} could not be verified: ${job.error}`;
			const row: Row = {save, status: 'unchecked'};
			this.alerter.report({kind: 'job', key: `verify ${save.path}`, message, row, run}, {isFailure: true});
		}

		this.publish();
	}

	private afterRemoval(watched: WatchedSave, row: Row | undefined): void {
		this.verifier.cancel(watched, 'it was rotated away');
		this.duties.afterRemoval(watched);
		if (row) {
			this.emit('removed', row.save);
		}
	}
}
