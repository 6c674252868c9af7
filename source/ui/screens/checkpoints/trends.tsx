import {isDeepStrictEqual} from 'node:util';
import {Box, Text} from 'ink';
import {type ReactNode, memo} from 'react';
import {printable, sparkline} from '../../../core/text.js';
import {formatNumber} from '../../../runs/wording.js';
import {Chart, CurveTitle} from '../../components/chart.js';
import {Panel} from '../../components/panel.js';
import {roughSize} from '../../components/resource-gauges.js';
import {type NamedCurve, type Tick, digitsFor, weightNorm} from '../../curves.js';
import {useLayout} from '../../hooks/layout.js';
import {useSnapshot} from '../../hooks/snapshot.js';
import {downsample, extentOf, levelGlyph} from '../../layout/plot.js';
import {type CellSize, clamp} from '../../layout/text.js';
import {type TextStyle, styles} from '../../theme.js';

export type Trend = NamedCurve & {style: TextStyle};

const trendStyles = [styles.accent, styles.good, styles.contrast];

/** The curves that the list has around it: the chosen one, and then the loss, the run's metric and the norm. */
export function trendsOf(curves: NamedCurve[], chosen: string | undefined, metric: string | undefined): Trend[] {
	const wanted = [...new Set([chosen, 'loss', metric, weightNorm])];
	const found = wanted.flatMap(name => curves.find(curve => curve.name === name) ?? []);
	// One point is no trend, but the key that chose it must show something.
	const shown = found.filter(({name, points}) => points.length > 1 || (name === chosen && name !== curves[0]!.name));
	return shown.slice(0, trendStyles.length).map((curve, index) => ({...curve, style: trendStyles[index]!}));
}

type ChartProps = CellSize & {trend: Trend; ticks: readonly Tick[]};

export const TrendChart = memo(({trend, ...rest}: ChartProps): ReactNode =>
	<Chart curves={[trend]} digits={digitsFor(trend.name)} {...rest}/>);

export function TrendPanel({trend, ticks, width, height}: ChartProps): ReactNode {
	return (
		<Panel title={<CurveTitle curve={trend}/>} height={height}>
			<TrendChart trend={trend} ticks={ticks} width={width - 4} height={height - 2}/>
		</Panel>
	);
}

// A sparkline's label and value take about this many cells.
const captionWidth = 18;

/** A line of sparklines: the run's trends, and free memory over the last hour. */
export const Sparklines = memo(({trends}: {trends: Trend[]}): ReactNode => {
	const width = useLayout().width - 2;
	const slots = Math.max(1, Math.floor(width / (captionWidth + 6)));
	const shown = trends.slice(0, slots);
	const hasMemory = shown.length < slots;
	const cells = clamp(Math.floor(width / (shown.length + Number(hasMemory))) - captionWidth, 3, 60);
	const cellsBeside = (name: string): number => clamp(cells + captionWidth - name.length - 11, 3, cells);

	return (
		<Box height={1} flexShrink={0} paddingX={1} columnGap={width >= 70 ? 4 : 2}>
			{shown.map(({name, points, style}) => (
				<Text key={name} wrap='truncate'>
					<Text dimColor>{printable(name)} </Text>
					<Text {...style}>{sparkline(points.map(([, value]) => value), cellsBeside(name))}</Text>
					<Text> {formatNumber(points.at(-1)![1], digitsFor(name))}</Text>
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
