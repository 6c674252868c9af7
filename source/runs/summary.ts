// The state of a run from its newest saves and its stored verdicts, cheaply enough for a status bar.
import {capabilitiesOf} from '../storage/back-ends.js';
import {diskHeadroom} from '../storage/host/disk.js';
import {type Alert, findAlerts} from './alerts.js';
import {type RunState, cadenceOf, forecastDisk, pointsOf, runStateOf} from './outlook.js';
import {openRun} from './read-run.js';
import type {Row} from './rows.js';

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

export async function summarise(root: string, stallSeconds: number): Promise<Summary> {
	const {rows, trackers, orderNote, resumePoint: resume} = await openRun(root, {stallAfter: stallSeconds, scope: 'newest'});
	const now = Date.now();
	const newest = rows.at(-1);
	const cadence = cadenceOf(pointsOf(rows));
	const headroom = capabilitiesOf(root).hasFreeSpace ? diskHeadroom(root) : undefined;
	const written = newest?.status === 'writing' ? newest.save.fileSummary?.bytes ?? 0 : 0;
	const disk = headroom && {...headroom, ...forecastDisk(headroom.free, written, cadence, now)};
	const situation = {rows, resume, trackers, cadence, disk, stallSeconds, now};
	return {
		state: runStateOf(situation),
		newest,
		resume,
		alerts: findAlerts(situation),
		diskFree: disk?.free,
		savesThatFit: disk?.saves,
		orderNote,
	};
}
