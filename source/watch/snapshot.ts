// Snapshots are immutable. A part that has not changed keeps its identity, so components can be memoised on it.
import type {DiskHeadroom} from '../storage/host/disk.js';
import type {MemoryHeadroom} from '../storage/host/memory.js';
import type {KeptWork} from '../output/kept-work.js';
import type {Alert} from '../runs/alerts.js';
import type {LoggedCurves, Trouble} from '../runs/logs/run-log.js';
import type {Cadence, Forecast, Point, RunState} from '../runs/outlook.js';
import type {RunProgress} from '../runs/progress.js';
import type {Metric} from '../runs/ranking.js';
import type {Row} from '../runs/rows.js';
import type {Job} from './jobs/job.js';

/** Everything that the watcher knows at one moment. */
export type WatchSnapshot = Readonly<{
	directory: string;
	/** The directory holds several runs, rather than checkpoints. */
	isSweep: boolean;
	/** Exactly one, unless `isSweep`. */
	runs: readonly RunSnapshot[];
	/** The jobs of all runs, oldest first. */
	jobs: readonly Job[];
	/** What interrupted conversions of these runs have kept, oldest first. */
	keptWork?: readonly KeptWork[];
	/** The alerts of all runs and of the host, most urgent first. */
	alerts: readonly Alert[];
	/** How many alerts have been raised since the start. */
	alertCount: number;
	memory: MemorySnapshot;
	/** For a bucket: the requests and downloaded bytes so far, of the watcher and its jobs. */
	traffic?: {requests: number; bytes: number};
	now: number;
}>;

export type MemorySnapshot = MemoryHeadroom & {
	floor: number;
	/** The least free memory in each half minute, oldest first. */
	history: readonly number[];
};

export type RunSnapshot = Readonly<{
	/** Relative to the watched directory in a sweep, and otherwise that directory's own name. */
	name: string;
	path: string;
	/** The directory whose entries are the checkpoints: `path`, or a `checkpoints` inside it. */
	root: string;
	/** Why the root cannot be listed. */
	problem?: string;
	/** Newest first. */
	rows: readonly Row[];
	/** The pins whose saves the run no longer has, highest step first. */
	pinRows: readonly Row[];
	/** The save to resume from. */
	resume?: Row;
	/** What users call the trainer that wrote the newest save. */
	trainer?: string;
	worldSize?: number;
	/** The alerts of this run and of the host. */
	alerts: readonly Alert[];
	/** Every finished save, oldest first, including those that have been rotated away. */
	points: readonly Point[];
	cadence: Cadence;
	/** Undefined in a bucket. */
	disk?: DiskHeadroom & Forecast & {isRotating: boolean};
	state: RunState;
	/** The step of the newest finished save. */
	step?: number;
	/** The size of all its saves. */
	bytes: number;
	lastSaveAt?: number;
	/** Says why the highest step is not the newest save, after a restart or in a reused directory. */
	orderNote?: string;
	/** The metric that ranks the saves. */
	metric?: Metric;
	/** The names of the metrics that `ckptop metric` gave. */
	recordedMetrics?: readonly string[];
	best?: Row;
	/** The newest value of each metric. */
	metrics?: Readonly<Record<string, number>>;
	progress: Readonly<RunProgress>;
	/**
	What the trainer has logged, up to this moment: `loss`, `grad_norm` and `learning_rate` first, then the metrics. In
	a sweep each has about 200 points at most. `points` says where the saves lie on them.
	*/
	curves: Readonly<LoggedCurves>;
	/** The spikes and divergences in the log, earliest first. */
	troubles: readonly Trouble[];
	/** The files of the log that was taken, oldest first. */
	logFiles: readonly string[];
	/** Why the log cannot be read in whole, as a sentence. */
	logProblem?: string;
}>;
