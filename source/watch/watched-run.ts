import {setTimeout} from 'node:timers/promises';
import {isDeepStrictEqual} from 'node:util';
import {type DiskHeadroom, diskHeadroomAsync} from '../storage/host/disk.js';
import {readPinRows} from '../runs/retention/pin-rows.js';
import {readPins} from '../runs/retention/pins.js';
import {type Alert, findAlerts} from '../runs/alerts.js';
import {
	type Point, type Standing, cadenceOf, forecastDisk, pointsOf, pointsOfMeasured, sizeOf, runStateOf, withRotated,
} from '../runs/outlook.js';
import {type RunLog, noLog} from '../runs/logs/run-log.js';
import {progressOf} from '../runs/progress.js';
import {latestMetrics} from '../runs/ranking.js';
import {type Row, mainRows, worldSizeOf} from '../runs/rows.js';
import {Run, type RunFacts} from '../runs/run.js';
import {isListed} from '../runs/save.js';
import type {Ledger, Relative} from '../runs/ledger/ledger.js';
import {openLedger} from '../runs/ledger/open.js';
import {forgetVerdict} from '../runs/ledger/verdicts.js';
import {type MeasuredSave, recentSavesOf} from '../runs/ledger/saves.js';
import {Scores} from '../runs/ledger/scores.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {type Tracker, isNamedBy} from '../saves/trackers.js';
import {FollowedLog, type FollowedLogOptions} from './followed-log.js';
import {reuse, reuseEach} from './reuse.js';
import {Scanner} from './scanner.js';
import type {RunSnapshot} from './snapshot.js';
import type {Activities, AssessedSave} from './verifier.js';
import {type WatcherOptions, verifiesFully} from './watch.js';
import type {WatchedSave} from './watched-save.js';

export type WatchedRunOptions = WatcherOptions & FollowedLogOptions & {
	name: string;
	/** The run appeared while we watched. */
	isFresh: boolean;
	/** `row` is given only if the entry was shown as a checkpoint, and has been rotated away. */
	onRemove: (watched: WatchedSave, row: Row | undefined) => void;
};

export type SnapshotInputs = {
	activities: Activities;
	/** The alerts that do not follow from a run's rows: the host's, and the recent events of all runs. */
	alerts: Alert[];
	/** What is wrong with the watched directory as a whole. */
	problem: string | undefined;
	now: number;
};

/** The parts of a snapshot that follow from the rows alone. */
type Derived = Omit<RunSnapshot, 'name' | 'path' | 'root' | 'alerts' | 'state' | 'progress' | 'pinRows' | keyof Logged>;
type Logged = Pick<RunSnapshot, 'curves' | 'troubles' | 'logFiles' | 'logProblem'>;

const rotatedPointsKept = 400;
const milliseconds = {
	forPinsInBucket: 600_000,
	/** The pins that outlive their saves are read when the saves change, and otherwise this often. */
	forPinRows: 60_000,
	forRelatives: 30_000,
	/** A scan waits this long for the log. A slower answer is shown after the next scan. */
	forLog: 250,
};
/** A run whose end is not known may be over long before its disk is full, so only the next day is forecast. */
const secondsForeseen = 86_400;

/** One run under watch: its saves, pins and disk, and the snapshot that they add up to. */
export class WatchedRun {
	readonly name: string;
	readonly path: string;
	readonly scanner: Scanner;
	/** The snapshot that was last taken. */
	snapshot: RunSnapshot | undefined;
	/** What its saves were last assessed with. */
	facts: RunFacts = {root: '', trackers: []};
	scannedAt = 0;
	private readonly options: WatchedRunOptions;
	private run = new Run([], this.facts);
	private watchedByPath = new Map<string, WatchedSave>();
	/** All that the run was made from. It is made again only if one of these has changed. */
	private inputs: readonly unknown[] = [];
	private pinsReadAt = 0;
	private disk: DiskHeadroom | undefined;
	private scores = Scores.none;
	/** The run's ledger and its relatives, which are sought again when the saves change, or after a while. */
	private ledgers: {key: string; ledger: Ledger; relatives: Relative[]; foundAt: number} | undefined;
	private pins = new Map<string, Row['pin']>();
	/** `key` stands for the saves and pins that the rows were read beside. */
	private pinRows: {rows: readonly Row[]; key?: string; readAt: number} = {rows: [], readAt: 0};
	/** The saves that the trainer has rotated away, which the charts still show. */
	private rotatedPoints: Point[] = [];
	private rotatedAt = 0;
	/** The saves that the ledger knew of when we began. */
	private measured: MeasuredSave[] | undefined;
	private readonly followed: FollowedLog;

	constructor(options: WatchedRunOptions) {
		this.name = options.name;
		this.path = options.path;
		this.options = options;
		this.followed = new FollowedLog(options);
		this.scanner = new Scanner(options.path, {
			isFresh: options.isFresh,
			checksStructureOnly: !verifiesFully(options),
			onRemove: this.afterRemoval.bind(this),
		});
	}

	get isSaving(): boolean {
		return this.run.rows.some(({status}) => status === 'writing');
	}

	/** What the logs say, of a divergence or of which saves descend from which, is not yet known. */
	get awaitsLog(): boolean {
		return this.scanner.problem === undefined && this.followed.isPending;
	}

	/** Whether it has a log that may grow between saves. */
	get hasLiveLog(): boolean {
		return this.followed.log?.pulse !== undefined && this.snapshot?.state !== 'finished';
	}

	/** Forces a rescan of this run and its pins. */
	invalidate(): void {
		this.scannedAt = 0;
		this.pinsReadAt = 0;
		this.pinRows.readAt = 0;
	}

	/** Looks into the saves that are due, after `scanner.list`. */
	async scan(): Promise<void> {
		await this.scanner.scan();
		const {root, saves} = this.scanner;
		const now = Date.now();
		this.scannedAt = now;
		const {hasFreeSpace, isRemote} = capabilitiesOf(root);
		this.disk = hasFreeSpace ? await diskHeadroomAsync(root).catch(() => undefined) : undefined;
		this.scores = await this.readScores(now).catch(() => this.scores);
		// The pins of a run in a bucket lie outside its listing, and cost requests of their own.
		if (!isRemote || now - this.pinsReadAt > milliseconds.forPinsInBucket) {
			const pins = await readPins(root, saves.map(({save}) => save), this.options.keptDir).catch(() => []);
			this.pins = new Map([...pins].map(([save, pin]) => [save.path, pin.state]));
			this.pinsReadAt = this.scanner.hasBacklog ? 0 : now;
			await this.refreshPinRows(now);
		}

		// A log that is read before the saves' steps are known would have to be read again for their scores.
		if (!this.followed.isReading && !this.scanner.hasBacklog && this.scanner.problem === undefined) {
			const reading = this.followed.read({root: this.scanner.root, run: this.run, pinRows: this.pinRows.rows});
			await Promise.race([reading, setTimeout(milliseconds.forLog, undefined, {ref: false})]);
		}
	}

	/** Brings the rows up to date with the saves. Returns each with its save, oldest first. */
	assess(now: number): AssessedSave[] {
		const listed = this.scanner.saves.filter(({save}) => isListed(save));
		const rows = listed.map((watched): Row => ({
			save: watched.save,
			status: watched.status(now, this.options.stallAfter),
			pin: this.pins.get(watched.save.path),
		}));
		const {root, trackers} = this.scanner;
		const {scores} = this;
		const {log = noLog, lineage, lineageVersion} = this.followed;
		const inputs = [
			lineageVersion,
			scores,
			log.scores,
			log.troubles,
			log.rollbacks,
			log.problem,
			trackers,
			...rows.flatMap(({save, status, pin}) => [save, status, pin]),
		];
		if (reuse(this.inputs, inputs) !== this.inputs) {
			this.inputs = inputs;
			this.facts = {...this.options, root, trackers, scores, log, lineage, now};
			this.run = new Run(rows, this.facts);
			this.watchedByPath = new Map(listed.map(watched => [watched.save.path, watched]));
			this.scanner.putInOrder(this.run.rows.map(({save}) => this.watchedByPath.get(save.path)!));
		}

		return this.run.rows.map(row => ({row, watched: this.watchedByPath.get(row.save.path)!}));
	}

	takeSnapshot({activities, alerts, problem, now}: SnapshotInputs): RunSnapshot {
		const previous = this.snapshot;
		const {root} = this.scanner;
		const trackers = this.settledTrackers();
		const shown = this.run.rows.map(row => {
			const activity = activities.get(row.save.path);
			return activity ? {...row, ...activity} : row;
		});
		const newestFirst = reuseEach(previous?.rows, shown.toReversed(), ({save}) => save.path);
		const derived = newestFirst === previous?.rows ? previous : this.derive(newestFirst);

		const rows = newestFirst.toReversed();
		const {resume, cadence, points} = derived;
		const {log = noLog} = this.followed;
		const pinRows = this.scoredPinRows(log);
		const standing = {rows, pinRows, log, cadence, stallSeconds: this.options.stallAfter, now};
		const progress = reuse(previous?.progress, progressOf(standing, points));
		const disk = reuse(previous?.disk, this.forecast(standing, progress.secondsLeft));
		const situation = {...standing, root, resume, trackers, disk, awaitsLog: !this.followed.log};
		const own = findAlerts(situation).map(alert => ({...alert, run: this.path}));
		const others = alerts.filter(alert =>
			(alert.run ?? this.path) === this.path && !own.some(({key}) => key === alert.key));
		this.snapshot = reuse(previous, {
			...derived,
			...this.logged(log),
			pinRows,
			progress,
			name: this.name,
			path: this.path,
			root,
			problem: problem ?? this.scanner.problem,
			alerts: reuseEach(previous?.alerts, [...own, ...others], ({key}) => key),
			disk,
			state: runStateOf(standing),
		});
		return this.snapshot;
	}

	/** A pin records its save's own scores, and the log has the others. */
	private scoredPinRows({scores}: RunLog): readonly Row[] {
		const rows = this.pinRows.rows.map(row => ({...row, metrics: {...scores[row.save.path], ...row.metrics}}));
		return isDeepStrictEqual(rows, this.snapshot?.pinRows) ? this.snapshot!.pinRows : rows;
	}

	private async refreshPinRows(now: number): Promise<void> {
		const {root, saves, hasBacklog, problem} = this.scanner;
		const {rows: before, key: lastKey, readAt} = this.pinRows;
		const key = [saves.length, saves[0]?.save.name, ...this.pins].join(' ');
		// Until every save has been looked into, its pin would seem to have outlived it.
		if (!hasBacklog && problem === undefined && (key !== lastKey || now - readAt > milliseconds.forPinRows)) {
			const rows = await readPinRows(
				root,
				saves.map(({save}) => save),
				this.options.keptDir,
				before,
			).catch(() => before);
			this.pinRows = {rows: isDeepStrictEqual(rows, before) ? before : rows, key, readAt: now};
		}
	}

	private async readScores(now: number): Promise<Scores> {
		const {root, saves} = this.scanner;
		const identities = saves.flatMap(({save}) => save.metadata?.identity ?? []);
		const key = [root, ...identities].join(' ');
		if (this.ledgers?.key !== key || now - this.ledgers.foundAt > milliseconds.forRelatives) {
			const ledger = await openLedger(root);
			this.measured ??= await recentSavesOf(ledger, rotatedPointsKept);
			this.ledgers = {key, ledger, relatives: await ledger.relatives(identities), foundAt: now};
		}

		return Scores.read(this.ledgers.ledger, this.ledgers.relatives, this.scores);
	}

	/** A save with a free-form name is listed only once it has been read. Until then it would seem to be missing. */
	private settledTrackers(): Tracker[] {
		const {trackers, saves} = this.scanner;
		const unread = saves.filter(({save}) => !isListed(save) && !save.metadata);
		return trackers.filter(tracker => !unread.some(({save}) => isNamedBy(tracker, save)));
	}

	private derive(newestFirst: readonly Row[]): Derived {
		const previous = this.snapshot;
		const {orderNote, metric, resumePoint} = this.run;
		const rows = newestFirst.toReversed();
		const past = [...pointsOfMeasured(this.measured ?? [], rows), ...this.rotatedPoints];
		const points = reuseEach(
			previous?.points,
			withRotated(pointsOf(rows), past),
			({name, place}) => `${place} ${name}`,
		);
		const cadence = reuse(previous?.cadence, cadenceOf(points));
		return {
			rows: newestFirst,
			resume: rows.find(({save}) => save === resumePoint?.save),
			trainer: mainRows(rows).findLast(({save}) => save.metadata?.trainer)?.save.metadata?.trainer,
			best: rows.find(({isBest}) => isBest),
			worldSize: worldSizeOf(rows),
			points,
			cadence,
			step: points.at(-1)?.step,
			bytes: sizeOf(rows),
			lastSaveAt: cadence.lastTime,
			recordedMetrics: reuse(previous?.recordedMetrics, this.run.recordedMetrics),
			orderNote,
			metric: reuse(previous?.metric, metric),
			metrics: reuse(previous?.metrics, latestMetrics(mainRows(rows))),
		};
	}

	private logged({curves, troubles, files, problem}: RunLog): Logged {
		return {curves, troubles, logFiles: reuse(this.snapshot?.logFiles, files), logProblem: problem};
	}

	private forecast(standing: Standing, secondsLeft = secondsForeseen): RunSnapshot['disk'] {
		if (!this.disk) {
			return undefined;
		}

		const {rows, cadence, now} = standing;
		const written = rows.findLast(({status}) => status === 'writing')?.save.fileSummary?.bytes ?? 0;
		const {saves, fullAt = Infinity} = forecastDisk(this.disk.free, written, cadence, now);
		const willFill = runStateOf(standing) === 'training' && fullAt < now + (secondsLeft * 1000);
		const isRotating = now - this.rotatedAt < 2 * (cadence.interval ?? 0);
		return {...this.disk, saves, fullAt: willFill ? fullAt : undefined, isRotating};
	}

	private afterRemoval(watched: WatchedSave, wasRotated: boolean): void {
		const {save} = watched;
		const row = wasRotated ? this.snapshot?.rows.find(candidate => candidate.save.path === save.path) : undefined;
		this.options.onRemove(watched, row);
		if (row && !save.isLink) {
			const point = this.snapshot?.points.findLast(({name}) => name === save.name);
			this.rotatedPoints = point ? [...this.rotatedPoints, point].slice(-rotatedPointsKept) : this.rotatedPoints;
			this.rotatedAt = Date.now();
			forgetVerdict(save.path).catch(() => undefined);
		}
	}
}
