// The state of a run from its newest saves and its stored verdicts, cheaply enough for a status bar.
import {diskHeadroom} from '../storage/host/disk.js';
import {realPath, statOf} from '../storage/files.js';
import {isUrl} from '../storage/location.js';
import {isNamedBy, readTrackers} from '../saves/trackers.js';
import {hasVerdictRecord} from './ledger/records.js';
import {MetricLog} from './ledger/metrics.js';
import {type Alert, findAlerts} from './alerts.js';
import {type Entry, listEntries} from './entries.js';
import {sameTimeMilliseconds} from './order.js';
import {type RunState, cadenceOf, forecastDisk, pointsOf, resumePoint, runStateOf} from './outlook.js';
import {Run, realPathOf, statSave} from './read-run.js';
import {type Row, mainRows} from './rows.js';
import {type Save, isResumable} from './save.js';

export type Summary = {
	state: RunState;
	newest?: Row;
	resume?: Row;
	alerts: Alert[];
	/** Undefined in a bucket. */
	diskFree?: number;
	savesThatFit?: number;
	orderNote?: string;
};

/** Enough to tell how often the run saves. */
const newestLookedAt = 4;
/** The search for a good save ends here. */
const mostLookedAt = 50;

export async function summarise(root: string, stallSeconds: number): Promise<Summary> {
	const run = await openNewest(root, stallSeconds);
	const {rows, trackers, orderNote} = run;
	const now = Date.now();
	const newest = rows.at(-1);
	const cadence = cadenceOf(pointsOf(rows));
	const headroom = isUrl(root) ? undefined : diskHeadroom(root);
	const written = newest?.status === 'writing' ? newest.save.fileSummary?.bytes ?? 0 : 0;
	const disk = headroom && {...headroom, ...forecastDisk(headroom.free, written, cadence, now)};
	const situation = {rows, trackers, cadence, disk, stallSeconds, now};
	return {
		state: runStateOf(situation),
		newest,
		resume: resumePoint(rows),
		alerts: findAlerts(situation),
		diskFree: disk?.free,
		savesThatFit: disk?.saves,
		orderNote,
	};
}

/** A run with only the saves that bear on its summary. */
async function openNewest(root: string, stallAfter: number): Promise<Run> {
	const trackers = await readTrackers(root);
	const entries = await listEntries(root);
	const realRoot = realPath(root);
	const isTracked = (entry: Entry): boolean => trackers.some(tracker => isNamedBy(tracker, entry));
	const wasVerified = (entry: Entry): boolean => hasVerdictRecord(realPathOf(entry, root, realRoot));

	const numbered = entries.filter(({kind}) => kind !== 'other');
	const highestFirst = numbered.toSorted((a, b) => (a.number ?? 0) - (b.number ?? 0)).toReversed();
	const liveFirst = highestFirst.slice(indexOfLastWritten(highestFirst));
	const wanted = new Set([
		...entries.filter(entry => entry.kind === 'other' || isTracked(entry)),
		...highestFirst.slice(0, newestLookedAt),
		...liveFirst.slice(0, newestLookedAt),
	]);
	const saves = new Map([...wanted].map(entry => [entry, statSave(entry, root, realRoot)]));
	// A change to an old save can make it seem the last written, so a good save is sought from both ends.
	for (const candidates of [highestFirst, liveFirst]) {
		for (const entry of candidates.slice(0, mostLookedAt).filter(candidate => wasVerified(candidate))) {
			const save = saves.get(entry) ?? statSave(entry, root, realRoot);
			saves.set(entry, save);
			// Beyond the newest few, weights only will do, since the whole run may be without optimizer state.
			if (save?.verdict?.status === 'ok' && (isResumable(save) !== false || !wanted.has(entry))) {
				break;
			}
		}
	}

	const found = [...saves.values()].filter(save => save !== undefined);
	const run = new Run(root, found, {stallAfter, trackers, metricLog: await MetricLog.read(realRoot)});

	// The last two show whether the run has finished, and whether the newest save lacks a part.
	const decisive = new Set([...mainRows(run.rows).slice(-2), run.rows.at(-1), resumePoint(run.rows)]);
	const mayHaveEarlierVerdict = (save: Save): boolean => !save.verdict && wasVerified(save);
	const needsMetadata = (save: Save): boolean =>
		save.kind === 'other' || isTracked(save) || mayHaveEarlierVerdict(save);
	run.readMetadata(run.rows.filter(row => decisive.has(row) || needsMetadata(row.save)));
	return run;
}

/** By one stat of each. It is 0, the highest step, unless the run may have been restarted from an earlier one. */
function indexOfLastWritten(highestFirst: Entry[]): number {
	// In a bucket, a stat could be a request for each save, and a folder has no time anyway.
	const times = highestFirst.map(({path}) => isUrl(path) ? 0 : statOf(path)?.modifiedAt ?? 0);
	const lastTime = times.toSorted((a, b) => a - b).at(-1) ?? 0;
	return Math.max(0, times.findIndex(time => time >= lastTime - sameTimeMilliseconds));
}
