// What a wide terminal shows beside the list of checkpoints.
import {Box, Text} from 'ink';
import {type ReactNode, memo} from 'react';
import {printable} from '../../../core/text.js';
import type {Row} from '../../../runs/rows.js';
import {CurveTitle} from '../../components/chart.js';
import {describeJob, lookOf, useJobSubject} from '../../components/job-status.js';
import {Panel} from '../../components/panel.js';
import type {Tick} from '../../curves.js';
import {type PaneLayout, useLayout, useMeasuredHeight} from '../../hooks/layout.js';
import {useNow, useSnapshot} from '../../hooks/snapshot.js';
import {oneLine} from '../../layout/text.js';
import {StatusReport, propertiesOf} from '../details/overview.js';
import {type Trend, TrendChart, TrendPanel} from './trends.js';

const listWidth = 90;
const narrowestChart = 28;
/** The least that each chart gets if there are several. */
const sharedChartWidth = 40;
const summaryHeight = 14;
const chartHeight = 10;
const lowestJobsPanel = 4;
// The header's lines and those below the list.
const otherLines = 9;

/** How many columns go beside the list. A terminal too low for panels has only the charts there. */
export function sideWidthFor({width, hasBorders}: PaneLayout, trends: Trend[]): number {
	if (hasBorders) {
		return width >= 136 ? Math.min(64, Math.floor(width * 0.34)) : 0;
	}

	const hasCharts = width - listWidth >= narrowestChart && trends.length > 0;
	return hasCharts ? width - listWidth : 0;
}

type Props = {trends: Trend[]; ticks: readonly Tick[]; width: number};

/** The checkpoint under the cursor, the run's curves, and the latest jobs. */
export function SidePanels(props: Props & {row: Row | undefined; worldSize: number | undefined}): ReactNode {
	const {trends, ticks, width, row, worldSize} = props;
	const room = useLayout().height - otherLines - summaryHeight - lowestJobsPanel;

	return (
		<Box flexDirection='column' width={width} flexShrink={0}>
			<Panel
				title={row && <Text bold>{printable(row.save.name)}</Text>}
				height={room >= 0 ? summaryHeight : undefined}
			>
				{row && <Summary row={row} worldSize={worldSize}/>}
			</Panel>
			{trends.slice(0, Math.max(0, Math.floor(room / chartHeight))).map(trend => (
				<TrendPanel key={trend.name} trend={trend} ticks={ticks} width={width} height={chartHeight}/>
			))}
			{room >= 0 && <LatestJobs/>}
		</Box>
	);
}

/** The run's curves, side by side. */
export function SideCharts({trends, ticks, width}: Props): ReactNode {
	const [ref, height] = useMeasuredHeight(useLayout().height - 4);
	const shown = trends.slice(0, Math.max(1, Math.floor(width / sharedChartWidth)));
	const size = {width: Math.floor(width / shown.length) - 2, height: height - 1};

	return (
		<Box ref={ref} width={width} flexShrink={0} overflowY='hidden'>
			{shown.map(trend => (
				<Box key={trend.name} flexDirection='column' flexGrow={1} flexBasis={0} paddingX={1}>
					<CurveTitle curve={trend}/>
					<TrendChart trend={trend} ticks={ticks} {...size}/>
				</Box>
			))}
		</Box>
	);
}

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
