import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import {formatNumber} from '../../runs/wording.js';
import {type CurvePoint, type Extent, extentOf, fractionIn, plotCurves} from '../layout/plot.js';
import type {CellSize} from '../layout/text.js';
import {type TextStyle, styles} from '../theme.js';

/** `label` is one character, which is drawn on the curve. */
export type ChartCurve = {points: readonly CurvePoint[]; style: TextStyle; label?: string};

/** A step to point out on the axis. Where two share a cell, the later in the list is shown. */
export type Tick = {step: number; glyph: string; style: TextStyle};

type Props = CellSize & {
	/** The last is drawn on top. */
	curves: readonly ChartCurve[];
	/** With these, the last line is an axis of steps. */
	ticks?: readonly Tick[];
	/** How many digits the labels of the values have. */
	digits?: number;
	leastLabelWidth?: number;
	/** Values of zero and below are then left out. */
	isLogarithmic?: boolean;
};

/** Curves over training steps, with the highest and the lowest value at the left. */
export function Chart(props: Props): ReactNode {
	const {curves, ticks, digits = 4, leastLabelWidth = 0, isLogarithmic = false, width, height} = props;
	const [toScale, fromScale] = isLogarithmic ? [Math.log, Math.exp] : [Number, Number];
	const scaled = curves.map(({points}) => points.map(([step, value]): CurvePoint => [step, toScale(value)]));
	const finite = scaled.map(points => points.filter(([, value]) => Number.isFinite(value)));
	const x = extentOf([...scaled.flat().map(([step]) => step), ...ticks?.map(({step}) => step) ?? []]);
	const y = extentOf(finite.flat().map(([, value]) => value));

	const labelOf = (scaledValue: number): string =>
		Number.isFinite(scaledValue) ? formatNumber(fromScale(scaledValue), digits) : '';
	const [highest, lowest] = [y.most, y.least].map(end => labelOf(end));
	const [firstStep, lastStep] = [x.least, x.most].map(end => ticks && Number.isFinite(end) ? String(end) : '');
	const left = Math.max(leastLabelWidth, ...[highest!, lowest!, firstStep!].map(label => label.length + 1));
	const right = ticks ? lastStep!.length + 1 : 0;
	const size = {width: Math.max(1, width - left - right), height: Math.max(1, height - (ticks ? 1 : 0))};

	return (
		<Box flexDirection='column' width={width} height={height} flexShrink={0}>
			<Box height={size.height}>
				<Box
					width={left}
					paddingRight={1}
					flexDirection='column'
					justifyContent='space-between'
					alignItems='flex-end'
				>
					<Text dimColor>{highest}</Text>
					{size.height > 1 && <Text dimColor>{lowest}</Text>}
				</Box>
				<Box width={size.width} flexDirection='column'>
					{plotCurves(finite, {x, y}, size, curves.map(({label}) => label)).map((stretches, row) => (
						<Text key={row}>
							{stretches.map(({text, curve}, index) => (
								<Text key={index} {...curves[curve]?.style}>{text}</Text>
							))}
						</Text>
					))}
				</Box>
			</Box>
			{ticks && (
				<Box height={1} columnGap={1}>
					<Box width={left - 1} justifyContent='flex-end'><Text dimColor>{firstStep}</Text></Box>
					<StepAxis range={x} ticks={ticks} width={size.width}/>
					<Text dimColor>{lastStep}</Text>
				</Box>
			)}
		</Box>
	);
}

function StepAxis({range, ticks, width}: {range: Extent; ticks: readonly Tick[]; width: number}): ReactNode {
	const cells = Array.from({length: width}, (): Omit<Tick, 'step'> => ({glyph: '─', style: styles.dim}));
	for (const tick of ticks) {
		cells[Math.floor(Math.round(fractionIn(range, tick.step) * ((width * 2) - 1)) / 2)] = tick;
	}

	return <Text>{cells.map(({glyph, style}, index) => <Text key={index} {...style}>{glyph}</Text>)}</Text>;
}
