import type {DiskHeadroom} from '../host/disk.js';
import type {MemoryHeadroom} from '../host/memory.js';
import type {Alert} from '../runs/alerts.js';
import type {Cadence, Point} from '../runs/outlook.js';
import type {Row} from '../runs/rows.js';
import {isListed} from '../runs/save.js';
import {type Status, statusOf} from '../runs/status.js';
import {type WatchedSave, isDescribed} from './scanner.js';
import type {WatchedRow} from './verifier.js';

/** The run at one moment: everything that the app shows. */
export type Snapshot = {
	root: string;
	/** Why the root cannot be listed. */
	problem?: string;
	/** Oldest first. */
	rows: WatchedRow[];
	resume?: Row;
	worldSize?: number;
	alerts: Alert[];
	points: Point[];
	cadence: Cadence;
	memory: MemoryHeadroom & {floor: number; history: number[]};
	disk?: DiskHeadroom & {saves?: number; fullAt?: number; isRotating: boolean};
	now: number;
};

export function watchedRows(saves: WatchedSave[], now: number, stallSeconds: number): WatchedRow[] {
	return saves.filter(save => isListed(save)).map(save => ({save, status: liveStatus(save, now, stallSeconds)}));
}

// Between a change and the reading of the metadata, all that is known is that something is happening.
function liveStatus(save: WatchedSave, now: number, stallSeconds: number): Status {
	if (isDescribed(save) || (save.metadata?.error !== undefined && !save.fileSummary)) {
		return statusOf(save, now, stallSeconds);
	}

	return save.isFresh ? 'writing' : 'unchecked';
}
