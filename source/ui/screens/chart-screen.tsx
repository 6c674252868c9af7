import {Box, Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import {printable} from '../../core/text.js';
import type {CurvePoint} from '../../runs/logs/run-log.js';
import {formatNumber} from '../../runs/wording.js';
import type {RunSnapshot} from '../../watch/snapshot.js';
import {useScale} from '../components/chart-grid.js';
import {Chart, type ChartCurve, chartSteps} from '../components/chart.js';
import {describeLog} from '../components/header.js';
import {Page, TextPage} from '../components/page.js';
import {Spread} from '../components/text.js';
import {useScreenState} from '../context.js';
import {curvesOfRun, digitsFor, tickLooks} from '../curves.js';
import {useMetricChoice, useTicks} from '../hooks/curves.js';
import {useLayout, useMeasuredHeight} from '../hooks/layout.js';
import {useRunLabels, useSnapshot} from '../hooks/snapshot.js';
import type {Binding, Keymap} from '../input/keymap.js';
import {type ChartView, nearestPoint, pointAfterMove, stepsInView} from '../layout/chart-view.js';
import type {Extent} from '../layout/plot.js';
import {clamp} from '../layout/text.js';
import type {Store} from '../store.js';
import {curveLetter, curveStyle, styles} from '../theme.js';
import {sweepMetric} from './runs/columns.js';

/** What to open the chart on: the paths of the runs to draw, the one whose curve the cursor reads, and the metric. */
type ChartSubject = {runPaths: readonly string[]; runPath: string | undefined; metric: string | undefined};

export function chartKey(store: Store, subject: ChartSubject): Binding {
	const isEmpty = subject.metric === undefined || subject.runPath === undefined;
	return {
		keys: ['c'],
		help: 'chart: the live curves, with a cursor and zoom',
		hint: 'chart',
		disabled: isEmpty ? 'There is nothing to draw yet.' : undefined,
		run() {
			store.open(<ChartScreen {...subject}/>);
		},
	};
}

function ChartScreen({runPaths, ...initial}: ChartSubject): ReactNode {
	const all = useSnapshot(snapshot => snapshot.runs);
	const runs = useMemo(() => runPaths.flatMap(path => all.find(run => run.path === path) ?? []), [all, runPaths]);
	return runs.length > 0
		? <LiveChart all={all} runs={runs} {...initial}/>
		: <TextPage title='chart'><Text>This run is gone.</Text></TextPage>;
}

type Props = Omit<ChartSubject, 'runPaths'> & {all: readonly RunSnapshot[]; runs: readonly RunSnapshot[]};

/** One metric of one run or of several, as it is logged. The axis has the saves of the run that the cursor reads. */
function LiveChart({all, runs, ...initial}: Props): ReactNode {
	const {contentWidth, hasBorders} = useLayout();
	const [ref, height] = useMeasuredHeight(1);
	const [runPath, setRunPath] = useScreenState('run', initial.runPath);
	const run = runs.find(({path}) => path === runPath) ?? runs[0]!;
	const runName = useRunLabels().get(run.root) ?? run.name;
	const curvesByRun = useMemo(() => new Map(runs.map(each => [each, curvesOfRun(each)])), [runs]);
	const names = [...new Set([...curvesByRun.values()].flat().map(({name}) => name))];
	const [metric = '', metricKey] = useMetricChoice(names, initial.metric);
	const [isLogarithmic, scaleKey] = useScale();
	const ticks = useTicks(run);

	const pointsOf = (each: RunSnapshot) => curvesByRun.get(each)!.find(({name}) => name === metric)?.points ?? [];
	const curves = runs.length > 1
		? sweepCurves(all, runs, run, pointsOf)
		: [{points: pointsOf(run), style: styles.accent}];
	const saves = run.points.map(({place}) => place);
	const cursor = useCursor({points: pointsOf(run), all: chartSteps(curves, ticks), saves, width: contentWidth});
	const runKey: Binding = {
		keys: ['up', 'down', 'k', 'j'],
		help: 'read another run',
		hint: 'run',
		run(key) {
			setRunPath(runs.at((runs.indexOf(run) + (key === 'up' || key === 'k' ? -1 : 1)) % runs.length)!.path);
		},
	};

	const keymap: Keymap = [...cursor.keymap, metricKey, runs.length > 1 && runKey, scaleKey];
	const letter = runs.length > 1 ? `${curveLetter(all.indexOf(run))} ` : '';
	const corner = [cursor.isZoomed && 'zoomed', isLogarithmic && 'log scale'].filter(Boolean).join(' · ');
	const log = contentWidth >= 120 && <Text dimColor>{describeLog(run, 48)}</Text>;
	return (
		<Page title={`${metric} of ${letter}${runName}`} corner={corner} keymap={keymap} mouse={cursor}>
			<Reading run={run} metric={metric} point={cursor.point} step={cursor.step}/>
			<Box ref={ref} flexDirection='column' flexGrow={1} flexBasis={0} overflowY='hidden'>
				<Chart
					curves={curves}
					ticks={ticks}
					steps={cursor.steps}
					cursor={cursor.point}
					digits={digitsFor(metric)}
					isLogarithmic={isLogarithmic}
					cutsOutliers={!isLogarithmic && sweepMetric(curvesByRun, metric).mode === 'min'}
					width={contentWidth}
					height={height}
				/>
			</Box>
			{hasBorders && runs.length > 1 && <RunLegend all={all} runs={runs}/>}
			{hasBorders && <Spread left={<Legend/>} right={log}/>}
		</Page>
	);
}

/** Each curve bears the letter of its run among `all`. That of the selected run is drawn on top, and bold. */
export function sweepCurves(
	all: readonly RunSnapshot[],
	shown: readonly RunSnapshot[],
	selected: RunSnapshot | undefined,
	pointsOf: (run: RunSnapshot) => readonly CurvePoint[],
): ChartCurve[] {
	return shown.toSorted((a, b) => Number(a === selected) - Number(b === selected)).map(run => ({
		points: pointsOf(run),
		label: curveLetter(all.indexOf(run)),
		style: {...curveStyle(all.indexOf(run)), bold: run === selected, dimColor: run !== selected},
	}));
}

type CursorOptions = {points: readonly CurvePoint[]; all: Extent; saves: number[]; width: number};

const columnsPerLeap = 10;
const fewestStepsInView = 8;

/** The point that is read, the steps in view, and the keys that move both. */
function useCursor({points, all, saves, width}: CursorOptions) {
	const [view, setView] = useScreenState<ChartView>('view', {});
	const step = view.cursor ?? points.at(-1)?.[0] ?? all.most;
	const point = nearestPoint(points, step);
	const steps = stepsInView(view.cursor === undefined ? {span: view.span} : view, step, all);
	const span = steps.most - steps.least;

	function moveTo(cursor: number | undefined): void {
		setView({...view, cursor, start: steps.least});
	}

	function move(columns: number): void {
		const next = pointAfterMove(points, step, {columns, stepsPerColumn: Math.max(1, span) / width});
		// Past the newest point, it follows the log again.
		moveTo((next ?? (columns < 0 ? points[0] : undefined))?.[0]);
	}

	function zoom(factor: number): void {
		const next = clamp(Math.round(span * factor), fewestStepsInView, Infinity);
		setView({...view, span: next < all.most - all.least ? next : undefined, start: Math.round(step - (next / 2))});
	}

	const pair = (keys: string[], help: string, hint: string | undefined, run: (sign: number) => void): Binding => ({
		keys,
		help,
		hint,
		run(key) {
			run(keys.indexOf(key) % 2 === 0 ? -1 : 1);
		},
	});
	const keymap = [
		pair(['left', 'right', 'h', 'l'], 'move the cursor', 'cursor', move),
		pair(['+', '-', '='], 'zoom in or out, around the cursor', 'zoom', sign => {
			zoom(2 ** sign);
		}),
		pair(['[', ']'], 'go to the save before, or the next', 'save', sign => {
			moveTo((sign < 0 ? saves.findLast(each => each < step) : saves.find(each => each > step)) ?? view.cursor);
		}),
		pair(['pageup', 'pagedown', 'H', 'L'], 'move it further', undefined, sign => {
			move(sign * columnsPerLeap);
		}),
		pair(['g', 'G', 'home', 'end'], 'go to the first point, or follow the newest', undefined, sign => {
			moveTo(sign < 0 ? points[0]?.[0] : undefined);
		}),
		pair(['0'], 'show all steps', undefined, () => {
			zoom(Infinity);
		}),
	];
	return {
		step,
		point,
		steps,
		isZoomed: steps !== all,
		keymap,
		scroll(lines: number): void {
			zoom(2 ** Math.sign(lines));
		},
	};
}

type ReadingProps = {run: RunSnapshot; metric: string; point: CurvePoint | undefined; step: number};

/** The point under the cursor, and the last save up to it. */
function Reading({run, metric, point, step}: ReadingProps): ReactNode {
	const {contentWidth} = useLayout();
	const save = run.points.findLast(({place}) => place <= step);
	const isGone = !run.rows.some(row => row.save.name === save?.name);
	const value = formatNumber(point?.[1], digitsFor(metric) + 1);
	const left = point
		? <Text><Text dimColor>step </Text>{point[0]}  <Text bold>{value}</Text></Text>
		: <Text dimColor>This run has no {printable(metric)}.</Text>;
	const right = save && (contentWidth >= 60 || save.name.length <= contentWidth - 24) && (
		<Text>
			{contentWidth >= 60 && <Text dimColor>{save.place === step ? 'saved as ' : 'last save before: '}</Text>}
			{printable(save.name)}
			{isGone && contentWidth >= 70 && <Text dimColor> (gone)</Text>}
		</Text>
	);
	return <Spread left={left} right={right}/>;
}

function RunLegend({all, runs}: Pick<Props, 'all' | 'runs'>): ReactNode {
	const labels = useRunLabels();
	const entries = runs.map(run => (
		<Text key={run.path}>
			<Text {...curveStyle(all.indexOf(run))}>{curveLetter(all.indexOf(run))}</Text>
			<Text dimColor> {printable(labels.get(run.root) ?? run.name)}   </Text>
		</Text>
	));
	return <Spread left={entries} right={undefined}/>;
}

const tickMeanings = {save: 'save', rotated: 'rotated away', damaged: 'damaged', trouble: 'spike or divergence'};

function Legend(): ReactNode {
	return (Object.keys(tickMeanings) as Array<keyof typeof tickMeanings>).map(kind => (
		<Text key={kind}>
			<Text {...tickLooks[kind].style}>{tickLooks[kind].glyph}</Text>
			<Text dimColor> {tickMeanings[kind]}   </Text>
		</Text>
	));
}
