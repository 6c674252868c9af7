import {formatDuration, formatSize} from '../core/text.js';
import {type Tracker, isNamedBy} from '../saves/trackers.js';
import {type Progress, runStateOf} from './outlook.js';
import {type Row, mainRows} from './rows.js';
import {type Status, isBad, isDamaged, problemsOf} from './status.js';
import {formatAge} from './wording.js';

export type Alert = {
	kind: 'disk' | 'resume' | 'corrupt' | 'non-finite' | 'stalled' | 'overdue' | 'memory' | 'job' | 'filesystem';
	/** The same for as long as the condition is the same one, although the message may change. */
	key: string;
	message: string;
	row?: Row;
	/** The path of the run that it is about. The host's alerts have none. */
	run?: string;
};

export type Situation = Progress & {
	resume: Row | undefined;
	trackers: Tracker[];
	disk?: {free: number; isOutOfInodes?: boolean; saves?: number};
};

/** What is wrong with a run now, most urgent first. A bad save stops being an alert once a later one is good. */
export function findAlerts(situation: Situation): Alert[] {
	const {rows, resume, trackers} = situation;
	const state = runStateOf(situation);
	const sinceResumePoint = rows.slice(resume ? rows.indexOf(resume) + 1 : 0).filter(row => !row.isAbandoned);
	const mayHaveFinished = state === 'finished' || (state === 'idle' && !mainRows(rows).at(-1)?.save.metadata);
	// A save that has stalled is also overdue, and that is one condition.
	const isOverdue = state === 'overdue' && rows.at(-1)?.status !== 'stalled';
	return [
		mayHaveFinished ? undefined : diskAlert(situation),
		badTrainerPick(rows, trackers),
		...sinceResumePoint.toReversed().map(row => alertAbout(row)),
		isOverdue ? overdueAlert(situation) : undefined,
	].filter(alert => alert !== undefined);
}

export function alertAbout(row: Row): Alert | undefined {
	const {status, save} = row;
	if (status !== 'stalled' && !isDamaged(status)) {
		return undefined;
	}

	const headline = status === 'stalled' ? `${save.name} has stalled` : `${save.name} is ${status}`;
	const message = [headline, ...problemsOf(save).slice(0, 1)].join(': ');
	return {kind: status, key: `${status} ${identityOf(row)}`, message, row};
}

/** It changes when the trainer writes the save again, but not when one file is added to it. */
function identityOf({save: {path, metadata, fileSummary}}: Row): string {
	return `${path} ${metadata?.identity ?? fileSummary?.writtenAt}`;
}

function diskAlert({disk, cadence}: Situation): Alert | undefined {
	if (disk?.isOutOfInodes) {
		return {kind: 'disk', key: 'disk', message: 'the next save will not fit: the filesystem has no free inode'};
	}

	if (disk?.saves !== 0) {
		return undefined;
	}

	const [needed, free] = [cadence.bytes!, disk.free].map(bytes => formatSize(bytes));
	const message = `the next save will not fit: it needs ${needed}, and ${free} is free`;
	return {kind: 'disk', key: 'disk', message};
}

function overdueAlert({rows, cadence: {interval = 0, lastTime = 0}, now}: Situation): Alert {
	const wait = now - lastTime;
	const waited = wait < 60_000 ? formatDuration(wait / 1000) : formatAge(wait);
	const message = `a save is overdue: none for ${waited}, usually every ${formatDuration(interval / 1000)}`;
	return {kind: 'overdue', key: `overdue ${identityOf(rows.at(-1)!)}`, message};
}

const adjectives: Partial<Record<Status, string>> = {husk: 'a husk', stalled: 'unfinished'};

/** An alert if the trainer's own rule, its tracker file or else the highest step, leads to the wrong save. */
export function badTrainerPick(rows: readonly Row[], trackers: Tracker[]): Alert | undefined {
	const alertOn = (row: Row, picker: string): Alert | undefined => {
		const {status, isAbandoned} = row;
		const fault = isBad(status) ? `is ${adjectives[status] ?? status}` : 'was left by an earlier attempt';
		const message = `${picker} ${row.save.name}, which ${fault}`;
		const key = `resume ${identityOf(row)}`;
		return isBad(status) || isAbandoned ? {kind: 'resume', key, message, row} : undefined;
	};

	if (trackers.length === 0) {
		const counted = rows.filter(({save}) => save.kind === 'step' || save.kind === 'counter');
		const highest = counted.findLast(row => row.isAbandoned) ?? counted.at(-1);
		return highest && alertOn(highest, 'a restart would pick');
	}

	// Megatron's `release` is a folder of converted weights, and no step.
	return trackers.filter(({value}) => value !== 'release').map((tracker): Alert | undefined => {
		const row = rows.find(({save}) => isNamedBy(tracker, save));
		const message = `${tracker.file} names ${tracker.value}, which is not there`;
		return row ? alertOn(row, `${tracker.file} names`) : {kind: 'resume', key: `resume ${message}`, message};
	}).find(alert => alert !== undefined);
}
