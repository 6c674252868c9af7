import type {RunResult} from '../../../api/runs.js';
import {compareNaturally, formatSize} from '../../../core/text.js';
import type {CurvePoint} from '../../../runs/logs/run-log.js';
import {commonMetricName} from '../../../runs/ranking.js';
import {formatAge} from '../../../runs/wording.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {type NamedCurve, curveAtSaves} from '../../curves.js';
import {type Column, sortedBy} from '../../layout/columns.js';
import {extentOf} from '../../layout/plot.js';
import {oneLine, truncate} from '../../layout/text.js';
import type {ActionTarget} from '../../targets.js';
import {type TextStyle, styles} from '../../theme.js';
import {formatMetric, metricTitle} from '../checkpoints/columns.js';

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

type CurvesByRun = ReadonlyMap<RunSnapshot, readonly NamedCurve[]>;

/** All that any run has a curve of. The first is the metric that most runs go by, or else the loss. */
export function metricNames(curvesByRun: CurvesByRun): string[] {
	const common = commonMetricName([...curvesByRun.keys()].map(({metric}) => metric?.name)) ?? 'loss';
	const names = new Set([...curvesByRun.values()].flat().map(({name}) => name));
	return [...names].toSorted((a, b) => Number(b === common) - Number(a === common));
}

export function sweepMetric(curvesByRun: CurvesByRun, name = 'loss'): SweepMetric {
	const runs = [...curvesByRun.keys()];
	const mode = runs.find(({metric}) => metric?.name === name)?.metric?.mode ?? (name === 'loss' ? 'min' : undefined);
	const atSaves = new Map(runs.map(run => [run, curveAtSaves(run.points, name)]));
	const curves = new Map([...curvesByRun].flatMap(([run, own]) =>
		own.filter(curve => curve.name === name).map(({points}) => [run, points] as const)));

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

const byName = (runs: readonly RunSnapshot[]): RunSnapshot[] =>
	runs.toSorted((a, b) => compareNaturally(a.name, b.name));

/** The orders that `o` goes through. The first is the default. */
export function runOrders(metric: SweepMetric): RunOrder[] {
	const lead = metric.mode ? 'best' : 'lowest';
	return [
		{name: `${lead} ${metric.name} first`, arrange: runs => rankRuns(byName(runs), metric)},
		{name: 'by name', arrange: byName},
		{name: 'last saved first', arrange: runs => sortedBy(runs, ({lastSaveAt}) => lastSaveAt && -lastSaveAt)},
	];
}

/** A run that has ended raises no alert, but one that ended diverged must not look like a success. */
export const stateOf = ({state, troubles}: RunSnapshot) =>
	troubles.some(({kind}) => kind === 'diverged') ? 'diverged' : state;

const stateStyles: Record<ReturnType<typeof stateOf>, TextStyle> = {
	empty: styles.dim,
	training: styles.accent,
	overdue: styles.caution,
	diverged: styles.caution,
	finished: styles.good,
	idle: styles.plain,
};

const ownAlert = ({alerts, path}: RunSnapshot): string | undefined => alerts.find(({run}) => run === path)?.message;

type Context = {
	metric: SweepMetric;
	marked: ActionTarget[];
	names: ReadonlyMap<RunSnapshot, string>;
	/** The result of `ckptop runs`, while the hyperparameters are shown. */
	compared: RunResult[];
	now: number;
};

function hyperparameterColumns(compared: RunResult[]): Array<Column<RunSnapshot>> {
	const byPath = new Map(compared.map(({path, hyperparameters}) => [path, hyperparameters]));
	const names = new Set(compared.flatMap(({hyperparameters}) => Object.keys(hyperparameters)));
	return [...names].map((name, index) => ({
		title: metricTitle(name),
		text: ({path}) => truncate(String(byPath.get(path)?.[name] ?? ''), 24, 'start'),
		align: 'right',
		// They were asked for, so they outlast the other columns.
		dropOrder: index / names.size,
	}));
}

export function runColumns({metric, marked, names, compared, now}: Context): Array<Column<RunSnapshot>> {
	const [winner] = rankRuns([...metric.curves.keys()].filter(run => metric.bestOf(run) !== undefined), metric);
	const marksIn = (run: RunSnapshot): string => marked.some(target => target.run === run) ? ' ●' : '';
	const title = metricTitle(metric.name);

	const columns: Array<Column<RunSnapshot> | false> = [
		{title: 'RUN', text: run => names.get(run)! + marksIn(run)},
		...hyperparameterColumns(compared),
		{title: 'STEP', text: ({progress}) => String(progress.step ?? ''), align: 'right', dropOrder: 3},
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
			text: run => ownAlert(run) === undefined ? stateOf(run) : `▲ ${oneLine(ownAlert(run)!)}`,
			style: run => ownAlert(run) === undefined ? stateStyles[stateOf(run)] : styles.bad,
			minWidth: 10,
		},
	];
	return columns.filter(column => column !== false);
}
