import {Box} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import type {Alert} from '../../../runs/alerts.js';
import type {Row} from '../../../runs/rows.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {AlertLines, TitleBar} from '../../components/header.js';
import {ResourceGauges} from '../../components/resource-gauges.js';
import {useTicks} from '../../hooks/curves.js';
import {type PaneLayout, useLayout} from '../../hooks/layout.js';
import {clamp} from '../../layout/text.js';
import {ProgressLines} from './progress.js';
import {SideCharts, SidePanels, sideWidthFor} from './side.js';
import {Sparklines, type Trend, TrendPanel} from './trends.js';

type Room = {listWidth: number; sideWidth: number; chartHeight: number};

/** Shares the screen between the list, the chart below it, and what stands beside both. */
export function divideRoom(layout: PaneLayout, {rows, curves}: RunSnapshot, trends: Trend[]): Room {
	const {width, height, hasBorders} = layout;
	const sideWidth = rows.length > 0 || !hasBorders ? sideWidthFor(layout, trends) : 0;
	// The values at the saves alone are too few to be worth the list's lines.
	const hasChart = hasBorders && height >= 24 && trends.length > 0 && Object.keys(curves).length > 0;
	const chartHeight = hasChart ? clamp(Math.floor((height - 9) * 0.45), 7, 22) : 0;
	return {listWidth: width - sideWidth - 2, sideWidth, chartHeight};
}

type Props = PropsWithChildren<{
	run: RunSnapshot;
	trends: Trend[];
	room: Room;
	/** The row under the cursor. */
	row: Row | undefined;
	pinnable: Alert | undefined;
}>;

/** All that is around a run's list of checkpoints: its figures and alerts above, and its curves. */
export function RunFrame({run, trends, room, row, pinnable, children}: Props): ReactNode {
	const {height, hasBorders} = useLayout();
	const {listWidth, sideWidth, chartHeight} = room;
	const ticks = useTicks(run);
	const hasChart = chartHeight > 0;
	const side = {trends: hasChart ? trends.slice(1) : trends, ticks, width: sideWidth};
	const isSilent = run.alerts.some(({kind}) => kind === 'silent');
	// A chart says more than a sparkline, so a low pane gives it that line.
	const hasSparklines = height >= (hasChart ? 30 : 13);

	return (
		<>
			<TitleBar run={run}/>
			<ProgressLines progress={run.progress} state={run.state} isSilent={isSilent}/>
			<ResourceGauges run={run}/>
			{hasSparklines && <Sparklines trends={trends}/>}
			<AlertLines alerts={run.alerts} pinnable={pinnable} note={run.logProblem ?? run.orderNote}/>
			<Box flexGrow={1} flexBasis={0}>
				<Box flexDirection='column' flexGrow={1} flexBasis={0}>
					{children}
					{hasChart && (
						<TrendPanel trend={trends[0]!} ticks={ticks} width={listWidth + 2} height={chartHeight}/>
					)}
				</Box>
				{sideWidth > 0 && hasBorders && <SidePanels {...side} row={row} worldSize={run.worldSize}/>}
				{sideWidth > 0 && !hasBorders && <SideCharts {...side}/>}
			</Box>
		</>
	);
}
