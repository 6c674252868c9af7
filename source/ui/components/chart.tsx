import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {largest} from '../../core/box.js';
import {printable} from '../../core/text.js';
import type {CurvePoint} from '../../runs/logs/run-log.js';
import {formatNumber} from '../../runs/wording.js';
import {type NamedCurve, type Tick, digitsFor} from '../curves.js';
import {
	type Extent, columnOf, extentOf, extentWithoutOutliers, isInRange, plotCurves, stepLabels, valueRows,
} from '../layout/plot.js';
import type {CellSize} from '../layout/text.js';
import {type TextStyle, styles} from '../theme.js';

/** `label` is one character, which is drawn on the curve. */
export type ChartCurve = {points: readonly CurvePoint[]; style: TextStyle; label?: string};

type Props = CellSize & {
	/** The last is drawn on top. */
	curves: readonly ChartCurve[];
	/** With these, there is an axis of steps below the curves. */
	ticks?: readonly Tick[];
	/** The steps to show. By default, all. */
	steps?: Extent;
	/** A point to mark with a vertical line. */
	cursor?: CurvePoint;
	/** How many digits the labels of the values have. */
	digits?: number;
	leastLabelWidth?: number;
	/** Values of zero and below are then left out. */
	isLogarithmic?: boolean;
	/** Lower is better, so a few curves that are far above the others may leave the chart. */
	cutsOutliers?: boolean;
};

// From this height up, the steps have a line of their own. Below it, the first and the last stand beside the axis.
const heightForStepLabels = 11;

/** Curves over training steps, with their values at the left. */
export function Chart(props: Props): ReactNode {
	const {curves, ticks, cursor, digits = 4, leastLabelWidth = 0, isLogarithmic = false, width, height} = props;
	const [toScale, fromScale] = isLogarithmic ? [Math.log, Math.exp] : [Number, Number];
	const scale = ([step, value]: CurvePoint): CurvePoint => [step, toScale(value)];
	const x = props.steps ?? chartSteps(curves, ticks);
	const drawn = curves.map(({points}) =>
		points.map(point => scale(point)).filter(([step, value]) => isInRange(x, step) && Number.isFinite(value)));
	const y = props.cutsOutliers ? extentWithoutOutliers(drawn) : extentOf(drawn.flat().map(([, value]) => value));

	const hasStepLabels = ticks !== undefined && height >= heightForStepLabels;
	const hasEnds = ticks !== undefined && !hasStepLabels && Number.isFinite(x.least);
	const [firstStep, lastStep] = hasEnds ? [String(x.least), ` ${x.most}`] : [hasStepLabels ? 'step' : '', ''];
	const plotHeight = Math.max(1, height - Number(ticks !== undefined) - Number(hasStepLabels));
	const labels = valueRows(y, plotHeight)
		.map(value => value === undefined ? '' : formatNumber(fromScale(value), digits));
	const left = largest([firstStep, ...labels].map(label => label.length + 1), leastLabelWidth);
	const size = {width: Math.max(1, width - left - lastStep.length), height: plotHeight};
	const margin = (label: string): ReactNode => <Text dimColor>{label.padStart(left - 1)} </Text>;
	const marks = {labels: curves.map(({label}) => label), cursor: cursor && scale(cursor)};

	return (
		<Box flexDirection='column' width={width} height={height} flexShrink={0}>
			{plotCurves(drawn, {x, y}, size, marks).map((stretches, row) => (
				<Text key={row} wrap='truncate'>
					{margin(labels[row]!)}
					{stretches.map(({text, curve}, index) => <Text key={index} {...curves[curve]?.style}>{text}</Text>)}
				</Text>
			))}
			{ticks && (
				<Text wrap='truncate'>
					{margin(hasEnds ? firstStep : '')}
					<StepAxis range={x} ticks={ticks} width={size.width}/>
					<Text dimColor>{lastStep}</Text>
				</Text>
			)}
			{hasStepLabels && <Text dimColor wrap='truncate'>{margin(firstStep)}{stepLabels(x, size.width)}</Text>}
		</Box>
	);
}

/** From the first step to the last that has a point or a tick. */
export function chartSteps(curves: ReadonlyArray<Pick<ChartCurve, 'points'>>, ticks: readonly Tick[] = []): Extent {
	return extentOf([...curves.flatMap(({points}) => points.map(([step]) => step)), ...ticks.map(({step}) => step)]);
}

function StepAxis({range, ticks, width}: {range: Extent; ticks: readonly Tick[]; width: number}): ReactNode {
	const cells = Array.from({length: width}, (): Omit<Tick, 'step'> => ({glyph: '─', style: styles.dim}));
	for (const tick of ticks.filter(({step}) => isInRange(range, step))) {
		cells[columnOf(range, tick.step, width)] = tick;
	}

	// One text for each run of cells that look alike.
	const starts = [...cells.keys()].filter(index => cells[index]!.glyph !== cells[index - 1]?.glyph);
	return starts.map((start, index) => {
		const {glyph, style} = cells[start]!;
		return <Text key={start} {...style}>{glyph.repeat((starts[index + 1] ?? width) - start)}</Text>;
	});
}

/** A curve's name and its latest value. */
export function CurveTitle({curve: {name, points}}: {curve: NamedCurve}): ReactNode {
	const latest = points.findLast(([, value]) => Number.isFinite(value));
	const firstBad = points.find(([, value]) => !Number.isFinite(value));
	return (
		<Text wrap='truncate'>
			<Text bold>{printable(name)}</Text> {formatNumber(latest?.[1], digitsFor(name))}
			{firstBad && <Text {...styles.bad}>  ✖ not finite at step {firstBad[0]}</Text>}
		</Text>
	);
}
