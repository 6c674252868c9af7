// What a wide terminal shows beside the list of checkpoints.
import {Box, Text} from 'ink';
import {type ReactNode, memo, useMemo} from 'react';
import {printable} from '../../../core/text.js';
import type {Row} from '../../../runs/rows.js';
import {formatNumber} from '../../../runs/wording.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {Chart} from '../../components/chart.js';
import {describeJob, lookOf, useJobSubject} from '../../components/job-status.js';
import {Panel} from '../../components/panel.js';
import {type PaneLayout, useLayout, useMeasuredHeight} from '../../hooks/layout.js';
import {useNow, useSnapshot} from '../../hooks/snapshot.js';
import {type CellSize, oneLine} from '../../layout/text.js';
import {StatusReport, propertiesOf} from '../details/overview.js';
import {type Trend, trendsOf} from './trends.js';

const listWidth = 90;
const narrowestChart = 28;
const summaryHeight = 14;
const chartHeight = 8;
const lowestJobsPanel = 4;
// The header's lines and those below the list.
const otherLines = 8;

/** How many columns go beside the list. A terminal too low for panels has only the charts there. */
export function sideWidthFor({width, hasBorders}: PaneLayout, run: RunSnapshot): number {
	if (hasBorders) {
		return width >= 136 ? Math.min(64, Math.floor(width * 0.34)) : 0;
	}

	const hasCharts = width - listWidth >= narrowestChart && run.points.length > 1;
	return hasCharts ? width - listWidth : 0;
}

const useTrends = ({points, metric}: RunSnapshot): Trend[] =>
	useMemo(() => trendsOf(points, metric?.name), [points, metric?.name]);

/** The checkpoint under the cursor, the run's curves, and the latest jobs. */
export function SidePanels({run, row, width}: {run: RunSnapshot; row: Row | undefined; width: number}): ReactNode {
	const room = useLayout().height - otherLines - summaryHeight - lowestJobsPanel;
	const trends = useTrends(run).slice(0, Math.max(0, Math.floor(room / chartHeight)));

	return (
		<Box flexDirection='column' width={width} flexShrink={0}>
			<Panel
				title={row && <Text bold>{printable(row.save.name)}</Text>}
				height={room >= 0 ? summaryHeight : undefined}
			>
				{row && <Summary row={row} worldSize={run.worldSize}/>}
			</Panel>
			{trends.map(trend => (
				<Panel key={trend.name} title={<TrendTitle trend={trend}/>} height={chartHeight}>
					<TrendChart trend={trend} width={width - 4} height={chartHeight - 2}/>
				</Panel>
			))}
			{room >= 0 && <LatestJobs/>}
		</Box>
	);
}

/** The run's curves, side by side. */
export function SideCharts({run, width}: {run: RunSnapshot; width: number}): ReactNode {
	const [ref, height] = useMeasuredHeight(useLayout().height - 4);
	const trends = useTrends(run).slice(0, Math.floor(width / narrowestChart));

	return (
		<Box ref={ref} width={width} flexShrink={0} overflowY='hidden'>
			{trends.map(trend => (
				<Box key={trend.name} flexDirection='column' flexGrow={1} flexBasis={0} paddingX={1}>
					<TrendTitle trend={trend}/>
					<TrendChart trend={trend} width={Math.floor(width / trends.length) - 2} height={height - 1}/>
				</Box>
			))}
		</Box>
	);
}

function TrendTitle({trend: {name, points, digits}}: {trend: Trend}): ReactNode {
	return <Text wrap='truncate'><Text bold>{name}</Text> {formatNumber(points.at(-1)![1], digits)}</Text>;
}

const TrendChart = memo(({trend, width, height}: CellSize & {trend: Trend}) =>
	<Chart curves={[trend]} digits={trend.digits} width={width} height={height}/>);

function Summary({row, worldSize}: {row: Row; worldSize: number | undefined}): ReactNode {
	const properties = propertiesOf(row, undefined, useNow());
	return (
		<Box flexDirection='column' flexShrink={0}>
			<StatusReport row={row} worldSize={worldSize}/>
			<Box flexDirection='column' marginTop={1}>
				{properties.map(([name, value]) => (
					<Text key={name} wrap='truncate'>
						<Text dimColor>{printable(name).padEnd(9)}</Text> {printable(value)}
					</Text>
				))}
			</Box>
		</Box>
	);
}

const LatestJobs = memo((): ReactNode => {
	const jobs = useSnapshot(snapshot => snapshot.jobs);
	const {height} = useLayout();
	const subjectOf = useJobSubject();
	return (
		<Panel title={<Text bold>jobs</Text>}>
			<Box flexDirection='column' flexShrink={0}>
				{jobs.slice(otherLines + summaryHeight - height).toReversed().map(job => (
					<Text key={job.id} wrap='truncate'>
						<Text {...lookOf(job).style}>{lookOf(job).glyph}</Text> {job.kind} {printable(subjectOf(job))}
						<Text dimColor>  {oneLine(describeJob(job))}</Text>
					</Text>
				))}
			</Box>
		</Panel>
	);
});
