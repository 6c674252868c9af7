import {formatDuration, formatSize} from '../core/text.js';
import {trainersOf} from '../saves/table.js';
import {type Tracker, isNamedBy} from '../saves/trackers.js';
import type {Trouble} from './logs/run-log.js';
import {type Standing, allowedSilence, lastSignOfLife, runStateOf} from './outlook.js';
import {lastGoodBefore, lastGoodSave, saveToGoBackTo} from './progress.js';
import {type Row, lastMainRow} from './rows.js';
import {positionOf, stepOf} from './save.js';
import {type Status, isBad, isDamaged, isUnfinished, problemsOf} from './status.js';
import {describeTrouble, formatAge, nameWithPlace} from './wording.js';

/** The kinds that say that training itself went wrong, so that the saves from before are worth keeping. */
const troubleKinds = ['spike', 'diverged', 'anomaly', 'non-finite'] as const;

export type Alert = {
	kind:
		| typeof troubleKinds[number]
		| 'silent' | 'overdue' | 'stalled' | 'corrupt' | 'resume' | 'disk' | 'memory' | 'filesystem'
		| 'job' | 'skipped' | 'hold';
	/** The same for as long as the condition is the same one, although the message may change. */
	key: string;
	message: string;
	/** The save that it is about. */
	row?: Row;
	/** The step at which the trouble began. */
	step?: number;
	/** The last good save from before it, for `silent` and the kinds that `isTrouble` names. */
	lastGood?: Row;
	/** The path of the run that it is about. The host's alerts have none. */
	run?: string;
};

export const isTrouble = ({kind}: Pick<Alert, 'kind'>): boolean => (troubleKinds as readonly string[]).includes(kind);

export type Situation = Standing & {
	root: string;
	resume: Row | undefined;
	trackers: Tracker[];
	disk?: {free: number; isOutOfInodes?: boolean; saves?: number};
	/** The log has not been read yet, and may say that the run has finished. */
	awaitsLog?: boolean;
};

const milliseconds = {
	/** A spike that is over stays an alert until the next good save, and for at least this long. */
	spikeShown: 120_000,
	/** A log that we never saw grow, and that has been still for this long, is no news. */
	silenceShown: 86_400_000,
};

/** What is wrong with a run now, most urgent first. A bad save stops being an alert once a later one is good. */
export function findAlerts(situation: Situation): Alert[] {
	const {rows, resume, trackers, log, awaitsLog} = situation;
	const state = runStateOf(situation);
	const sinceResumePoint = rows.slice(resume ? rows.indexOf(resume) + 1 : 0).filter(row => !row.isAbandoned);
	const newest = lastMainRow(rows);
	const isUnread = newest !== undefined && !newest.save.metadata && newest.status !== 'writing';
	const whileTraining = (alerts: Array<Alert | undefined>) =>
		state === 'finished' || isUnread || awaitsLog ? [] : alerts;
	// A save that has stalled is also overdue, and its log silent. That is one condition.
	const hasStalled = rows.at(-1)?.status === 'stalled';
	return [
		...whileTraining([diskAlert(situation), troubleAlert(log.troubles.at(-1), situation)]),
		badTrainerPick(rows, trackers),
		...sinceResumePoint.toReversed().map(row => alertAbout(row, rows, situation.pinRows)),
		...whileTraining([
			anomalyAlert(situation),
			hasStalled ? undefined : silenceAlert(situation),
			state === 'overdue' && !hasStalled ? overdueAlert(situation) : undefined,
		]),
	].filter(alert => alert !== undefined);
}

/** The save comes first, since a narrow pane cuts off the end. */
function withLastGood(alert: Alert, lastGood: Row | undefined): Alert {
	const event = alert.message.replace(/\.$/, '');
	if (!lastGood) {
		return {...alert, message: `${event}; no good save is known from before it`};
	}

	const advice = lastGood.save.isPin ? '; `ckptop restore` copies that pin back' : '';
	return {...alert, lastGood, message: `last good: ${nameWithPlace(lastGood.save)}; ${event}${advice}`};
}

function troubleAlert(trouble: Trouble | undefined, situation: Situation): Alert | undefined {
	const {root, rows, log, now} = situation;
	if (!trouble) {
		return undefined;
	}

	const {kind, step, endStep} = trouble;
	if (endStep !== undefined) {
		const {step: lastStep = endStep, stepsPerSecond, pulse} = log;
		const endedAt = pulse && stepsPerSecond ? pulse.at - ((lastStep - endStep) * 1000 / stepsPerSecond) : 0;
		const good = lastGoodSave(rows);
		const isSavedSince = good !== undefined && (stepOf(good.save) ?? Infinity) >= endStep;
		if (isSavedSince && now - endedAt > milliseconds.spikeShown) {
			return undefined;
		}
	}

	const alert = {kind, key: `${kind} ${root} ${step}`, message: describeTrouble(trouble), step};
	return withLastGood(alert, saveToGoBackTo(situation, trouble));
}

function anomalyAlert({rows, pinRows}: Situation): Alert | undefined {
	const row = rows.find(({suspicion}) => suspicion);
	if (!row) {
		return undefined;
	}

	const key = `anomaly ${identityOf(row)}`;
	const alert: Alert = {kind: 'anomaly', key, message: row.suspicion!, row, step: stepOf(row.save)};
	return withLastGood(alert, lastGoodBefore(row, rows, pinRows));
}

function silenceAlert(situation: Situation): Alert | undefined {
	const {root, rows, log: {pulse, step = 0}, now} = situation;
	const silence = now - (lastSignOfLife(situation) ?? now);
	const good = lastGoodSave(rows);
	// A trainer that saves its last step and then says no more has ended, as far as anyone can tell.
	const hasSavedAll = good !== undefined && (stepOf(good.save) ?? -1) >= step;
	const isNews = pulse?.wasSeenGrowing === true || silence < milliseconds.silenceShown;
	if (pulse?.longestPause === undefined || silence <= allowedSilence(situation) || hasSavedAll || !isNews) {
		return undefined;
	}

	const message = `the log has been silent for ${formatWait(now - pulse.at)}, since step ${step}`;
	return withLastGood({kind: 'silent', key: `silent ${root} ${step}`, message}, good);
}

const formatWait = (wait: number): string => wait < 60_000 ? formatDuration(wait / 1000) : formatAge(wait);

/** `rows` are those of its run, oldest first. */
export function alertAbout(row: Row, rows: readonly Row[] = [], pinRows?: readonly Row[]): Alert | undefined {
	const {status, save} = row;
	if (status !== 'stalled' && !isDamaged(status)) {
		return undefined;
	}

	const headline = status === 'stalled' ? `${save.name} has stalled` : `${save.name} is ${status}`;
	const message = [headline, ...problemsOf(save).slice(0, 1)].join(': ');
	const alert: Alert = {kind: status, key: `${status} ${identityOf(row)}`, message, row};
	const lastGood = status === 'non-finite' ? lastGoodBefore(row, rows, pinRows) : undefined;
	return lastGood ? withLastGood(alert, lastGood) : alert;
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
	const waited = formatWait(now - lastTime);
	const message = `a save is overdue: none for ${waited}, usually every ${formatDuration(interval / 1000)}`;
	return {kind: 'overdue', key: `overdue ${identityOf(rows.at(-1)!)}`, message};
}

const adjectives: Partial<Record<Status, string>> = {husk: 'a husk', stalled: 'unfinished'};

function isPassedOver({save: {name, fileSummary}, status}: Row): boolean {
	const names = fileSummary?.names ?? [];
	return isUnfinished(status) && trainersOf(name, names)[0]!.passesOver?.(names) === true;
}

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
		const counted = rows.filter(row => ['step', 'counter'].includes(row.save.kind) && !isPassedOver(row));
		const [left, last] = [counted.findLast(row => row.isAbandoned), counted.at(-1)];
		const highest = left && (positionOf(left.save) ?? 0) >= (positionOf(last!.save) ?? 0) ? left : last;
		return highest && alertOn(highest, 'a restart would pick');
	}

	// Megatron's `release` is a folder of converted weights, and no step.
	return trackers.filter(({value}) => value !== 'release').map((tracker): Alert | undefined => {
		const row = rows.find(({save}) => isNamedBy(tracker, save));
		const message = `${tracker.file} names ${tracker.value}, which is not there`;
		return row ? alertOn(row, `${tracker.file} names`) : {kind: 'resume', key: `resume ${message}`, message};
	}).find(alert => alert !== undefined);
}
