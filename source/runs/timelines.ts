// Sorts a series of saves into the live run and what earlier attempts left: after a restart from an earlier step, or
// in a directory that was used for another run. The log decides first, then the saves' records, then their times.
import {listSome, plural} from '../core/text.js';
import {type Tracker, isNamedBy} from '../saves/trackers.js';
import {type Lineage, areOfDifferentRuns} from './lineage.js';
import {type Rollback, type RunLog, rollbackOver} from './logs/run-log.js';
import {couldBeOneCopy, sameTimeMilliseconds, writeTimeOf} from './order.js';
import type {Row} from './rows.js';
import {type Save, stepOf} from './save.js';
import {isDamaged, isUnfinished} from './status.js';
import {formatAge} from './wording.js';

export type Timelines = {
	/** Each runs from oldest to newest. The first is the live run's, and ends with the save that was written last. */
	timelines: Row[][];
	/** The saves that are certainly not the live run's. */
	abandoned: Row[];
	note?: string;
};

export type TimelineFacts = {trackers: Tracker[]; lineage: Lineage; log: RunLog; now: number};

/** The restart by which the log has left a save behind. */
export function rollbackOf(save: Save, log: RunLog): Rollback | undefined {
	const step = log.rollbacks && save.fileSummary && stepOf(save);
	return step === undefined ? undefined : rollbackOver(log, step, writeTimeOf(save));
}

/** `series` is in order of step. */
export function findTimelines(series: Row[], facts: TimelineFacts): Timelines {
	const left = new Set(series.filter(({save}) => rollbackOf(save, facts.log)));
	const {timelines, abandoned, note} = timelinesOfSaves(series.filter(row => !left.has(row)), facts);
	if (left.size === 0) {
		return {timelines, abandoned, note};
	}

	const names = listSome([...left].map(({save}) => save.name), 3);
	return {
		timelines: [...timelines, [...left]],
		abandoned: [...abandoned, ...left],
		note: `The log shows a restart from an earlier step, which leaves ${names} of an earlier attempt.`,
	};
}

function timelinesOfSaves(series: Row[], facts: TimelineFacts): Timelines {
	const [own = [], ...otherRuns] = splitByRun(series);
	const restart = findRestart(own, facts);
	const [live = own, ...higher] = restart?.timelines ?? [];
	const newest = live.findLast(({save}) => save.metadata?.logMark);
	const branched = live.filter(({save}) => newest && facts.lineage.forks(newest.save, save));
	// The records show a fork, but only the times can say which branch came first.
	const isEarlier = branched.every(row => timeOf(row) + sameTimeMilliseconds < timeOf(newest!));
	const foreign = otherRuns.length > 0 ? otherRuns.flat() : branched;
	const names = listSome(foreign.map(({save}) => save.name), 3);
	const fact = `By the trainer's own records, ${live.at(-1)?.save.name} does not descend from ${names}`;
	const reading = otherRuns.length > 0 || isEarlier
		? `, which ${otherRuns.length > 0 ? 'another run' : 'an earlier attempt'} left.`
		: '. The run was restarted, and the files\' times do not show which attempt came last, so both count.';
	return {
		timelines: [live.filter(row => !branched.includes(row)), ...higher, ...otherRuns, branched]
			.filter(rows => rows.length > 0),
		abandoned: [...restart?.abandoned ?? [], ...otherRuns.flat(), ...isEarlier ? branched : []],
		note: restart?.note ?? (foreign.length > 0 ? fact + reading : undefined),
	};
}

const timeOf = ({save}: Row): number => writeTimeOf(save);

/** The live run comes first: the one that saved last or, if the times say nothing, the one with the highest step. */
function splitByRun(series: Row[]): Row[][] {
	const runs: Row[][] = [];
	for (const row of series.filter(({save}) => save.metadata?.runId)) {
		const run = runs.find(rows => !areOfDifferentRuns(rows.at(-1)!.save, row.save));
		if (run) {
			run.push(row);
		} else {
			runs.push([row]);
		}
	}

	if (runs.length < 2) {
		return [series];
	}

	const lastRows = runs.map(rows => rows.at(-1)!).toSorted((a, b) => series.indexOf(a) - series.indexOf(b));
	const lastTime = Math.max(...lastRows.map(row => timeOf(row)));
	const newest = lastRows.findLast(row => timeOf(row) >= lastTime - sameTimeMilliseconds);
	const others = runs.filter(rows => rows.at(-1) !== newest);
	const foreign = new Set(others.flat());
	return [series.filter(row => !foreign.has(row)), ...others];
}

const clockSkewMilliseconds = 60_000;

/** Where time and step disagree: the saves up to the one that was written last, and those with higher steps. */
function findRestart(series: Row[], {trackers, lineage, now}: TimelineFacts): Timelines | undefined {
	// A pin's time may be that of its upload.
	const dated = series.filter(({save}) => save.fileSummary && !save.isPin);
	const highest = dated.at(-1);
	if (!highest) {
		return undefined;
	}

	// A time in the future is no evidence. Nor is that of a damaged save, or of one that a rotation is emptying.
	const latestCredible = Math.max(now, timeOf(highest)) + clockSkewMilliseconds;
	const later = dated
		.filter(row => timeOf(row) > timeOf(highest) + sameTimeMilliseconds && timeOf(row) <= latestCredible)
		.filter(({save, status}) => !isDamaged(status) && status !== 'husk' && save.fileSummary?.fileCount !== 0)
		// A save that the highest continues is its ancestor, whenever it was copied here.
		.filter(({save}) => lineage.continues(highest.save, save) !== true);
	const lastTime = later.map(row => timeOf(row)).toSorted((a, b) => a - b).at(-1) ?? 0;
	const lastWritten = later.findLast(row => timeOf(row) >= lastTime - sameTimeMilliseconds);
	if (!lastWritten) {
		return undefined;
	}

	const live = series.slice(0, series.indexOf(lastWritten) + 1);
	const higher = series.slice(live.length);
	const isTracked = trackers.some(tracker => isNamedBy(tracker, highest.save));
	const hasFinishedSave = later.some(({save, status}) =>
		!isUnfinished(status) && !lineage.isPending(highest.save, save));
	// It is not certain if the later saves are all unfinished, or if a copy in another order would explain it too.
	const isCertain = hasFinishedSave && !isTracked
		&& !couldBeOneCopy([highest, ...later].map(({save}) => save.fileSummary!));

	const gap = lastTime - timeOf(highest);
	const delay = gap < 60_000 ? `${Math.round(gap / 1000)}s` : formatAge(gap);
	const fact = `Time and step disagree: ${lastWritten.save.name} was written ${delay} after ${highest.save.name}.`;
	const leftOver = plural(higher.length, 'save');
	const reading = isCertain
		? `The run was restarted or its directory reused, which leaves ${leftOver} of an earlier attempt.`
		: 'The run may have been restarted, or only copied here, so its saves stay in order of step.';
	return {timelines: [live, higher], abandoned: isCertain ? higher : [], note: `${fact} ${reading}`};
}
