// Which saves of one timeline a policy keeps. It counts every save that could be good, and says which ones it counted
// on, so that they are read before anything is deleted.
import {writeTimeOf} from '../../order.js';
import {type Metric, rankByMetric} from '../../ranking.js';
import {type Purpose, type Row, couldBeGood} from '../../rows.js';
import {isResumable, stepOf} from '../../save.js';
import {isBad} from '../../status.js';
import {whyPassedOver} from '../../wording.js';
import {hasSoundWeights} from './series.js';

export type Policy = {keepLast?: number; keepEvery?: number; keepBest?: number};

export type Keep = {
	row: Row;
	reason: string;
	/** The saves that are deleted only because this one is good. Absent if it is kept whatever its state. */
	standsFor?: Row[];
};

/** A link may lead to a place that others clean up, so it never counts. */
const counts = (row: Row, purpose?: Purpose): boolean =>
	couldBeGood(row, purpose) && !isBad(row.status) && row.status !== 'writing' && !row.save.isLink;

const resumes = (row: Row): boolean => counts(row) && isResumable(row.save) === true;

/** What the run must be able to fall back on, whatever else is deleted. `timeline` runs from oldest to newest. */
export function resumePoints(timeline: Row[]): Keep[] {
	return [
		{row: timeline.findLast(row => counts(row)), reason: 'it is the last good checkpoint'},
		{row: timeline.findLast(row => resumes(row)), reason: 'it is the newest that the trainer can resume from'},
	].flatMap(({row, reason}) => row ? {row, reason, standsFor: timeline} : []);
}

export function keptByPolicy(
	timeline: Row[],
	{keepLast, keepEvery, keepBest}: Policy,
	metric?: Required<Metric>,
): Keep[] {
	return [
		...keepLast === undefined ? [] : last(timeline, keepLast),
		...keepEvery === undefined ? [] : multiples(timeline, keepEvery),
		...keepBest === undefined || !metric ? [] : best(timeline, keepBest, metric),
	];
}

/** The last `count` good saves, and all after the first of them. Weights only do not displace saves that resume. */
function last(timeline: Row[], count: number): Keep[] {
	const good = timeline.filter(row => counts(row)).slice(-count);
	const among = timeline.slice(good.length < count ? 0 : timeline.indexOf(good[0]!));
	const resumable = timeline.filter(row => resumes(row)).slice(-count);
	return [
		...good.map(row => ({row, reason: `one of the last ${count}`, standsFor: timeline})),
		...resumable.map(row => ({row, reason: `one of the last ${count} that resume`, standsFor: timeline})),
		...among.map(row => ({row, reason: [`among the last ${count}, but not counted`, ...faultOf(row)].join(': ')})),
	];
}

const faultOf = (row: Row): string[] =>
	couldBeGood(row) || row.status === 'writing' ? [] : [whyPassedOver(row).replace(/\.$/, '')];

/** A multiple that is not good stays, and so does the good save that is nearest to it. */
function multiples(timeline: Row[], every: number): Keep[] {
	const good = timeline.filter(row => counts(row) && stepOf(row.save) !== undefined);
	return timeline.flatMap((row): Keep[] => {
		const step = stepOf(row.save);
		if (step === undefined || step % every !== 0) {
			return step === undefined ? [{row, reason: 'its step is not known'}] : [];
		}

		// Of two that are equally near, the earlier is taken, since what damaged the multiple may have lasted.
		const distance = (other: Row): number => Math.abs(stepOf(other.save)! - step);
		const [nearest] = counts(row) ? [row] : good.toSorted((a, b) => distance(a) - distance(b));
		const isInReach = (other: Row): boolean => distance(other) < every;
		const reason = `a multiple of ${every}`;
		const standIn = nearest && {
			row: nearest,
			reason: nearest === row ? reason : `the nearest good checkpoint to ${row.save.name}, which is not good`,
			standsFor: good.filter(other => isInReach(other)),
		};
		return [...standIn ? [standIn] : [], {row, reason}];
	});
}

/** The best `count` good saves, and those that may yet turn out to be among them. */
function best(timeline: Row[], count: number, metric: Required<Metric>): Keep[] {
	const {name} = metric;
	const ranked = rankByMetric(timeline.filter(row => counts(row, 'model')), metric).slice(0, count);
	const scored = timeline.filter(({metrics}) => metrics?.[name] !== undefined);
	const [first, last] = [scored[0], scored.at(-1)];
	const isFromLedger = scored.every(({save}) => save.metadata?.metrics?.[name] === undefined);

	const unscored = timeline.flatMap((row, index): Keep[] => {
		if (row.metrics?.[name] !== undefined) {
			return [];
		}

		if (isBad(row.status)) {
			const lacksOnlyRecord = row.status === 'stalled' && row.save.isInSeries && hasSoundWeights(row.save);
			const reason = `its weights are whole, and the record of its ${name} is missing`;
			return lacksOnlyRecord ? [{row, reason}] : [];
		}

		if (!first || !last || index > timeline.indexOf(last) || writeTimeOf(row.save) > writeTimeOf(last.save)) {
			return [{row, reason: `it has no ${name} yet`}];
		}

		// That is how a run looks once its state directory has been deleted, or on another machine.
		const mayBeLost = isFromLedger && index < timeline.indexOf(first);
		const reason = `it is older than the first recorded ${name}, so its own may have been lost`;
		return mayBeLost ? [{row, reason}] : [];
	});
	const leaders = ranked.map(row => ({row, reason: `one of the best ${count} by ${name}`, standsFor: timeline}));
	return [...leaders, ...unscored];
}
