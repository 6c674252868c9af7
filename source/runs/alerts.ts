import {formatSize} from '../text/format.js';
import {formatDuration} from '../jobs/throughput.js';
import {type Cadence, badTrainerPick, resumePoint} from './outlook.js';
import type {Row} from './rows.js';
import {isDamaged, problemsOf} from './status.js';
import type {Tracker} from '../trainers/trackers.js';
import {formatAge} from './wording.js';

export type Alert = {
	kind: 'disk' | 'resume' | 'corrupt' | 'non-finite' | 'stalled' | 'overdue' | 'memory' | 'job';
	/** The same for as long as the trouble is the same one, although the message may change. */
	key: string;
	message: string;
	row?: Row;
	/** The path of the run that it is about. The host's alerts have none. */
	run?: string;
};

export type Situation = {
	rows: Row[];
	trackers: Tracker[];
	cadence: Cadence;
	disk?: {free: number; saves?: number};
	stallSeconds: number;
	now: number;
};

/** What is wrong now, most urgent first. Trouble with a save stops being news once a later one is good. */
export function findAlerts({rows, trackers, cadence, disk, stallSeconds, now}: Situation): Alert[] {
	const alerts: Alert[] = [];
	if (disk?.saves === 0) {
		alerts.push({kind: 'disk', key: 'disk', message: `the next save will not fit: it needs ${formatSize(cadence.bytes!)}, and ${formatSize(disk.free)} is free`});
	}

	const pick = badTrainerPick(rows, trackers);
	if (pick) {
		alerts.push({kind: 'resume', key: `resume ${pick.message}`, ...pick});
	}

	const resume = resumePoint(rows);
	alerts.push(...rows.slice(resume ? rows.indexOf(resume) + 1 : 0).toReversed().flatMap(row => alertAbout(row) ?? []));

	const wait = now - (cadence.lastTime ?? now);
	if (cadence.interval !== undefined && wait > (1.5 * cadence.interval) + (stallSeconds * 1000) && !rows.some(({status}) => status === 'writing')) {
		const waited = wait < 60_000 ? formatDuration(wait / 1000) : formatAge(wait);
		alerts.push({kind: 'overdue', key: `overdue ${cadence.lastTime}`, message: `a save is overdue: none for ${waited}, usually every ${formatDuration(cadence.interval / 1000)}`});
	}

	return alerts;
}

export function alertAbout(row: Row): Alert | undefined {
	const {status, save} = row;
	if (status !== 'stalled' && !isDamaged(status)) {
		return undefined;
	}

	const headline = status === 'stalled' ? `${save.name} has stalled` : `${save.name} is ${status}`;
	return {
		kind: status, key: `${status} ${save.name} ${save.fileSummary?.stamp}`, message: [headline, ...problemsOf(save).slice(0, 1)].join(': '), row,
	};
}
