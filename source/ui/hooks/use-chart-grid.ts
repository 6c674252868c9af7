import {type Binding, movementKeys} from '../keymap.js';
import type {Point} from '../layout/plot.js';
import {type Size, clamp} from '../layout/size.js';
import {useLayout} from './use-layout.js';
import {describeWindow} from './use-list.js';
import {type BoxRef, useMeasuredHeight} from './use-measured-height.js';
import {useScreenState} from './use-screen.js';

export type NamedCurve = {name: string; points: readonly Point[]};

export type Grid = {
	ref: BoxRef;
	visible: readonly NamedCurve[];
	/** The index of the first curve in view. */
	first: number;
	/** The size of one chart, with its title. */
	cell: Size;
	isLogarithmic: boolean;
	position: string;
	scroll: (lines: number) => void;
	keymap: Binding[];
};

const smallestChart = {width: 56, height: 7};

/** The state of a `ChartGrid`: how many charts fit, and which are in view. */
export function useChartGrid(curves: readonly NamedCurve[]): Grid {
	const {contentWidth} = useLayout();
	const [ref, height] = useMeasuredHeight(smallestChart.height);
	const [storedFirst, setFirst] = useScreenState('firstChart', 0);
	const [isLogarithmic, setIsLogarithmic] = useScreenState('isLogarithmic', false);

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

	const scaleKey: Binding = {
		keys: ['s'],
		help: 'switch between a linear and a logarithmic scale',
		hint: isLogarithmic ? 'linear scale' : 'log scale',
		run() {
			setIsLogarithmic(!isLogarithmic);
		},
	};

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
