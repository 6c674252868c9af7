import {Box} from 'ink';
import type {ReactNode} from 'react';
import {useScreenState} from '../context.js';
import type {NamedCurve, Tick} from '../curves.js';
import {type BoxRef, useLayout, useMeasuredHeight} from '../hooks/layout.js';
import {describeWindow} from '../hooks/list.js';
import {type Binding, movementKeys} from '../input/keymap.js';
import {type CellSize, clamp} from '../layout/text.js';
import {curveStyle} from '../theme.js';
import {Chart, CurveTitle} from './chart.js';

type Grid = {
	ref: BoxRef;
	visible: readonly NamedCurve[];
	/** The index of the first curve in view. */
	first: number;
	/** The size of one chart, with its title. */
	cell: CellSize;
	isLogarithmic: boolean;
	position: string;
	scroll: (lines: number) => void;
	keymap: Binding[];
};

/** Whether a screen's charts are logarithmic, and the key that switches that. */
export function useScale(): [boolean, Binding] {
	const [isLogarithmic, setIsLogarithmic] = useScreenState('isLogarithmic', false);
	return [isLogarithmic, {
		keys: ['s'],
		help: 'switch between a linear and a logarithmic scale',
		hint: isLogarithmic ? 'linear scale' : 'log scale',
		run() {
			setIsLogarithmic(!isLogarithmic);
		},
	}];
}

const smallestChart = {width: 56, height: 7};

/** The state of a `ChartGrid`: how many charts fit, and which are in view. */
export function useChartGrid(curves: readonly NamedCurve[]): Grid {
	const {contentWidth} = useLayout();
	const [ref, height] = useMeasuredHeight(smallestChart.height);
	const [storedFirst, setFirst] = useScreenState('firstChart', 0);
	const [isLogarithmic, scaleKey] = useScale();

	// Charts are stacked where they can be, so that their steps line up.
	const rows = clamp(Math.floor(height / smallestChart.height), 1, curves.length);
	const columns = clamp(Math.floor(contentWidth / smallestChart.width), 1, Math.ceil(curves.length / rows));
	const lastFirst = curves.length - (rows * columns);
	const first = clamp(storedFirst, 0, lastFirst);
	const visible = curves.slice(first, first + (rows * columns));
	const position = describeWindow(first, visible.length, curves.length);

	function move(charts: number): void {
		setFirst(clamp(first + charts, 0, lastFirst));
	}

	const usedRows = Math.max(1, Math.ceil(visible.length / columns));
	return {
		ref,
		visible,
		first,
		cell: {width: Math.floor(contentWidth / columns), height: Math.floor(height / usedRows)},
		isLogarithmic,
		position,
		scroll(lines) {
			move(Math.sign(lines));
		},
		keymap: [...movementKeys({move, pageLines: visible.length, hint: position ? 'more' : undefined}), scaleKey],
	};
}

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
