import {Box, Text} from 'ink';
import {type ReactNode, useCallback, useEffect, useMemo} from 'react';
import {grouped, printable} from '../../../core/text.js';
import type {Row} from '../../../runs/rows.js';
import {stepOf} from '../../../runs/save.js';
import {isBad} from '../../../runs/status.js';
import {describeRow} from '../../../runs/wording.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {describeLog} from '../../components/header.js';
import {ListPanel, ListView} from '../../components/list.js';
import {TextPage} from '../../components/page.js';
import {Screen} from '../../components/screen.js';
import {type SearchState, useMatches, useSearch} from '../../components/search.js';
import {Paragraph} from '../../components/text.js';
import {useCycle, useServices, useStore} from '../../context.js';
import {useCurves, useMetricChoice} from '../../hooks/curves.js';
import {useLayout} from '../../hooks/layout.js';
import {type ListState, useList} from '../../hooks/list.js';
import {useNow, useRun, useSnapshot} from '../../hooks/snapshot.js';
import type {Keymap} from '../../input/keymap.js';
import {type Searchable, describeNoMatch, parseTypedNumber} from '../../input/query.js';
import {sortedBy} from '../../layout/columns.js';
import {markedTargets, rowsWithPins, targetOf} from '../../targets.js';
import {statusStyles, styles} from '../../theme.js';
import {alertsKey, offerPin} from '../alerts-screen.js';
import {chartKey} from '../chart-screen.js';
import {DetailsScreen} from '../details/details-screen.js';
import {historyKey} from '../history/history-screen.js';
import {bulkMarkKeys} from '../marks.js';
import {actionsWhileWriting, checkpointActions} from './actions.js';
import {checkpointColumns, normLabels, ordersFor} from './columns.js';
import {ResumeScreen} from './resume-screen.js';
import {RunFrame, divideRoom} from './run-frame.js';
import {trendsOf} from './trends.js';

// After this long without input, a cursor that keeps new saves out of view goes back to following them.
const unattendedMilliseconds = 300_000;

const keyOf = ({save}: Row): string => save.path;
const markablePathOf = (row: Row): string | undefined => row.status === 'writing' ? undefined : keyOf(row);
const mark = {glyph: '●', style: styles.accent};

/** One run's checkpoints, live. */
export function CheckpointsScreen({runPath}: {runPath: string}): ReactNode {
	const run = useRun(runPath);
	return run ? <Checkpoints run={run}/> : <TextPage title={runPath}><Text>This run is gone.</Text></TextPage>;
}

function Checkpoints({run}: {run: RunSnapshot}): ReactNode {
	const services = useServices();
	const {store} = services;
	const layout = useLayout();
	const now = useNow();
	const runs = useSnapshot(snapshot => snapshot.runs);
	const isSweep = useSnapshot(snapshot => snapshot.isSweep);
	const marks = useStore(state => state.marks);

	const orders = useMemo(() => ordersFor(run.metric), [run.metric]);
	const [order, nextOrder] = useCycle('order', orders);
	const search = useSearch({help: 'filter by name, status or number: loss<2', hint: 'filter'});
	const describe = useCallback((row: Row) => searchableRow(row, run.worldSize), [run.worldSize]);
	const allRows = useMemo(() => rowsWithPins(run), [run.rows, run.pinRows]);
	const sorted = useMemo(() => order.arrange(allRows), [order, allRows]);
	const rows = useMatches(sorted, search.query, describe);
	const list = useList({items: rows, keyOf, filter: search.query});
	const jump = useStepJump(list, rows);
	const prompt = jump.isTyping ? jump : search;
	const norms = useMemo(() => normLabels(run.rows), [run.rows]);
	useReturnWhenUnattended(list, order === orders[0]);

	const curves = useCurves(run);
	const [metric, metricKey] = useMetricChoice(curves.map(({name}) => name));
	const trends = useMemo(() => trendsOf(curves, metric, run.metric?.name), [curves, metric, run.metric]);
	const offer = offerPin(services, runs, run.alerts);

	const row = list.selected;
	const marked = markedTargets(runs, marks);
	const targets = marked.length > 0 || !row ? marked : [targetOf(run, row)];
	const isOnNewSave = marked.length === 0 && list.isFollowing && row === run.rows[0] && row?.status === 'writing';
	const actions = (isOnNewSave ? actionsWhileWriting : checkpointActions)(services, targets);
	const noRow = row ? undefined : 'No checkpoint is shown.';

	const keymap: Keymap = [
		...list.keymap,
		alertsKey(store, run.alerts),
		actions.export,
		chartKey(store, {runPaths: [run.path], runPath: run.path, metric}),
		{
			keys: [' '],
			help: 'mark; an action takes the marks, or else this row',
			hint: 'mark',
			disabled: noRow,
			run() {
				store.toggleMark(keyOf(row!));
				list.move(1);
			},
		},
		...bulkMarkKeys(store, {list, items: rows, pathOf: markablePathOf}),
		{
			keys: ['enter'],
			help: 'details: problems, files and tensors',
			hint: 'details',
			disabled: noRow,
			run() {
				store.open(<DetailsScreen openedWith={targetOf(run, row!)}/>);
			},
		},
		historyKey(store, run),
		actions.average,
		actions.reshard,
		{
			keys: ['r'],
			help: 'how to resume from it, at any world size',
			hint: 'resume',
			disabled: noRow,
			run() {
				store.open(<ResumeScreen target={targetOf(run, row!)}/>);
			},
		},
		search.startKey,
		jump.startKey,
		metricKey,
		actions.diff,
		actions.verify,
		actions.pin,
		offer.key,
		actions.delete,
		{
			keys: ['o'],
			help: `change the order: ${orders.map(({name}) => name.replace(' first', '')).join(', ')}`,
			hint: 'order',
			run() {
				store.showMessage(`Order: ${nextOrder().name}`);
			},
		},
		// In a sweep, Escape leads back to the runs, and keeps the marks for comparing with another run's.
		{keys: isSweep ? ['U'] : ['U', 'escape'], help: 'clear the marks', run: store.clearMarks},
	];

	const room = divideRoom(layout, run, trends);
	const {listWidth} = room;
	const summary = [
		order !== orders[0] && order.name,
		list.position || `${rows.length} of ${grouped(allRows.length)}`,
	];

	return (
		<Screen
			hasAlerts
			keymap={[...prompt.keymap, ...(prompt.isTyping ? list.keymap : keymap)]}
			editor={prompt.editor}
			mouse={list}
		>
			<RunFrame run={run} trends={trends} room={room} row={row} pinnable={offer.alert}>
				<ListPanel
					title='checkpoints'
					corner={describeLog(run, listWidth - 24)}
					search={prompt}
					markCount={marked.length}
					summary={allRows.length > 0 ? summary : []}
				>
					{allRows.length === 0
						? <Waiting run={run}/>
						: (
							<ListView
								list={list}
								columns={checkpointColumns({run, norms, now, width: listWidth})}
								width={listWidth}
								placeholder={describeNoMatch(search.query, describe(run.resume ?? allRows[0]!))}
								markOf={each => marks.has(keyOf(each)) ? mark : undefined}
								highlightOf={({status}) => isBad(status) ? statusStyles[status] : styles.plain}
							/>
						)}
				</ListPanel>
			</RunFrame>
		</Screen>
	);
}

function searchableRow(row: Row, worldSize: number | undefined): Searchable {
	const {save, metrics} = row;
	const numbers = {step: stepOf(save), ...metrics, norm: save.verdict?.norm};
	return {text: `${printable(save.name)} ${describeRow(row, worldSize)}`, numbers};
}

/** A prompt that moves the cursor to the checkpoint nearest to a step. */
function useStepJump(list: ListState<Row>, rows: readonly Row[]): SearchState {
	const {store} = useServices();

	function jumpTo(text: string): void {
		const step = parseTypedNumber(text);
		const distanceOf = ({save}: Row): number => Math.abs((stepOf(save) ?? Number.NaN) - step);
		const [nearest] = sortedBy(rows, distanceOf);
		if (!nearest || Number.isNaN(distanceOf(nearest))) {
			const problem = Number.isNaN(step) ? 'Write a step, such as 1200 or 12k.' : 'No row has a step.';
			store.showMessage(problem, styles.caution);
			return;
		}

		list.select(keyOf(nearest));
		if (distanceOf(nearest) > 0) {
			store.showMessage(`The nearest to step ${step} is ${nearest.save.name}.`);
		}
	}

	return useSearch({key: ':', prompt: 'step ', help: 'go to a step', onSubmit: jumpTo});
}

function useReturnWhenUnattended(list: ListState<Row>, isNewestFirst: boolean): void {
	const {input} = useServices();
	useEffect(() => {
		if (isNewestFirst && list.top > 0 && input.millisecondsSinceInput > unattendedMilliseconds) {
			list.move(-Infinity);
		}
	});
}

function Waiting({run: {root, problem}}: {run: RunSnapshot}): ReactNode {
	const text = problem === undefined
		? `Waiting for the first checkpoint in ${root}`
		: `Waiting for ${root}, which ${problem}.`;
	return <Box flexDirection='column' padding={1}><Paragraph bullet='◌'>{text}</Paragraph></Box>;
}
