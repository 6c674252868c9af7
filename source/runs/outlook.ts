// Where a run stands: what to resume from, how often it saves, and whether more saves are due and will fit.
import {type Row, mainRows} from './rows.js';
import {isFinalModel, positionOf, stepOf} from './save.js';
import {isUnfinished} from './status.js';

/** One finished save on a chart. The watcher keeps it after the trainer has rotated the save away. */
export type Point = {
	name: string;
	/** Its step, or the number in its name where it records none. */
	place: number;
	step?: number;
	time: number;
	bytes: number;
	loss?: number;
	norm?: number;
	metrics?: Row['metrics'];
};

export type Cadence = {
	/** The usual time between saves, in milliseconds. */
	interval?: number;
	/** The size to expect of the next save. */
	bytes?: number;
	lastTime?: number;
};

/** `idle`: nothing is being saved, and there are too few saves to tell when the next is due. */
export type RunState = 'empty' | 'training' | 'overdue' | 'finished' | 'idle';

export function pointsOf(rows: readonly Row[]): Point[] {
	const finished = mainRows(rows).filter(({save, status}) => {
		const holdsNoModel = save.metadata !== undefined && save.metadata.format === undefined;
		return save.fileSummary && !holdsNoModel && !isUnfinished(status) && status !== 'husk';
	});
	return finished.map(({save, status, metrics}) => ({
		name: save.name,
		place: positionOf(save) ?? -1,
		step: stepOf(save),
		time: Math.min(save.fileSummary!.writtenAt, save.changedAt),
		bytes: save.fileSummary!.bytes,
		loss: save.metadata?.loss,
		norm: status === 'ok' ? save.verdict?.norm ?? undefined : undefined,
		metrics,
	}));
}

export function cadenceOf(points: readonly Point[]): Cadence {
	const recent = points.slice(-9);
	if (recent.length === 0) {
		return {};
	}

	const gaps = recent.slice(1).map((point, index) => point.time - recent[index]!.time).toSorted((a, b) => a - b);
	const median = gaps[Math.floor((gaps.length - 1) / 2)] ?? 0;
	return {
		// Saves that were copied here all at once say nothing of how often the trainer saves.
		interval: gaps.length >= 2 && median >= 1000 ? median : undefined,
		bytes: Math.max(...recent.slice(-3).map(({bytes}) => bytes)),
		lastTime: Math.max(...recent.map(({time}) => time)),
	};
}

export type Progress = {rows: readonly Row[]; cadence: Cadence; stallSeconds: number; now: number};

export function runStateOf({rows, cadence: {interval, lastTime}, stallSeconds, now}: Progress): RunState {
	const newest = rows.at(-1);
	if (!newest) {
		return 'empty';
	}

	if (rows.some(({status}) => status === 'writing')) {
		return 'training';
	}

	const lastMetadata = mainRows(rows).at(-1)?.save.metadata;
	if (isFinalModel(newest.save) || lastMetadata?.isFinished) {
		return 'finished';
	}

	// Until the newest save has been read, it may still turn out to be the run's last.
	if (!lastMetadata || interval === undefined || lastTime === undefined) {
		return 'idle';
	}

	return now - lastTime > (1.5 * interval) + (stallSeconds * 1000) ? 'overdue' : 'training';
}

/** How many more saves fit, and when the first that does not is due. */
export type Forecast = {saves?: number; fullAt?: number};

/** `written` is the size so far of a save that is under way. */
export function forecastDisk(free: number, written: number, cadence: Cadence, now: number): Forecast {
	const {bytes, interval, lastTime = now} = cadence;
	if (!bytes) {
		return {};
	}

	const saves = Math.floor((free + written) / bytes);
	return {saves, fullAt: interval && Math.max(lastTime + interval, now) + (saves * interval)};
}

export function sizeOf(rows: readonly Row[]): number {
	return rows.reduce((sum, {save}) => sum + (save.isLink ? 0 : save.fileSummary?.bytes ?? 0), 0);
}
