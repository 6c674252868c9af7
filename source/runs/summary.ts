import {diskHeadroom} from '../host/disk.js';
import {type Alert, findAlerts} from './alerts.js';
import {listEntries} from './entries.js';
import {
	forecastDisk, cadenceOf, pointsOf, resumePoint,
} from './outlook.js';
import {loadSave, newestFirst} from './read-run.js';
import type {Row} from './rows.js';
import {type Save, compareSaves} from './save.js';
import {statusOf} from './status.js';
import {isNamedBy, readTrackers} from '../trainers/trackers.js';

export type Summary = {newest?: Row; resume?: Row; alerts: Alert[]; diskFree: number; savesThatFit?: number};

// Enough to tell the cadence. A status bar asks every few seconds, so the search for a good one also has an end.
const fewest = 4;
const most = 50;

/** The state of a run from stored verdicts alone, and from its newest saves. */
export async function summarise(root: string, stallSeconds: number): Promise<Summary> {
	const trackers = await readTrackers(root);
	const saves: Save[] = [];
	for await (const save of newestFirst(root, true)) {
		saves.push(save);
		if (saves.length >= (saves.some(({verdict}) => verdict?.status === 'ok') ? fewest : most)) {
			break;
		}
	}

	const entries = trackers.length > 0 ? await listEntries(root) : [];
	const named = entries.filter(entry => trackers.some(tracker => isNamedBy(tracker, entry)) && !saves.some(({name}) => name === entry.name));
	const tracked = await Promise.all(named.map(async entry => loadSave(entry, 'unless verified')));

	const now = Date.now();
	const rows = [...saves, ...tracked.filter(save => save !== undefined)].toSorted(compareSaves).map(save => ({save, status: statusOf(save, now, stallSeconds)}));
	const newest = rows.at(-1);
	const cadence = cadenceOf(pointsOf(rows));
	const {free} = diskHeadroom(root);
	const disk = {free, ...forecastDisk(free, newest?.status === 'writing' ? newest.save.fileSummary?.bytes ?? 0 : 0, cadence, now)};
	const alerts = findAlerts({
		rows, trackers, cadence, disk, stallSeconds, now,
	});
	return {
		newest, resume: resumePoint(rows), alerts, diskFree: free, savesThatFit: disk.saves,
	};
}
