// Finds where time and step disagree: after a restart from an earlier step, or in a directory used for a new run.
import {plural} from '../core/text.js';
import {type Tracker, isNamedBy} from '../saves/trackers.js';
import {sameTimeMilliseconds, writeTimeOf} from './order.js';
import type {Row} from './rows.js';
import {isDamaged, isUnfinished} from './status.js';
import {formatAge} from './wording.js';

export type Restart = {
	/** The saves up to the one that was written last, oldest first. */
	live: Row[];
	/** The saves with higher steps than that one. */
	higher: Row[];
	/** False if the later saves are all unfinished, or if a copy that went in another order would explain it too. */
	isCertain: boolean;
	note: string;
};

const slowCopyBytesPerMillisecond = 50_000;
const clockSkewMilliseconds = 60_000;

/** `series` holds the saves of one series, in order of step. */
export function findRestart(series: Row[], trackers: Tracker[], now: number): Restart | undefined {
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
		.filter(({save, status}) => !isDamaged(status) && status !== 'husk' && save.fileSummary?.fileCount !== 0);
	const lastTime = later.map(row => timeOf(row)).toSorted((a, b) => a - b).at(-1) ?? 0;
	const lastWritten = later.findLast(row => timeOf(row) >= lastTime - sameTimeMilliseconds);
	if (!lastWritten) {
		return undefined;
	}

	const live = series.slice(0, series.indexOf(lastWritten) + 1);
	const higher = series.slice(live.length);
	const isTracked = trackers.some(tracker => isNamedBy(tracker, highest.save));
	const hasFinishedSave = later.some(({status}) => !isUnfinished(status));
	const isCertain = hasFinishedSave && !isTracked && !couldBeOneCopy([highest, ...later]);

	const gap = lastTime - timeOf(highest);
	const delay = gap < 60_000 ? `${Math.round(gap / 1000)}s` : formatAge(gap);
	const fact = `Time and step disagree: ${lastWritten.save.name} was written ${delay} after ${highest.save.name}.`;
	const leftOver = plural(higher.length, 'save');
	const reading = isCertain
		? `The run was restarted or its directory reused, which leaves ${leftOver} of an earlier attempt.`
		: 'The run may have been restarted, or only copied here, so its saves stay in order of step.';
	return {live, higher, isCertain, note: `${fact} ${reading}`};
}

const timeOf = ({save}: Row): number => writeTimeOf(save);

/** A copy writes one save straight after another, while a trainer pauses between them. */
function couldBeOneCopy(rows: Row[]): boolean {
	const byTime = rows.toSorted((a, b) => timeOf(a) - timeOf(b));
	return byTime.slice(1).every((row, index) => {
		const copyTime = (row.save.fileSummary?.bytes ?? 0) / slowCopyBytesPerMillisecond;
		return timeOf(row) - timeOf(byTime[index]!) <= sameTimeMilliseconds + copyTime;
	});
}
