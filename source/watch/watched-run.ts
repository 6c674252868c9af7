import {type DiskHeadroom, diskHeadroomAsync} from '../storage/host/disk.js';
import {readPins} from '../runs/retention/pins.js';
import {type Alert, findAlerts} from '../runs/alerts.js';
import {
	type Cadence, type Point, cadenceOf, forecastDisk, pointsOf, runStateOf, sizeOf,
} from '../runs/outlook.js';
import {latestMetrics} from '../runs/ranking.js';
import {type Row, mainRows, worldSizeOf} from '../runs/rows.js';
import {Run} from '../runs/run.js';
import {isListed} from '../runs/save.js';
import {Ledger, type Relative} from '../runs/ledger/ledger.js';
import {forgetVerdict} from '../runs/ledger/records.js';
import {Scores} from '../runs/ledger/scores.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {isWithin} from '../storage/location.js';
import {type Tracker, isNamedBy} from '../saves/trackers.js';
import {reuse, reuseEach} from './reuse.js';
import {Scanner} from './scanner.js';
import type {RunSnapshot} from './snapshot.js';
import type {Activities, AssessedSave} from './verifier.js';
import {type WatcherOptions, verifiesFully} from './watch.js';
import type {WatchedSave} from './watched-save.js';

export type WatchedRunOptions = WatcherOptions & {
	name: string;
	path: string;
	/** The run appeared while we watched. */
	isFresh: boolean;
	/** `row` is undefined if the entry was never shown as a checkpoint. */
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
type Derived = Omit<RunSnapshot, 'name' | 'path' | 'root' | 'alerts' | 'state'>;

const rotatedPointsKept = 400;
const milliseconds = {forPinsInBucket: 600_000, forRelatives: 30_000};

/** One run under watch: its saves, pins and disk, and the snapshot that they add up to. */
export class WatchedRun {
	readonly name: string;
	readonly path: string;
	readonly scanner: Scanner;
	/** The snapshot that was last taken. */
	snapshot: RunSnapshot | undefined;
	scannedAt = 0;
	private readonly options: WatchedRunOptions;
	private run = new Run([], {root: '', trackers: []});
	private watchedByPath = new Map<string, WatchedSave>();
	/** All that the run was made from. It is made again only if one of these has changed. */
	private inputs: readonly unknown[] = [];
	private pinsReadAt = 0;
	private disk: DiskHeadroom | undefined;
	private scores = Scores.none;
	/** The run's ledger and its relatives, which are sought again when the saves change, or after a while. */
	private ledgers: {key: string; ledger: Ledger; relatives: Relative[]; foundAt: number} | undefined;
	private pins = new Map<string, Row['pin']>();
	/** The saves that the trainer has rotated away, which the charts still show. */
	private rotatedPoints: Point[] = [];
	private rotatedAt = 0;

	constructor(options: WatchedRunOptions) {
		this.name = options.name;
		this.path = options.path;
		this.options = options;
		this.scanner = new Scanner(options.path, {
			isFresh: options.isFresh,
			checksStructureOnly: !verifiesFully(options),
			onRemove: watched => {
				this.afterRemoval(watched);
			},
		});
	}

	get isSaving(): boolean {
		return this.run.rows.some(({status}) => status === 'writing');
	}

	/** Forces a rescan of this run and its pins. */
	invalidate(): void {
		this.scannedAt = 0;
		this.pinsReadAt = 0;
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
			this.pins = new Map([...pins].map(([save, pin]) => [save.path, pin]));
			this.pinsReadAt = this.scanner.hasBacklog ? 0 : now;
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
		const inputs = [this.scores, trackers, ...rows.flatMap(({save, status, pin}) => [save, status, pin])];
		if (reuse(this.inputs, inputs) !== this.inputs) {
			this.inputs = inputs;
			this.run = new Run(rows, {...this.options, root, trackers, scores: this.scores, now});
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
		const disk = reuse(previous?.disk, this.forecast(rows, derived.cadence, now));
		const {resume, cadence} = derived;
		const situation = {rows, resume, trackers, cadence, disk, stallSeconds: this.options.stallAfter, now};
		const standing = findAlerts(situation).map(alert => ({...alert, run: this.path}));
		const others = alerts.filter(alert =>
			(alert.run ?? this.path) === this.path && !standing.some(({key}) => key === alert.key));
		this.snapshot = reuse(previous, {
			...derived,
			name: this.name,
			path: this.path,
			root,
			problem: problem ?? this.scanner.problem,
			alerts: reuseEach(previous?.alerts, [...standing, ...others], ({key}) => key),
			disk,
			state: runStateOf(situation),
		});
		return this.snapshot;
	}

	private async readScores(now: number): Promise<Scores> {
		const {root, saves} = this.scanner;
		const identities = saves.flatMap(({save}) => save.metadata?.identity ?? []);
		const key = [root, ...identities].join(' ');
		if (this.ledgers?.key !== key || now - this.ledgers.foundAt > milliseconds.forRelatives) {
			const ledger = await Ledger.open(root);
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
		const points = reuseEach(previous?.points, this.pointsWithRotated(rows), ({name, place}) => `${place} ${name}`);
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
			orderNote,
			metric: reuse(previous?.metric, metric),
			metrics: reuse(previous?.metrics, latestMetrics(mainRows(rows))),
			curve: this.newestCurve(metric?.name),
		};
	}

	/** Only the newest save's log is kept, since it includes the others'. */
	private newestCurve(metric = 'loss'): RunSnapshot['curve'] {
		const withLogs = this.scanner.saves.filter(({curves}) => Object.keys(curves ?? {}).length > 0);
		const {curves} = withLogs.pop() ?? {};
		for (const older of withLogs) {
			older.curves = undefined;
		}

		const logged = curves?.[metric] ?? curves?.['loss'];
		const curve = logged?.filter((point): point is [number, number] => point[1] !== null);
		return curve ? reuse(this.snapshot?.curve, curve) : this.snapshot?.curve;
	}

	private forecast(rows: Row[], cadence: Cadence, now: number): RunSnapshot['disk'] {
		const written = rows.findLast(({status}) => status === 'writing')?.save.fileSummary?.bytes ?? 0;
		const isRotating = now - this.rotatedAt < 2 * (cadence.interval ?? 0);
		return this.disk && {...this.disk, ...forecastDisk(this.disk.free, written, cadence, now), isRotating};
	}

	// A rotated save beyond the newest present one is from before a restart, and is left out.
	private pointsWithRotated(rows: Row[]): Point[] {
		const present = pointsOf(rows);
		const places = new Set(present.map(({place}) => place));
		const newest = present.at(-1)?.place ?? Infinity;
		const rotated = this.rotatedPoints.filter(({place}) => place < newest && !places.has(place));
		return rotated.length === 0 ? present : [...rotated, ...present].toSorted((a, b) => a.place - b.place);
	}

	private afterRemoval(watched: WatchedSave): void {
		const {save} = watched;
		const row = this.snapshot?.rows.find(candidate => candidate.save.path === save.path);
		this.options.onRemove(watched, row);

		// When the volume is unmounted for a while, the saves vanish although nothing was rotated.
		const wasRotated = this.scanner.problem === undefined && isWithin(save.path, this.scanner.root);
		if (row && wasRotated && !save.isLink) {
			const point = this.snapshot?.points.findLast(({name}) => name === save.name);
			this.rotatedPoints = point ? [...this.rotatedPoints, point].slice(-rotatedPointsKept) : this.rotatedPoints;
			this.rotatedAt = Date.now();
			forgetVerdict(save.path).catch(() => undefined);
		}
	}
}
