import {Box, Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import {formatNumber} from '../../runs/wording.js';
import {type Point, type Range, fractionIn, plotCurves, rangeOf} from '../layout/plot.js';
import type {Size} from '../layout/size.js';
import {type TextStyle, styles} from '../theme.js';

export type Curve = {points: readonly Point[]; style: TextStyle};

/** A step to point out on the axis. Where two share a cell, the later in the list is shown. */
export type Tick = {step: number; glyph: string; style: TextStyle};

type Props = Size & {
	/** The last is drawn on top. */
	curves: readonly Curve[];
	/** With these, the last two lines are an axis of steps. */
	ticks?: readonly Tick[];
	/** How many digits the labels of the values have. */
	digits?: number;
};

/** Curves over training steps, with the highest and the lowest value at the left. */
export function Chart({curves, ticks, digits = 4, width, height}: Props): ReactNode {
	const plot = useMemo(() => {
		const finite = curves.map(({points}) => points.filter(([, value]) => Number.isFinite(value)));
		const x = rangeOf([...finite.flat().map(([step]) => step), ...ticks?.map(({step}) => step) ?? []]);
		const y = rangeOf(finite.flat().map(([, value]) => value));
		const labels = Number.isFinite(y.most) ? [y.most, y.least].map(value => formatNumber(value, digits)) : ['', ''];
		const labelWidth = Math.max(...labels.map(label => label.length)) + 1;
		const size = {width: Math.max(1, width - labelWidth), height: Math.max(1, height - (ticks ? 2 : 0))};
		return {x, labels, labelWidth, size, lines: plotCurves(finite, {x, y}, size)};
	}, [curves, ticks, digits, width, height]);

	return (
		<Box width={width} height={height} flexShrink={0}>
			<Box width={plot.labelWidth} height={plot.size.height} flexDirection='column' justifyContent='space-between'>
				<Text dimColor>{plot.labels[0]}</Text>
				{plot.size.height > 1 && <Text dimColor>{plot.labels[1]}</Text>}
			</Box>
			<Box width={plot.size.width} flexDirection='column'>
				{plot.lines.map((stretches, row) => (
					<Text key={row}>
						{stretches.map(({text, curve}, index) => <Text key={index} {...curves[curve]?.style}>{text}</Text>)}
					</Text>
				))}
				{ticks && <StepAxis range={plot.x} ticks={ticks} width={plot.size.width}/>}
			</Box>
		</Box>
	);
}

function StepAxis({range, ticks, width}: {range: Range; ticks: readonly Tick[]; width: number}): ReactNode {
	const cells = Array.from({length: width}, (): Omit<Tick, 'step'> => ({glyph: '─', style: styles.dim}));
	for (const tick of ticks) {
		cells[Math.floor(Math.round(fractionIn(range, tick.step) * ((width * 2) - 1)) / 2)] = tick;
	}

	return (
		<>
			<Text>{cells.map(({glyph, style}, index) => <Text key={index} {...style}>{glyph}</Text>)}</Text>
			{Number.isFinite(range.most) && (
				<Box justifyContent='space-between'>
					<Text dimColor>step {range.least}</Text>
					<Text dimColor>{range.most}</Text>
				</Box>
			)}
		</>
	);
}
