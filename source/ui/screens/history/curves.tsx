import {Box, Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import type {History} from '../../../runs/history/schema.js';
import {ChartGrid} from '../../components/chart-grid.js';
import type {Tick} from '../../components/chart.js';
import {Page} from '../../components/page.js';
import type {TabFrame} from '../../components/tabs.js';
import {type NamedCurve, useChartGrid} from '../../hooks/use-chart-grid.js';
import type {Point} from '../../layout/plot.js';
import {styles} from '../../theme.js';

// These come first, and any evaluation metrics after them.
const mainCurves = ['loss', 'grad_norm', 'learning_rate'];

/** The curves of the trainer's log and the norm of the weights, with the saves marked on the axis. */
export function CurvesTab({frame, history}: {frame: TabFrame; history: History}): ReactNode {
	const curves = useMemo(() => curvesOf(history), [history]);
	const ticks = useMemo(() => saveTicks(history), [history]);
	const grid = useChartGrid(curves);

	return (
		<Page title={frame.title} corner={grid.position} keymap={[...frame.keymap, ...grid.keymap]} mouse={grid}>
			{frame.header}
			{curves.length === 0 && <Box flexShrink={0}><Text dimColor>There is no log to draw.</Text></Box>}
			<ChartGrid grid={grid} ticks={ticks}/>
		</Page>
	);
}

function curvesOf({curves, saves}: History): NamedCurve[] {
	const names = new Set([...mainCurves.filter(name => name in curves), ...Object.keys(curves)]);
	const logged = [...names].map(name => ({
		name,
		points: curves[name]!.map(([step, value]): Point => [step, value ?? Number.NaN]),
	}));
	const norm = {name: 'norm of the weights', points: pointsAt(saves, saves.map(save => save.norm))};
	return [...logged, norm].filter(({points}) => points.length > 1);
}

/** Pairs each save's step with its value, leaving out the saves that have none. */
export function pointsAt(saves: History['saves'], values: Array<number | null>): Point[] {
	return saves.flatMap(({step}, index): Point[] => typeof values[index] === 'number' ? [[step, values[index]]] : []);
}

/** A mark for each save, and a cross for each that has a finding. */
export function saveTicks({saves, findings}: Pick<History, 'saves' | 'findings'>): Tick[] {
	const troubledSteps = new Set(findings.map(({step}) => step));
	return [
		...saves.map(({step, path}) => ({step, glyph: path === null ? '○' : '●', style: styles.good})),
		...[...troubledSteps].map(step => ({step, glyph: '✖', style: styles.bad})),
	];
}
