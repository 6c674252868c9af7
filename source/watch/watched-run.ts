import {type DiskHeadroom, diskHeadroom} from '../host/disk.js';
import {readPins} from '../retention/pins.js';
import {type Alert, findAlerts} from '../runs/alerts.js';
import {
	type Cadence, type Point, cadenceOf, forecastDisk, pointsOf, resumePoint, runStateOf,
} from '../runs/outlook.js';
import {type Row, flagAnomalies, worldSizeOf} from '../runs/rows.js';
import {isListed} from '../runs/save.js';
import {forgetCheckpoint} from '../state/records.js';
import {reuse, reuseEach} from './reuse.js';
import {Scanner} from './scanner.js';
import type {RunSnapshot} from './snapshot.js';
import type {WatcherOptions} from './watch.js';
import type {WatchedSave} from './watched-save.js';

/** A row that is still being worked out, with the save that it is about. */
export type DraftRow = {watched: WatchedSave; row: Row};

export type WatchedRunOptions = Pick<WatcherOptions, 'stallAfter' | 'keptDir'> & {
	name: string;
	path: string;
	isFresh: boolean;
	/** `row` is undefined if the entry was never shown as a checkpoint. */
	onRemove: (watched: WatchedSave, row: Row | undefined) => void;
};

const rotatedPointsKept = 400;

/** One run under watch: its saves, pins and disk, and the snapshot that they add up to. */
export class WatchedRun {
	readonly name: string;
	readonly path: string;
	readonly scanner: Scanner;
	/** The snapshot that was last made. */
	snapshot: RunSnapshot | undefined;
	private readonly options: WatchedRunOptions;
	private disk: DiskHeadroom | undefined;
	private pins = new Map<string, Row['pin']>();
	/** The saves that the trainer has rotated away, which the curves still show. */
	private rotatedPoints: Point[] = [];
	private rotatedAt = 0;

	constructor(options: WatchedRunOptions) {
		this.name = options.name;
		this.path = options.path;
		this.options = options;
		this.scanner = new Scanner(options.path, {
			isFresh: options.isFresh,
			onRemove: watched => {
				this.afterRemoval(watched);
			},
		});
	}

	get isSaving(): boolean {
		return this.snapshot?.rows.some(({status}) => status === 'writing') ?? false;
	}

	/** Looks into the saves that are due, after `scanner.list`. */
	async scan(): Promise<void> {
		await this.scanner.scan();
		const {root, saves} = this.scanner;
		this.disk = measureDisk(root);
		const pins = await readPins(root, saves.map(({save}) => save), this.options.keptDir);
		this.pins = new Map([...pins].map(([save, pin]) => [save.path, pin]));
	}

	/** A row for each checkpoint, oldest first. */
	draftRows(now: number): DraftRow[] {
		this.scanner.sort();
		const drafts = this.scanner.saves.filter(({save}) => isListed(save)).map(watched => {
			const {save} = watched;
			return {watched, row: {save, status: watched.status(now, this.options.stallAfter), pin: this.pins.get(save.path)}};
		});
		flagAnomalies(drafts.map(({row}) => row));
		return drafts;
	}

	/** `otherAlerts` are those that do not follow from the rows: the host's, and recent events. */
	takeSnapshot(drafts: DraftRow[], otherAlerts: Alert[], now: number): RunSnapshot {
		const previous = this.snapshot;
		const {root, problem, trackers} = this.scanner;
		const newestFirst = reuseEach(previous?.rows, drafts.map(({row}) => row).toReversed(), ({save}) => save.path);
		const rows = newestFirst.toReversed();
		const points = newestFirst === previous?.rows
			? previous.points
			: reuseEach(previous?.points, this.pointsWithRotated(rows), ({name}) => name);
		const cadence = reuse(previous?.cadence, cadenceOf(points));
		const disk = reuse(previous?.disk, this.forecast(rows, cadence, now));

		const situation = {rows, trackers, cadence, disk, stallSeconds: this.options.stallAfter, now};
		const standing = findAlerts(situation).map(alert => ({...alert, run: this.path}));
		const others = otherAlerts.filter(alert => !standing.some(({key}) => key === alert.key));
		this.snapshot = reuse(previous, {
			name: this.name,
			path: this.path,
			root,
			problem,
			rows: newestFirst,
			resume: resumePoint(rows),
			worldSize: worldSizeOf(rows),
			alerts: reuseEach(previous?.alerts, [...standing, ...others], ({key}) => key),
			points,
			cadence,
			disk,
			state: runStateOf(situation),
			step: points.at(-1)?.step,
			bytes: rows.reduce((sum, {save}) => sum + (save.isLink ? 0 : save.fileSummary?.bytes ?? 0), 0),
			lastSaveAt: cadence.lastTime,
		});
		return this.snapshot;
	}

	private forecast(rows: Row[], cadence: Cadence, now: number): RunSnapshot['disk'] {
		const writtenSoFar = rows.findLast(({status}) => status === 'writing')?.save.fileSummary?.bytes ?? 0;
		const isRotating = now - this.rotatedAt < 2 * (cadence.interval ?? 0);
		return this.disk && {...this.disk, ...forecastDisk(this.disk.free, writtenSoFar, cadence, now), isRotating};
	}

	// A rotated save beyond the newest present one is from before a restart, and is left out.
	private pointsWithRotated(rows: Row[]): Point[] {
		const present = pointsOf(rows);
		const places = new Set(present.map(({place}) => place));
		const newest = present.at(-1)?.place ?? Infinity;
		const rotated = this.rotatedPoints.filter(({place}) => place < newest && !places.has(place));
		return [...rotated, ...present].toSorted((a, b) => a.place - b.place);
	}

	private afterRemoval(watched: WatchedSave): void {
		const {save} = watched;
		const row = this.snapshot?.rows.find(candidate => candidate.save.path === save.path);
		this.options.onRemove(watched, row);

		// When the volume is unmounted for a while, the saves vanish but nothing was rotated.
		const wasRotated = this.scanner.problem === undefined && save.path.startsWith(this.scanner.root);
		if (row && wasRotated && !save.isLink) {
			this.rotatedPoints = [...this.rotatedPoints, ...pointsOf([row])].slice(-rotatedPointsKept);
			this.rotatedAt = Date.now();
			void Promise.all([save.path, ...save.metadata?.sources ?? []].map(async source => forgetCheckpoint(source)));
		}
	}
}

function measureDisk(root: string): DiskHeadroom | undefined {
	try {
		return diskHeadroom(root);
	} catch {
		return undefined;
	}
}
