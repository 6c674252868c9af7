import {Box} from 'ink';
import {type ReactNode, useMemo} from 'react';
import type {History} from '../../../runs/history/schema.js';
import {ChartGrid} from '../../components/chart-grid.js';
import {Page} from '../../components/page.js';
import {useChartGrid} from '../../hooks/use-chart-grid.js';
import {useLayout} from '../../hooks/use-layout.js';
import {pointsAt, saveTicks} from './curves.js';
import {FindingList} from './findings.js';
import type {HeatRow} from './heat-map.js';

/** One tensor's norm and its change over the run, below what was found in it. */
export function TensorHistory({history, tensor}: {history: History; tensor: HeatRow}): ReactNode {
	const {hasBorders} = useLayout();
	const {saves} = history;
	const findings = history.findings.filter(finding => finding.tensor === tensor.name);
	const curves = useMemo(() => [
		{name: 'norm', points: pointsAt(saves, tensor.norms)},
		{name: 'relative change per step', points: pointsAt(saves, tensor.changes)},
	], [saves, tensor]);
	const grid = useChartGrid(curves);

	return (
		<Page title={tensor.name} corner={grid.position} keymap={grid.keymap} mouse={grid}>
			{hasBorders && <Box flexDirection='column' flexShrink={0}><FindingList findings={findings} most={3}/></Box>}
			<ChartGrid grid={grid} ticks={saveTicks({saves, findings})}/>
		</Page>
	);
}
