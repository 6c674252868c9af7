import {EventEmitter} from 'node:events';
import {formatSize} from '../text/format.js';
import {memoryHeadroom} from '../host/memory.js';
import {type Alert, alertAbout, findAlerts} from '../runs/alerts.js';
import {createYieldPolicy} from './yield-to-saves.js';
import {type Holds, type Job, JobQueue} from '../jobs/queue.js';
import {readPins} from '../retention/pins.js';
import {forecastDisk, cadenceOf, resumePoint} from '../runs/outlook.js';
import {type Row, flagAnomalies} from '../runs/rows.js';
import {type Save, compareSaves} from '../runs/save.js';
import {readLeases} from '../state/leases.js';
import {forgetCheckpoint, sweepRecords} from '../state/records.js';
import {Automation, type AutomationOptions} from './automation.js';
import {History} from './history.js';
import {Rescans} from './rescans.js';
import {Scanner, type WatchedSave} from './scanner.js';
import {type Snapshot, watchedRows} from './snapshot.js';
import {Verifier} from './verifier.js';

export type WatcherOptions = AutomationOptions & {directory: string; stallAfter: number; verifyAll?: boolean; poll?: boolean; keptDir?: string};

type Events = {change: [Snapshot]; alert: [Alert]; removed: [Save]; job: [Job]; stop: []};

const refreshMilliseconds = 250;
// How long an alert about something that happened once stays in the header.
const noticeMilliseconds = 120_000;
const jobBytes = 128 * (2 ** 20);

/** Watches a run, verifies what lands, and raises alerts. The app and `watch --json` only show what it finds. */
// eslint-disable-next-line unicorn/prefer-event-target
export class Watcher extends EventEmitter<Events> {
	snapshot: Snapshot | undefined;
	readonly options: WatcherOptions;
	readonly queue: JobQueue;
	readonly verifier: Verifier;
	readonly rescans: Rescans;
	private readonly scanner: Scanner;
	private readonly automation: Automation;
	private readonly history = new History();
	private readonly shouldYield = createYieldPolicy();
	private memory = memoryHeadroom();
	private pins = new Map<Save, Row['pin']>();
	private notices: Array<Alert & {until: number}> = [];
	private raised = new Set<string>();
	private timer: NodeJS.Timeout | undefined;
	private isStopped = false;

	constructor(options: WatcherOptions) {
		super();
		this.options = options;
		this.queue = new JobQueue(job => {
			this.emit('job', job);
			this.refreshSoon();
		});
		this.verifier = new Verifier(this.queue, options, (save, job) => {
			this.afterVerifying(save, job);
		});
		this.automation = new Automation(this.queue, options, (message, row) => {
			this.notice({
				kind: 'job', key: message, message, row,
			});
		});
		this.scanner = new Scanner(options.directory, {
			onChange: () => {
				this.refreshSoon();
			},
			onRemove: save => {
				this.afterRemoval(save);
			},
		});
		this.rescans = new Rescans(this.scanner, {
			usesEvents: !options.poll,
			isBusy: () => this.snapshot?.rows.some(({status}) => status === 'writing') ?? false,
			afterScan: async () => {
				this.memory = memoryHeadroom();
				this.pins = await readPins(this.scanner.root, this.scanner.saves, options.keptDir);
				this.refresh();
			},
		});
	}

	/** Resolves after `stop`, once every child has gone. */
	async run(): Promise<void> {
		const sweep = setTimeout(() => {
			// Reading the leases drops those of killed processes.
			void Promise.all([sweepRecords(), readLeases()]);
		}, 60_000);
		try {
			await this.rescans.run();
		} finally {
			this.stop();
			clearTimeout(sweep);
			await Promise.all([this.scanner.stop(), this.queue.cancelAll()]);
		}
	}

	stop(): void {
		this.isStopped = true;
		clearTimeout(this.timer);
		this.automation.stop();
		this.rescans.stop();
		this.emit('stop');
	}

	/** Works the snapshot out afresh from what is known, and starts whatever is due. It reads no file. */
	refresh(): void {
		if (this.isStopped) {
			return;
		}

		const snapshot = this.observe(Date.now());
		this.queue.advance(this.holds(snapshot));
		this.verifier.advance(snapshot.rows);
		this.automation.advance(snapshot.rows, snapshot.root);
		clearTimeout(this.timer);
		this.timer = undefined;
		this.snapshot = snapshot;
		this.emit('change', snapshot);
		for (const alert of snapshot.alerts.filter(({key}) => !this.raised.has(key))) {
			this.emit('alert', alert);
			void this.automation.alert(alert, snapshot.root);
		}

		// Memory that hovers about the floor is one piece of news, until it is well clear.
		const isNearFloor = this.raised.has('memory') && this.memory.hostAvailable < 1.1 * this.options.memoryFloor;
		this.raised = new Set([...snapshot.alerts.map(({key}) => key), ...(isNearFloor ? ['memory'] : [])]);
	}

	private refreshSoon(): void {
		this.timer ??= setTimeout(() => {
			this.refresh();
		}, this.snapshot ? refreshMilliseconds : 0);
	}

	private observe(now: number): Snapshot {
		const {root, problem, saves, trackers} = this.scanner;
		const {stallAfter: stallSeconds, memoryFloor: floor} = this.options;
		const rows = watchedRows(saves.toSorted(compareSaves), now, stallSeconds);
		for (const row of flagAnomalies(rows)) {
			row.pin = this.pins.get(row.save);
		}

		const points = this.history.points(rows);
		const cadence = cadenceOf(points);
		const landed = rows.findLast(({status}) => status === 'writing')?.save.fileSummary?.bytes ?? 0;
		const isRotating = now - (this.history.rotatedAt ?? 0) < 2 * (cadence.interval ?? 0);
		const disk = this.rescans.disk && {...this.rescans.disk, ...forecastDisk(this.rescans.disk.free, landed, cadence, now), isRotating};
		this.history.sampleMemory(this.memory.available, now);
		const memory = {...this.memory, floor, history: this.history.memory};

		const standing = findAlerts({
			rows, trackers, cadence, disk, memory, stallSeconds, now,
		});
		this.notices = this.notices.filter(({until}) => until > now);
		const alerts = [...standing, ...this.notices.filter(notice => !standing.some(({key}) => key === notice.key))];
		const worldSize = rows.findLast(({save}) => save.metadata?.worldSize)?.save.metadata?.worldSize;
		return {
			root, problem, rows, resume: resumePoint(rows), worldSize, alerts, points, cadence, memory, disk, now,
		};
	}

	private holds({rows, memory, now}: Snapshot): Holds {
		const growth = rows.filter(({status}) => status === 'writing').map(({save}) => save.grewAt ?? 0);
		const spare = Math.min(memory.hostAvailable - memory.floor, memory.cgroupAvailable ?? Infinity);
		return {
			pause: this.shouldYield(growth.length > 0 ? Math.max(...growth) : undefined, now) ? 'a save is landing' : undefined,
			headroom: spare < jobBytes && !this.options.allowLarge ? `Not enough memory: it needs ${formatSize(jobBytes)} above the floor of ${formatSize(memory.floor)}.` : undefined,
		};
	}

	private afterVerifying(save: WatchedSave, job: Job): void {
		const status = job.state === 'done' ? save.verdict?.status : undefined;
		// Damage behind the resume point raises no standing alert, but is still news.
		const alert = status === 'corrupt' || status === 'non-finite' ? alertAbout({save, status}) : undefined;
		if (alert) {
			this.notice(alert);
		} else if (job.state === 'failed') {
			this.notice({
				kind: 'job', key: `verify ${save.name}`, message: `${save.name} could not be verified: ${job.error}`, row: {save, status: 'unchecked'},
			});
		}

		this.refresh();
	}

	private afterRemoval(save: WatchedSave): void {
		this.verifier.forget(save);
		for (const job of this.queue.active.filter(({reads, isAutomatic}) => isAutomatic && reads.includes(save.path))) {
			this.queue.cancel(job, 'it was rotated away');
		}

		const row = this.snapshot?.rows.find(candidate => candidate.save === save);
		if (row) {
			this.emit('removed', save);
		}

		// A volume that is unmounted for a while has rotated nothing.
		if (row && this.scanner.problem === undefined && save.path.startsWith(this.scanner.root) && !save.isLink) {
			this.history.remember(row);
			void Promise.all([save.path, ...save.metadata?.sources ?? []].map(async source => forgetCheckpoint(source)));
		}
	}

	private notice(alert: Alert): void {
		this.notices = [{...alert, until: Date.now() + noticeMilliseconds}, ...this.notices.filter(({key}) => key !== alert.key)];
		this.refreshSoon();
	}
}
