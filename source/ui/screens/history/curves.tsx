import {Box, Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import type {History} from '../../../runs/history/result.js';
import type {CurvePoint} from '../../../runs/logs/run-log.js';
import {ChartGrid, useChartGrid} from '../../components/chart-grid.js';
import {Page, type PageFrame} from '../../components/page.js';
import {type NamedCurve, type Tick, tickLooks} from '../../curves.js';
import {useLayout} from '../../hooks/layout.js';
import {FindingList} from './findings.js';

// These come first, and any evaluation metrics after them.
const mainCurves = ['loss', 'grad_norm', 'learning_rate'];

/** The curves of the trainer's log and the norm of the weights, with the saves marked on the axis. */
export function CurvesTab({frame, history}: {frame: PageFrame; history: History}): ReactNode {
	const curves = useMemo(() => curvesOf(history), [history]);
	const ticks = useMemo(() => saveTicks(history), [history]);
	const grid = useChartGrid(curves);

	return (
		<Page {...frame} corner={grid.position} keymap={grid.keymap} mouse={grid}>
			{curves.length === 0 && history.unread === 0 && (
				<Box flexShrink={0}><Text dimColor>There is no log to draw.</Text></Box>
			)}
			<ChartGrid grid={grid} ticks={ticks}/>
		</Page>
	);
}

function curvesOf({curves, saves}: History): NamedCurve[] {
	const names = new Set([...mainCurves.filter(name => name in curves), ...Object.keys(curves)]);
	const logged = [...names].map(name => ({
		name,
		points: curves[name]!.map(([step, value]): CurvePoint => [step, value ?? Number.NaN]),
	}));
	const norm = {name: 'norm of the weights', points: pointsAt(saves, saves.map(save => save.norm))};
	return [...logged, norm].filter(({points}) => points.length > 1);
}

/** Pairs each save's step with its value, leaving out the saves that have none. */
function pointsAt(saves: History['saves'], values: Array<number | null>): CurvePoint[] {
	return saves.flatMap(({step}, index): CurvePoint[] =>
		typeof values[index] === 'number' ? [[step, values[index]]] : []);
}

/** A mark for each save, and one for each finding. */
function saveTicks({saves, findings}: Pick<History, 'saves' | 'findings'>): Tick[] {
	return [
		...saves.map(({step, path}) => ({step, ...(path === null ? tickLooks.rotated : tickLooks.save)})),
		...findings.map(({step, kind}) => ({step, ...(kind === 'non-finite' ? tickLooks.damaged : tickLooks.trouble)})),
	];
}

type TensorSeries = History['layers'][number]['tensors'][number];

/** One tensor's norm and its change over the run, below what was found in it. */
export function TensorHistory({history, tensor}: {history: History; tensor: TensorSeries}): ReactNode {
	const {hasBorders} = useLayout();
	const {saves} = history;
	// Of each event, only what this tensor shows, and from when.
	const findings = history.findings.flatMap(finding => finding.tensors
		.filter(sign => sign.tensor === tensor.name).map(sign => ({...finding, ...sign, tensors: []})));
	const curves = useMemo(() => [
		{name: 'norm', points: pointsAt(saves, tensor.norms)},
		{name: 'relative change per step', points: pointsAt(saves, tensor.changes)},
	], [saves, tensor]);
	const grid = useChartGrid(curves);

	return (
		<Page title={tensor.name} corner={grid.position} keymap={grid.keymap} mouse={grid}>
			{hasBorders && <Box flexDirection='column' flexShrink={0}><FindingList findings={findings} most={3}/></Box>}
			<ChartGrid grid={grid} ticks={saveTicks({saves, findings})}/>
		</Page>
	);
}
