// Works out what follows from a run's saves taken together. It reads no file, so the watcher and the commands share it.
import {signsInTraits} from '../saves/half-copied.js';
import type {Tracker} from '../saves/trackers.js';
import type {MetricLog} from './ledger/metrics.js';
import {flagAnomalies} from './anomalies.js';
import {sortByStep} from './order.js';
import {type Metric, type MetricChoice, chooseMetric, rankByMetric} from './ranking.js';
import {findRestart} from './restart.js';
import {type Row, mainRows} from './rows.js';
import type {SaveMetadata} from './save.js';
import {isBad, isUnfinished} from './status.js';

export type Assessment = {
	/** Every save, oldest first. Those of an earlier attempt come before the live run's. */
	rows: Row[];
	/**
	The saves of each series that the trainer wrote, oldest first. A series in which time and step disagree gives two
	lists: the saves up to the one written last, then those with higher steps.
	*/
	timelines: Row[][];
	/** Says so where time and step disagree. */
	orderNote?: string;
	metric?: Metric;
};

export type AssessOptions = MetricChoice & {trackers: Tracker[]; metricLog?: MetricLog; now: number};

/** A save is compared with this many before it, to tell whether it lacks a part. */
const siblingsCompared = 3;

/** Orders the rows, and fills in all that they hold besides the save, the status and the pin. */
export function assessRun(unordered: readonly Row[], options: AssessOptions): Assessment {
	const byStep = sortByStep(unordered);
	for (const row of byStep) {
		row.metrics = metricsOf(row, options.metricLog);
		row.anomaly = undefined;
		row.partialCopy = undefined;
		row.isAbandoned = undefined;
		row.isBest = undefined;
	}

	const timelines: Row[][] = [];
	let orderNote: string | undefined;
	for (const series of seriesIn(byStep)) {
		const restart = findRestart(series, options.trackers, options.now);
		timelines.push(...restart ? [restart.live, restart.higher] : [series]);
		orderNote ??= restart?.note;
		for (const row of restart?.isCertain ? restart.higher : []) {
			row.isAbandoned = true;
		}
	}

	const rows = [...byStep.filter(row => row.isAbandoned), ...byStep.filter(row => !row.isAbandoned)];
	for (const timeline of timelines.length > 0 ? timelines : [mainRows(rows)]) {
		flagAnomalies(timeline);
	}

	flagPartialCopies(timelines, rows);
	const metric = chooseMetric(rows, options);
	const [best] = metric?.mode ? rankByMetric(rows, {name: metric.name, mode: metric.mode}) : [];
	if (best) {
		best.isBest = true;
	}

	return {rows, timelines, orderNote, metric};
}

function seriesIn(rows: Row[]): Row[][] {
	const inSeries = rows.filter(({save}) => save.isInSeries);
	const names = new Set(inSeries.map(({save}) => save.series));
	return [...names].map(name => inSeries.filter(({save}) => save.series === name));
}

function flagPartialCopies(timelines: Row[][], rows: Row[]): void {
	const earlier = new Map<Row, Row[]>();
	for (const timeline of timelines) {
		const whole = timeline.filter(({save, status}) => save.metadata?.copyTraits && !isBad(status));
		for (const [index, row] of whole.entries()) {
			earlier.set(row, whole.slice(Math.max(0, index - siblingsCompared), index));
		}
	}

	// Only earlier saves are compared, since people strip the optimizer from old saves on purpose.
	for (const row of rows.filter(({status}) => !isUnfinished(status))) {
		const traits = row.save.metadata?.copyTraits;
		const siblings = (earlier.get(row) ?? []).map(({save}) => save.metadata!.copyTraits!);
		row.partialCopy = traits && signsInTraits(traits, siblings)[0];
	}
}

// The merged object is kept, so that a row whose metrics have not changed compares as equal.
const merged = new WeakMap<SaveMetadata, {recorded: Row['metrics']; all: Row['metrics']}>();

function metricsOf({save: {name, metadata}}: Row, log: MetricLog | undefined): Row['metrics'] {
	const recorded = log?.metricsOf(name, metadata?.weightsStamp);
	if (!metadata || !recorded) {
		return metadata?.metrics;
	}

	if (merged.get(metadata)?.recorded !== recorded) {
		merged.set(metadata, {recorded, all: {...metadata.metrics, ...recorded}});
	}

	return merged.get(metadata)!.all;
}
