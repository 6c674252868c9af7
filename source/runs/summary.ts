// The state of a run from its newest saves, its log and its stored verdicts, for a status bar.
import {capabilitiesOf} from '../storage/back-ends.js';
import {diskHeadroom} from '../storage/host/disk.js';
import {type Alert, findAlerts, isTrouble} from './alerts.js';
import {recentSavesOf} from './ledger/saves.js';
import type {RunLog} from './logs/run-log.js';
import {
	type Point, type RunState, type Standing, cadenceOf, forecastDisk, pointsForCadence, pointsOf, pointsOfMeasured,
	runStateOf, withRotated,
} from './outlook.js';
import {type RunProgress, progressOf} from './progress.js';
import type {OpenRun, RunOptions} from './open-run.js';
import {openRun} from './read-run.js';
import type {Row} from './rows.js';

export type Summary = {
	state: RunState;
	newest?: Row;
	resume?: Row;
	alerts: Alert[];
	progress: RunProgress;
	log: RunLog;
	hasTracker: boolean;
	/** Undefined in a bucket. */
	diskFree?: number;
	savesThatFit?: number;
	orderNote?: string;
};

/** The ledger knows how often a run saves, even if its trainer keeps only the last two. */
export async function standingOf(
	{rows, log, ledger}: OpenRun,
	stallSeconds: number,
): Promise<Standing & {points: Point[]}> {
	const past = pointsOfMeasured(await recentSavesOf(ledger, pointsForCadence), rows);
	const points = withRotated(pointsOf(rows), past);
	return {rows, log, points, cadence: cadenceOf(points), stallSeconds, now: Date.now()};
}

const isInRun = (row: Row | undefined): boolean => row !== undefined && !row.save.isPin;

export async function summarise(root: string, options: RunOptions & {stallAfter: number}): Promise<Summary> {
	const summary = await summaryOf(await openRun(root, {...options, scope: 'newest'}), options.stallAfter);
	// The last save before a trouble, or the one that the run went back to, may be older than those looked at.
	const isIncomplete = summary.alerts.some(alert => isTrouble(alert) && !isInRun(alert.lastGood))
		|| (Boolean(summary.log.rollbacks?.length) && (summary.resume?.isAbandoned ?? !summary.resume));
	return isIncomplete ? summaryOf(await openRun(root, {...options, scope: 'all'}), options.stallAfter) : summary;
}

async function summaryOf(run: OpenRun, stallSeconds: number): Promise<Summary> {
	const {root, rows, log, trackers, orderNote, resumePoint: resume} = run;
	const mayNeedPins = log.troubles.length > 0 || rows.some(row => row.anomaly ?? row.status === 'non-finite');
	const standing = {...await standingOf(run, stallSeconds), pinRows: mayNeedPins ? await run.pinRows() : []};
	const newest = rows.at(-1);
	const headroom = capabilitiesOf(root).hasFreeSpace ? diskHeadroom(root) : undefined;
	const written = newest?.status === 'writing' ? newest.save.fileSummary?.bytes ?? 0 : 0;
	const disk = headroom && {...headroom, ...forecastDisk(headroom.free, written, standing.cadence, standing.now)};
	return {
		state: runStateOf(standing),
		newest,
		resume,
		alerts: findAlerts({...standing, root, resume, trackers, disk}),
		progress: progressOf(standing, standing.points),
		log,
		hasTracker: trackers.length > 0,
		diskFree: disk?.free,
		savesThatFit: disk?.saves,
		orderNote,
	};
}
