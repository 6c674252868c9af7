import {Box, Text} from 'ink';
import {type ReactNode, useMemo} from 'react';
import {largest} from '../../../core/box.js';
import type {Finding, History} from '../../../runs/history/result.js';
import {ListView} from '../../components/list.js';
import {Page, type PageFrame} from '../../components/page.js';
import {useCycle, useServices} from '../../context.js';
import {useLayout} from '../../hooks/layout.js';
import {useList} from '../../hooks/list.js';
import type {Keymap} from '../../input/keymap.js';
import type {Column} from '../../layout/columns.js';
import {shortenTensorNames} from '../../layout/names.js';
import {type Extent, downsample, extentOf, fractionIn} from '../../layout/plot.js';
import {styles} from '../../theme.js';
import {TensorHistory} from './curves.js';

type Props = {
	frame: PageFrame;
	history: History;
	/** The layers, or the tensors of one. */
	rows: readonly HeatRow[];
	initialMeasure?: Measure;
};

const keyOf = ({name}: HeatRow): string => name;

/** Layers by saves. A layer opens into its tensors, and a tensor into its own history. */
export function HeatMapPage({frame, history, rows, initialMeasure = 'change'}: Props): ReactNode {
	const {store} = useServices();
	const {contentWidth, hasBorders} = useLayout();
	const [measure, nextMeasure] = useCycle<Measure>('measure', [initialMeasure, otherThan(initialMeasure)]);
	const list = useList({items: rows, keyOf, name: 'heat'});
	const findings = useMemo(() => firstFindings(rows, history.findings), [rows, history]);

	// A narrow pane has only the sign, without the kind of finding.
	const findingWidth = contentWidth >= 70 ? 12 : 1;
	const showsFindings = findings.size > 0;
	const nameWidth = Math.min(largest(rows.map(({name}) => name.length), 6), Math.floor(contentWidth * 0.38));
	const room = contentWidth - nameWidth - 5 - (showsFindings ? findingWidth + 2 : 0);
	const width = heatWidth(Math.max(1, history.saves.length), Math.max(1, room));
	const heatOf = useMemo(() => createHeatScale(rows, measure, width), [rows, measure, width]);

	const columns: Array<Column<HeatRow>> = [
		{
			title: rows[0]?.tensors ? 'LAYER' : 'TENSOR',
			text: keyOf,
			style: row => findings.has(row) ? styles.caution : styles.plain,
			width: nameWidth,
			shorten: shortenTensorNames,
		},
		{title: stepsTitle(history, width), text: heatOf, style: () => styles.accent, width, keepsStyle: true},
	];
	if (showsFindings) {
		const text = (row: HeatRow): string =>
			findings.has(row) ? `▲ ${findingWidth > 1 ? findings.get(row)!.kind : ''}` : '';
		columns.push({title: '', text, style: () => styles.caution, width: findingWidth});
	}

	function open(row: HeatRow): void {
		if (row.tensors && row.tensors.length > 1) {
			const layerFrame = {title: row.name};
			store.open(<HeatMapPage frame={layerFrame} history={history} rows={row.tensors} initialMeasure={measure}/>);
		} else {
			store.open(<TensorHistory history={history} tensor={row.tensors?.[0] ?? row}/>);
		}
	}

	const keymap: Keymap = [
		...list.keymap,
		list.selected !== undefined && {
			keys: ['enter'],
			help: 'open a layer\'s tensors, or a tensor\'s history',
			hint: 'open',
			run() {
				open(list.selected!);
			},
		},
		{
			keys: ['m'],
			help: 'show the norm, or its change',
			hint: `show ${otherThan(measure)}`,
			run() {
				nextMeasure();
			},
		},
	];

	const placeholder = `No save has been measured${history.unread > 0 ? ' yet' : ''}.`;
	// A low pane has no line for the legend.
	const caption = !hasBorders && contentWidth >= 120 ? legends[measure] : measure;
	const corner = [caption, list.position].filter(Boolean).join(' · ');
	return (
		<Page {...frame} corner={corner} keymap={keymap} mouse={list}>
			<ListView list={list} columns={columns} width={contentWidth} placeholder={placeholder}/>
			{hasBorders && <Box flexShrink={0}><Text wrap='truncate'>{legends[measure]}</Text></Box>}
		</Page>
	);
}

const otherThan = (measure: Measure): Measure => measure === 'norm' ? 'change' : 'norm';

/** The earliest finding of each row that has one. */
function firstFindings(rows: readonly HeatRow[], findings: Finding[]): Map<HeatRow, Finding> {
	const rowOfTensor = new Map(rows.flatMap(row => (row.tensors ?? [row]).map(({name}) => [name, row] as const)));
	const first = new Map<HeatRow, Finding>();
	for (const finding of findings.toReversed()) {
		for (const row of finding.tensors.flatMap(({tensor}) => rowOfTensor.get(tensor) ?? [])) {
			first.set(row, finding);
		}
	}

	return first;
}

/** The first step at the left of the map, and the last at its right. */
function stepsTitle({saves}: History, width: number): string {
	const [first, last] = [`STEP ${saves[0]?.step ?? ''}`, String(saves.at(-1)?.step ?? '')];
	return width > first.length + last.length ? first + last.padStart(width - first.length) : first;
}

/** A layer, which has tensors, or one of those. */
type HeatRow = Omit<History['layers'][number], 'tensors'> & {tensors?: HeatRow[]};

type Measure = 'change' | 'norm';

// Shades rather than colours, so that it reads the same without colour.
const shades = [...'░▒▓█'];
const zero = '·';
const unknown = ' ';
const widestSave = 8;

const legends: Record<Measure, string> = {
	change: `${zero} still  ${shades.join('')} more change of the norm per step, on a log scale`,
	norm: `${zero} zero  ${shades.join('')} from each row's lowest norm to its highest`,
};

const valuesOf = (row: HeatRow, measure: Measure): number[] =>
	(measure === 'norm' ? row.norms : row.changes).map(value => value === null ? Number.NaN : Math.abs(value));

function logExtentOf(values: number[]): Extent {
	return extentOf(values.filter(value => value > 0).map(value => Math.log(value)));
}

/** How many cells the saves take, given the room. */
function heatWidth(saveCount: number, room: number): number {
	return saveCount >= room ? room : saveCount * Math.min(widestSave, Math.floor(room / saveCount));
}

/** Returns the function that draws a row. Changes share one scale, so that the rows can be compared. */
function createHeatScale(rows: readonly HeatRow[], measure: Measure, width: number): (row: HeatRow) => string {
	const sharedRange = measure === 'change' ? logExtentOf(rows.flatMap(row => valuesOf(row, measure))) : undefined;

	return row => {
		const values = valuesOf(row, measure);
		const range = sharedRange ?? logExtentOf(values);
		// A cell shows the largest of its saves. An unmeasured one counts as -1, so that it never hides the others.
		const cells = downsample(values.map(value => Number.isNaN(value) ? -1 : value), width, 'most');
		return cells.map(value => shadeOf(value, range).repeat(width / cells.length)).join('');
	};
}

function shadeOf(value: number, range: Extent): string {
	if (value <= 0) {
		return value === 0 ? zero : unknown;
	}

	return shades[Math.min(shades.length - 1, Math.floor(fractionIn(range, Math.log(value)) * shades.length))]!;
}
