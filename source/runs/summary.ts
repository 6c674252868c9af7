// The state of a run from its newest saves and its stored verdicts, cheaply enough for a status bar.
import {diskHeadroom} from '../host/disk.js';
import {MetricLog} from '../state/metrics.js';
import {hasVerdictRecord} from '../state/records.js';
import {realPath, statOf} from '../storage/files.js';
import {isUrl} from '../storage/location.js';
import {isNamedBy, readTrackers} from '../trainers/trackers.js';
import {type Alert, findAlerts} from './alerts.js';
import {type Entry, listEntries} from './entries.js';
import {sameTimeMilliseconds} from './order.js';
import {type RunState, cadenceOf, forecastDisk, pointsOf, resumePoint, runStateOf} from './outlook.js';
import {Run, statSave} from './read-run.js';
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
	const isNumbered = ({kind, number}: Entry): boolean => number !== undefined || kind === 'manifest';
	const byNumber = entries.filter(entry => isNumbered(entry)).toSorted((a, b) => (a.number ?? 0) - (b.number ?? 0)).toReversed();
	const lastWritten = lastWrittenAmong(byNumber);
	const isTracked = (entry: Entry): boolean => trackers.some(tracker => isNamedBy(tracker, entry));

	const wanted = new Set([
		...entries.filter(entry => !isNumbered(entry) || isTracked(entry)),
		...byNumber.slice(0, newestLookedAt),
		...byNumber.slice(lastWritten, lastWritten + newestLookedAt),
	]);
	const saves = [...wanted].flatMap(entry => statSave(entry, root, realRoot) ?? []);
	for (const entry of byNumber.slice(lastWritten, lastWritten + mostLookedAt)) {
		if (saves.some(save => isGoodAndResumable(save) && save.number! <= byNumber[lastWritten]!.number!)) {
			break;
		}

		if (!wanted.has(entry) && hasVerdictRecord(realRoot + entry.path.slice(root.length))) {
			saves.push(...[statSave(entry, root, realRoot)].filter(save => save !== undefined));
		}
	}

	const run = new Run(root, saves, {stallAfter, trackers, metricLog: await MetricLog.read(realRoot)});
	// The last two show whether the run has finished, and whether the newest save lacks a part.
	const lastTwo = mainRows(run.rows).slice(-2);
	const mayHaveEarlierVerdict = ({path, verdict}: Save): boolean => !verdict && hasVerdictRecord(realRoot + path.slice(root.length));
	run.readMetadata(run.rows.filter(row => lastTwo.includes(row)
		|| row === run.rows.at(-1)
		|| row === resumePoint(run.rows)
		|| row.save.kind === 'other'
		|| isTracked(row.save)
		|| mayHaveEarlierVerdict(row.save)));
	return run;
}

const isGoodAndResumable = (save: Save): boolean => save.verdict?.status === 'ok' && isResumable(save) !== false;

/** The index of the save that was written last, by one stat of each. After a restart it is not the highest step. */
function lastWrittenAmong(entries: Entry[]): number {
	let last = {index: 0, time: -Infinity};
	for (const [index, {path}] of entries.entries()) {
		// In a bucket a stat could be a request for each save, and a folder has no time anyway.
		const time = isUrl(path) ? 0 : statOf(path)?.modifiedAt ?? 0;
		if (time > last.time + (index > 0 && last.index === 0 ? sameTimeMilliseconds : 0)) {
			last = {index, time};
		}
	}

	return last.index;
}
