// What a run's logs say. It is plain data, since the watcher gets it from another thread.

/** The value may be NaN or infinite. */
export type CurvePoint = [step: number, value: number];

/** Logged values by name, each in order of step. Long curves are thinned, and keep their spikes. */
export type LoggedCurves = Record<string, CurvePoint[]>;

/** A stretch in which the loss or the gradient norm left its level. */
export type Trouble = {
	/** `diverged`: it has stayed high, or is not finite, to this moment. */
	kind: 'spike' | 'diverged';
	metric: 'loss' | 'grad_norm';
	/** The first step that shows it. */
	step: number;
	/** The last step that was logged before it. Saves up to this one are untouched by it. */
	lastCalmStep: number;
	/** The first step at which it was over. */
	endStep?: number;
	/** The level before it, if any was known. */
	level?: number;
	/** Its worst value. */
	peak: number;
};

/** The run has gone back. The saves beyond `step` that were written before `at` are an earlier attempt's. */
export type Rollback = {
	step: number;
	at: number;
	/** The divergence that the earlier attempt was in. */
	divergence?: Trouble;
};

export function rollbackOver({rollbacks}: RunLog, step: number, writtenAt: number): Rollback | undefined {
	return rollbacks?.find(rollback => step > rollback.step && writtenAt < rollback.at);
}

/** A save, and where it lies on each axis that a trainer may log by. */
export type LoggedSave = {
	path: string;
	step: number;
	writtenAt: number;
	/** DeepSpeed logs by the samples that it has seen. */
	samples?: number;
	/** Lightning counts a batch once, however many optimizers step in it. */
	batches?: number;
};

export type LogRequest = {
	/** The directory whose entries are the saves. */
	root: string;
	/** The files or folders that the user named. With none, the run's own logs are sought. */
	named?: string[];
	/** The saves that are to be scored. */
	saves: LoggedSave[];
	/** The newest saves, oldest first. Some trainers keep a log in each, which serves where there is no other. */
	newestSaves?: string[];
	/** Limits the curves, for a chart that is drawn again and again. `wanted` is never left out. */
	limits?: {curves: number; points: number; wanted?: string};
};

/** When a log last grew, and how long it may be still while all is well. Times are in milliseconds. */
export type Pulse = {at: number; longestPause?: number; wasSeenGrowing: boolean};

export type RunLog = {
	/** The files that were taken, oldest first. */
	files: string[];
	/** Why some of what was logged is not known, as a sentence. */
	problem?: string;
	curves: LoggedCurves;
	/** The values that were logged for each save, by its path. */
	scores: Record<string, Record<string, number>>;
	/** Earliest first. */
	troubles: Trouble[];
	/** Those that have left saves behind, earliest first. */
	rollbacks?: Rollback[];
	/** The last step that was logged. */
	step?: number;
	plannedSteps?: number;
	stepsPerSecond?: number;
	/** Absent if the only log is the one in a save, which does not grow. */
	pulse?: Pulse;
	/** The trainer has logged that it ended well. */
	hasEnded?: boolean;
};

export const noLog: RunLog = {files: [], curves: {}, scores: {}, troubles: []};
