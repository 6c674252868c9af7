import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {formatNumber} from '../../runs/wording.js';
import {printable} from '../../core/text.js';
import type {Grid, NamedCurve} from '../hooks/use-chart-grid.js';
import {useLayout} from '../hooks/use-layout.js';
import {curveStyle, styles} from '../theme.js';
import {Chart, type Tick} from './chart.js';

// Room for `-1.23e-10`, so that the steps of stacked charts line up.
const labelWidth = 9;

/** Fills the room that is left with a chart for each curve that `useChartGrid` has in view. */
export function ChartGrid({grid, ticks}: {grid: Grid; ticks: readonly Tick[]}): ReactNode {
	const {contentWidth} = useLayout();
	const {ref, visible, first, cell, isLogarithmic} = grid;
	const gap = cell.width < contentWidth ? 2 : 0;

	return (
		<Box ref={ref} flexGrow={1} flexBasis={0} flexWrap='wrap' overflowY='hidden'>
			{visible.map((curve, index) => (
				<Box key={curve.name} flexDirection='column' {...cell}>
					<CurveTitle curve={curve}/>
					<Chart
						curves={[{points: curve.points, style: curveStyle(first + index)}]}
						ticks={ticks}
						isLogarithmic={isLogarithmic}
						leastLabelWidth={labelWidth}
						width={cell.width - gap}
						height={cell.height - 1}
					/>
				</Box>
			))}
		</Box>
	);
}

function CurveTitle({curve: {name, points}}: {curve: NamedCurve}): ReactNode {
	const latest = points.findLast(([, value]) => Number.isFinite(value));
	const firstBad = points.find(([, value]) => !Number.isFinite(value));
	return (
		<Text wrap='truncate'>
			<Text bold>{printable(name)}</Text> {formatNumber(latest?.[1], 4)}
			{firstBad && <Text {...styles.bad}>  ✖ not finite at step {firstBad[0]}</Text>}
		</Text>
	);
}
