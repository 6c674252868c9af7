import {compareNaturally, formatSize} from '../../../core/text.js';
import {formatAge} from '../../../runs/wording.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {type Column, sortedBy} from '../../layout/columns.js';
import {type CurvePoint, extentOf} from '../../layout/plot.js';
import {oneLine} from '../../layout/text.js';
import type {ActionTarget} from '../../targets.js';
import {type TextStyle, styles} from '../../theme.js';
import {formatMetric, metricTitle} from '../checkpoints/columns.js';
import {curveOf} from '../checkpoints/trends.js';

/** What the runs of a sweep are compared by. */
export type SweepMetric = {
	name: string;
	mode: 'min' | 'max' | undefined;
	/** Only of the runs that have recorded it. */
	curves: ReadonlyMap<RunSnapshot, readonly CurvePoint[]>;
	latestOf: (run: RunSnapshot) => number | undefined;
	/** Its best value in any save of the run, if it is known which way is better. */
	bestOf: (run: RunSnapshot) => number | undefined;
};

const loss = {name: 'loss', mode: 'min'} as const;

/** The metric of the first run that has one, or else the loss. */
export function sweepMetric(runs: readonly RunSnapshot[]): SweepMetric {
	const {name, mode} = runs.find(({metric}) => metric)?.metric ?? loss;
	const atSaves = new Map(runs.map(run =>
		[run, curveOf(run.points, point => point.metrics?.[name] ?? (name === loss.name ? point.loss : undefined))]));
	// The trainer's log has more points than the saves, but only of the run's own metric.
	const logged = ({metric = loss, curve}: RunSnapshot) => metric.name === name && curve?.length ? curve : undefined;
	const all = runs.map(run => [run, logged(run) ?? atSaves.get(run)!] as const);
	const curves = new Map(all.filter(([, points]) => points.length > 0));

	return {
		name,
		mode,
		curves,
		latestOf: run => curves.get(run)?.at(-1)?.[1],
		bestOf(run) {
			const values = atSaves.get(run)?.map(([, value]) => value) ?? [];
			return mode && values.length > 0 ? extentOf(values)[mode === 'min' ? 'least' : 'most'] : undefined;
		},
	};
}

type RunOrder = {name: string; arrange: (runs: readonly RunSnapshot[]) => RunSnapshot[]};

const rankRuns = (runs: readonly RunSnapshot[], {mode, bestOf, latestOf}: SweepMetric): RunSnapshot[] =>
	sortedBy(runs, run => (mode === 'max' ? -1 : 1) * (bestOf(run) ?? latestOf(run) ?? Number.NaN));

export function runOrders(metric: SweepMetric): RunOrder[] {
	return [
		{name: 'by name', arrange: runs => runs.toSorted((a, b) => compareNaturally(a.name, b.name))},
		{name: `${metric.mode ? 'best' : 'lowest'} ${metric.name} first`, arrange: runs => rankRuns(runs, metric)},
		{name: 'last saved first', arrange: runs => sortedBy(runs, ({lastSaveAt}) => lastSaveAt && -lastSaveAt)},
	];
}

const stateStyles: Record<RunSnapshot['state'], TextStyle> = {
	empty: styles.dim, training: styles.accent, overdue: styles.caution, finished: styles.good, idle: styles.plain,
};

const ownAlert = ({alerts, path}: RunSnapshot): string | undefined => alerts.find(({run}) => run === path)?.message;

type Context = {metric: SweepMetric; marked: ActionTarget[]; names: ReadonlyMap<RunSnapshot, string>; now: number};

export function runColumns({metric, marked, names, now}: Context): Array<Column<RunSnapshot>> {
	const winner = metric.mode && rankRuns([...metric.curves.keys()], metric)[0];
	const marksIn = (run: RunSnapshot): string => marked.some(target => target.run === run) ? ' ●' : '';
	const title = metricTitle(metric.name);

	const columns: Array<Column<RunSnapshot> | false> = [
		{title: 'RUN', text: run => names.get(run)! + marksIn(run)},
		{title: 'STEP', text: ({step}) => String(step ?? ''), align: 'right', dropOrder: 3},
		{
			title,
			text: run => formatMetric(metric.latestOf(run)),
			align: 'right',
			dropOrder: metric.mode ? 2 : undefined,
		},
		metric.mode !== undefined && {
			title: 'BEST',
			text: run => `${run === winner ? '★ ' : ''}${formatMetric(metric.bestOf(run))}`,
			style: run => run === winner ? styles.good : styles.plain,
			align: 'right',
		},
		{title: 'SIZE', text: ({bytes}) => formatSize(bytes), align: 'right', width: 8, dropOrder: 4},
		{
			title: 'SAVED',
			text: ({lastSaveAt}) => lastSaveAt === undefined ? '' : formatAge(now - lastSaveAt),
			align: 'right',
			dropOrder: 1,
		},
		{
			title: 'STATE',
			text: run => ownAlert(run) === undefined ? run.state : `▲ ${oneLine(ownAlert(run)!)}`,
			style: run => ownAlert(run) === undefined ? stateStyles[run.state] : styles.bad,
			minWidth: 10,
		},
	];
	return columns.filter(column => column !== false);
}
