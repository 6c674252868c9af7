import {isDeepStrictEqual} from 'node:util';
import {Box, Text} from 'ink';
import {type ReactNode, memo} from 'react';
import {printable, sparkline} from '../../../core/text.js';
import {formatNumber} from '../../../runs/wording.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import type {ChartCurve} from '../../components/chart.js';
import {roughSize} from '../../components/resource-gauges.js';
import {useLayout} from '../../hooks/layout.js';
import {useSnapshot} from '../../hooks/snapshot.js';
import {type CurvePoint, downsample, extentOf, levelGlyph} from '../../layout/plot.js';
import {clamp} from '../../layout/text.js';
import {styles} from '../../theme.js';

export type Trend = ChartCurve & {name: string; digits: number};

type Saves = RunSnapshot['points'];

/** One value of each save that has it, by step. */
export function curveOf(saves: Saves, valueOf: (save: Saves[number]) => number | undefined): CurvePoint[] {
	const points = saves.map((save, index): CurvePoint => [save.step ?? index, valueOf(save) ?? Number.NaN]);
	return points.filter(([, value]) => Number.isFinite(value));
}

/** The loss, the run's metric and the norm of the weights, each if at least two saves have it. */
export function trendsOf(saves: Saves, metric: string | undefined): Trend[] {
	const ofMetric = metric === undefined || metric === 'loss' ? [] : curveOf(saves, ({metrics}) => metrics?.[metric]);
	return [
		{name: 'loss', digits: 4, style: styles.accent, points: curveOf(saves, ({loss}) => loss)},
		{name: printable(metric ?? ''), digits: 4, style: styles.good, points: ofMetric},
		{name: 'norm', digits: 5, style: styles.contrast, points: curveOf(saves, ({norm}) => norm)},
	].filter(({points}) => points.length > 1);
}

// A sparkline's label and value take about this many cells.
const captionWidth = 18;

/** A line of sparklines: the run's trends, and free memory over the last hour. */
export const Trends = memo(({points, metric}: {points: Saves; metric: string | undefined}): ReactNode => {
	const width = useLayout().width - 2;
	const slots = Math.max(2, Math.floor(width / (captionWidth + 6)));
	const trends = trendsOf(points, metric).slice(0, slots);
	const hasMemory = trends.length < slots;
	const cells = clamp(Math.floor(width / (trends.length + Number(hasMemory))) - captionWidth, 3, 60);

	return (
		<Box height={1} flexShrink={0} paddingX={1} columnGap={width >= 70 ? 4 : 2}>
			{trends.map(({name, points, digits, style}) => (
				<Text key={name} wrap='truncate'>
					<Text dimColor>{name} </Text>
					<Text {...style}>{sparkline(points.map(([, value]) => value), cells)}</Text>
					<Text> {formatNumber(points.at(-1)![1], digits)}</Text>
				</Text>
			))}
			{hasMemory && <MemoryTrend width={Math.max(3, cells - 4)}/>}
		</Box>
	);
});

// Drawn on the scale of all memory, so that a small change looks small. A stretch below the memory floor is red.
function MemoryTrend({width}: {width: number}): ReactNode {
	const {cells, lowest} = useSnapshot(({memory: {history, total, floor}}) => ({
		cells: downsample(history, width, 'least')
			.map(bytes => ({glyph: levelGlyph(bytes / total), style: bytes < floor ? styles.bad : styles.good})),
		lowest: history.length > 1 && roughSize(extentOf(history).least),
	}), isDeepStrictEqual);

	return lowest && (
		<Text wrap='truncate'>
			<Text dimColor>free RAM </Text>
			{cells.map(({glyph, style}, index) => <Text key={index} {...style}>{glyph}</Text>)}
			<Text dimColor> min </Text>{lowest}
		</Text>
	);
}
