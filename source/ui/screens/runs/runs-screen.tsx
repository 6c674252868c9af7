import {Box, type BoxProps, Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import {type RunResult, runsCommand} from '../../../api/runs.js';
import {printable} from '../../../core/text.js';
import {jobArguments} from '../../../watch/jobs/arguments.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {Chart} from '../../components/chart.js';
import {AlertLines, TitleBar} from '../../components/header.js';
import {ListPanel, ListView, type RowMark} from '../../components/list.js';
import {Panel} from '../../components/panel.js';
import {ResourceGauges} from '../../components/resource-gauges.js';
import {Screen} from '../../components/screen.js';
import {useMatches, useSearch} from '../../components/search.js';
import {useCycle, useScreenState, useServices, useStore} from '../../context.js';
import {curvesOfRun} from '../../curves.js';
import {useMetricChoice} from '../../hooks/curves.js';
import {type PaneLayout, useLayout, useMeasuredHeight} from '../../hooks/layout.js';
import {useList} from '../../hooks/list.js';
import {useNow, useSnapshot} from '../../hooks/snapshot.js';
import type {Binding, Keymap} from '../../input/keymap.js';
import {type Searchable, describeNoMatch} from '../../input/query.js';
import {shortenRunNames} from '../../layout/names.js';
import {markedTargets} from '../../targets.js';
import {curveLetter, curveStyle, styles} from '../../theme.js';
import {alertsKey, offerPin} from '../alerts-screen.js';
import {chartKey, sweepCurves} from '../chart-screen.js';
import {checkpointActions} from '../checkpoints/actions.js';
import {CheckpointsScreen} from '../checkpoints/checkpoints-screen.js';
import {historyKey} from '../history/history-screen.js';
import {bulkMarkKeys} from '../marks.js';
import {type SweepMetric, metricNames, runColumns, runOrders, stateOf, sweepMetric} from './columns.js';

const keyOf = ({path}: RunSnapshot): string => path;
const favouriteOf = (run: RunSnapshot | undefined): string | undefined => (run?.best ?? run?.resume)?.save.path;

// From this width up, the chart is beside the table rather than below it.
const sideBySideWidth = 130;

/** The runs of a sweep, with their curves on one chart. */
export function RunsScreen(): ReactNode {
	const services = useServices();
	const {store} = services;
	const layout = useLayout();
	const now = useNow();
	const runs = useSnapshot(snapshot => snapshot.runs);
	const alerts = useSnapshot(snapshot => snapshot.alerts);
	const marked = markedTargets(runs, useStore(state => state.marks));

	const curvesByRun = useMemo(() => new Map(runs.map(each => [each, curvesOfRun(each)])), [runs]);
	const [metricName, metricKey] = useMetricChoice(metricNames(curvesByRun));
	const metric = useMemo(() => sweepMetric(curvesByRun, metricName), [curvesByRun, metricName]);
	const [compared, hyperparametersKey] = useHyperparameters();
	const offer = offerPin(services, runs, alerts);
	const orders = runOrders(metric);
	const [order, nextOrder] = useCycle('order', orders);
	const search = useSearch({help: 'filter by name, state or number: best<2', hint: 'filter'});
	const describe = (each: RunSnapshot): Searchable => ({
		text: `${printable(each.name)} ${stateOf(each)}`,
		numbers: {step: each.progress.step, [metric.name]: metric.latestOf(each), best: metric.bestOf(each)},
	});
	const shown = useMatches(order.arrange(runs), search.query, describe);
	const list = useList({items: shown, keyOf, filter: search.query});

	const run = list.selected;
	const noRun = run ? undefined : 'No run is shown.';
	const favourite = favouriteOf(run);
	const actions = checkpointActions(services, marked);
	const tooFew = marked.length < 2 ? 'Mark two or more checkpoints with space, here or inside the runs.' : undefined;

	const keymap: Keymap = [
		...list.keymap,
		{
			keys: ['enter'],
			help: 'open the run; esc comes back',
			hint: 'open',
			disabled: noRun,
			run() {
				store.open(<CheckpointsScreen runPath={run!.path}/>);
			},
		},
		alertsKey(store, alerts),
		{
			keys: [' '],
			help: 'mark the run\'s best checkpoint, or else its newest good one',
			hint: 'mark',
			disabled: noRun ?? (favourite === undefined ? 'None of its checkpoints has verified yet.' : undefined),
			run() {
				store.toggleMark(favourite!);
				list.move(1);
			},
		},
		...bulkMarkKeys(store, {list, items: shown, pathOf: favouriteOf}),
		{
			...actions.average,
			hint: 'average/merge',
			help: 'average or merge the marked',
			disabled: tooFew ?? actions.average.disabled,
		},
		{...actions.diff, help: 'diff the two marked', disabled: tooFew ?? actions.diff.disabled},
		metricKey,
		chartKey(store, {runPaths: shown.map(({path}) => path), runPath: run?.path, metric: metricName}),
		historyKey(store, run),
		search.startKey,
		{
			keys: ['o'],
			help: 'change the order',
			hint: 'order',
			run() {
				store.showMessage(`Order: ${nextOrder().name}`);
			},
		},
		hyperparametersKey,
		offer.key,
		{keys: ['U', 'escape'], help: 'clear the marks', run: store.clearMarks},
	];

	const {direction, tableBox, listWidth, chartBox, chartWidth} = splitRoom(layout, shown.length, metric);
	const shortNames = shortenRunNames(runs.map(({name}) => printable(name)), Math.max(16, Math.floor(listWidth / 3)));
	const names = new Map(runs.map((each, index) => [each, shortNames[index]!]));
	const legendOf = (each: RunSnapshot): RowMark =>
		({glyph: `${curveLetter(runs.indexOf(each))}■`, style: curveStyle(runs.indexOf(each))});
	const placeholder = runs[0] ? describeNoMatch(search.query, describe(runs[0])) : 'Waiting for the first run.';
	const summary = [order.name, list.position || `${shown.length} of ${runs.length}`];

	return (
		<Screen
			hasAlerts
			keymap={[...search.keymap, ...(search.isTyping ? list.keymap : keymap)]}
			editor={search.editor}
			mouse={list}
		>
			<TitleBar run={undefined}/>
			<ResourceGauges run={run ?? runs[0]}/>
			<AlertLines alerts={alerts} pinnable={offer.alert}/>
			<Box flexDirection={direction} flexGrow={1} flexBasis={0}>
				<Box {...tableBox}>
					<ListPanel title='runs' search={search} markCount={marked.length} summary={summary}>
						<ListView
							list={list}
							columns={runColumns({metric, marked, names, compared, now})}
							width={listWidth}
							placeholder={placeholder}
							markOf={chartBox && legendOf}
							markWidth={2}
						/>
					</ListPanel>
				</Box>
				{chartBox && (
					<Box {...chartBox}>
						<SweepChart metric={metric} runs={runs} shown={shown} selected={run} width={chartWidth}/>
					</Box>
				)}
			</Box>
		</Screen>
	);
}

/** The hyperparameters in which the runs differ. They lie in the saves, so they are read only when asked for. */
function useHyperparameters(): [RunResult[], Binding] {
	const services = useServices();
	const {store, watch} = services;
	const [compared, setCompared] = useScreenState<RunResult[]>('hyperparameters', []);

	async function show(): Promise<void> {
		store.showMessage('Reading the hyperparameters…');
		const argv = jobArguments(runsCommand, {dir: watch.options.directory}, watch.options);
		const {results, error} = await services.runChild(argv, {isUrgent: true}).outcome;
		const runs = results.flat() as RunResult[];
		if (runs.some(({hyperparameters}) => Object.keys(hyperparameters).length > 0)) {
			store.clearMessage();
			setCompared(runs);
		} else {
			store.showMessage(error ?? 'The saves record no hyperparameter in which the runs differ.', styles.caution);
		}
	}

	return [compared, {
		keys: ['i'],
		help: 'show or hide the hyperparameters that differ',
		hint: 'hyperparameters',
		run() {
			if (compared.length > 0) {
				setCompared([]);
			} else {
				void show();
			}
		},
	}];
}

type Split = {
	direction: 'row' | 'column';
	tableBox: BoxProps;
	listWidth: number;
	/** Missing where there is no room for the chart, or nothing to draw. */
	chartBox?: BoxProps;
	chartWidth: number;
};

function splitRoom({width, height, hasBorders}: PaneLayout, runCount: number, {curves}: SweepMetric): Split {
	const fill = {flexGrow: 1, flexBasis: 0};
	if (curves.size > 0 && width >= sideBySideWidth && height < 40) {
		const chartWidth = Math.floor(width * 0.42);
		const listWidth = width - chartWidth - 2;
		return {direction: 'row', tableBox: fill, listWidth, chartBox: {width: chartWidth}, chartWidth};
	}

	const stacked = {direction: 'column', listWidth: width - 2, chartWidth: width} as const;
	// The table takes what its rows need, up to half of the room.
	const tableBox = {flexGrow: 0, flexBasis: Math.max(4, Math.min(runCount + 3, Math.floor((height - 6) / 2)))};
	return curves.size > 0 && hasBorders ? {...stacked, tableBox, chartBox: fill} : {...stacked, tableBox: fill};
}

type ChartProps = {
	metric: SweepMetric;
	runs: readonly RunSnapshot[];
	shown: readonly RunSnapshot[];
	selected: RunSnapshot | undefined;
	width: number;
};

function SweepChart({metric, runs, shown, selected, width}: ChartProps): ReactNode {
	const {hasBorders} = useLayout();
	const [ref, height] = useMeasuredHeight(1);
	const curves = sweepCurves(runs, shown, selected, run => metric.curves.get(run) ?? []);
	const title = <Text bold wrap='truncate'>{printable(metric.name)}</Text>;
	const chart = (
		<Box ref={ref} flexDirection='column' flexGrow={1} flexBasis={0} overflowY='hidden'>
			<Chart
				curves={curves}
				ticks={height >= 5 ? [] : undefined}
				cutsOutliers={metric.mode === 'min'}
				width={width - 4}
				height={height}
			/>
		</Box>
	);

	return hasBorders
		? <Panel title={title}>{chart}</Panel>
		: <Box flexDirection='column' flexGrow={1} paddingX={2}>{title}{chart}</Box>;
}
