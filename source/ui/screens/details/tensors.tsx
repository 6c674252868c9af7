import {Box} from 'ink';
import {type ReactNode, useMemo} from 'react';
import type {Inspection} from '../../../api/inspect.js';
import {grouped} from '../../../core/text.js';
import {formatNumber} from '../../../runs/wording.js';
import {ListView, type RowMark} from '../../components/list.js';
import {Page, type PageFrame} from '../../components/page.js';
import {SearchBox, type SearchState, useMatches} from '../../components/search.js';
import {Paragraph} from '../../components/text.js';
import {useCycle, useScreenState} from '../../context.js';
import {useLayout} from '../../hooks/layout.js';
import {useList} from '../../hooks/list.js';
import {useStatistics} from '../../hooks/loading.js';
import type {Keymap} from '../../input/keymap.js';
import type {Searchable} from '../../input/query.js';
import type {Column} from '../../layout/columns.js';
import {layerOf, shortenTensorNames} from '../../layout/names.js';
import {formatChange} from '../../layout/text.js';
import {type ActionTarget, targetsBefore} from '../../targets.js';
import {type TextStyle, styles} from '../../theme.js';
import {type TensorRow, changeOf, foldByLayer, tensorOrders, tensorRows} from './tensor-rows.js';

type Props = {frame: PageFrame; target: ActionTarget; inspection: Inspection; search: SearchState};

const unmeasured = 'For the norms, press v in the list.';

const keyOf = ({name}: TensorRow): string => name;
const describe = ({name, dtype, nan, size, norm, largest}: TensorRow): Searchable =>
	({text: `${name} ${dtype}${nan > 0 ? ' nan' : ''}`, numbers: {params: size, norm, largest}});

/** A checkpoint's tensors, to be searched, sorted, and folded by layer. */
export function TensorsTab({frame, target, inspection, search}: Props): ReactNode {
	const {contentWidth} = useLayout();
	const statistics = useStatistics(target);
	const before = useStatistics(targetsBefore(target, 1)[0]);
	const [order, nextOrder] = useCycle('order', tensorOrders);
	const [isFolded, setIsFolded] = useScreenState('isFolded', false);
	const [openLayer, setOpenLayer] = useScreenState('openLayer', '');

	const all = useMemo(() => tensorRows(inspection.weights, statistics, before), [inspection, statistics, before]);
	const sorted = useMemo(() => order.arrange(all), [order, all]);
	const matches = useMatches(sorted, search.query, describe);
	const rows = useMemo(() => {
		const unfold = (row: TensorRow): TensorRow[] => row.name === openLayer ? [row, ...row.members ?? []] : [row];
		return isFolded ? order.arrange(foldByLayer(matches)).flatMap(row => unfold(row)) : matches;
	}, [order, matches, isFolded, openLayer]);
	const list = useList({items: rows, keyOf, name: 'tensors', filter: search.query});

	const keymap: Keymap = [
		...search.keymap,
		{
			keys: ['o'],
			help: `sort by ${tensorOrders.map(({name}) => name).join(', ')}`,
			hint: 'order',
			run() {
				nextOrder();
				list.move(-Infinity);
			},
		},
		{
			keys: ['f'],
			help: 'fold by layer, or unfold',
			hint: isFolded ? 'unfold' : 'fold',
			run() {
				setIsFolded(!isFolded);
				list.move(-Infinity);
			},
		},
		isFolded && list.selected !== undefined && {
			keys: ['enter'],
			help: 'open or close this layer',
			hint: 'open',
			run() {
				const layer = list.selected!.members ? list.selected!.name : layerOf(list.selected!.name);
				setOpenLayer(layer === openLayer ? '' : layer);
				list.select(layer);
			},
		},
		...list.keymap,
	];

	function markOf({name, members}: TensorRow): RowMark | undefined {
		return members && {glyph: name === openLayer ? '-' : '+', style: styles.accent};
	}

	const canBeMeasured = !statistics && all.length > 0 && target.status !== 'corrupt';
	const corner = [`by ${order.name}`, list.position].filter(Boolean).join(' · ');
	return (
		<Page {...frame} corner={corner} keymap={keymap} editor={search.editor} mouse={list}>
			{search.isActive && <Box flexShrink={0}><SearchBox search={search} width={contentWidth}/></Box>}
			<ListView
				list={list}
				columns={statistics ? [...shapeColumns, ...statisticsColumns] : shapeColumns}
				width={contentWidth}
				placeholder={all.length > 0 ? 'No tensor matches.' : 'It holds no weights.'}
				markOf={isFolded ? markOf : undefined}
			/>
			{canBeMeasured && <Paragraph style={styles.dim}>{unmeasured}</Paragraph>}
		</Page>
	);
}

function style({nan, inf}: TensorRow): TextStyle {
	if (nan > 0) {
		return styles.bad;
	}

	return inf > 0 ? styles.caution : styles.plain;
}

/** `4096`, `16.8M`, `1.2B`, as parameters are counted. */
function formatCount(count: number): string {
	const [suffix, unit] = ([['B', 1e9], ['M', 1e6], ['K', 1e3]] as const).find(([, each]) => count >= each) ?? ['', 1];
	return count < 10_000 ? String(count) : `${(count / unit).toPrecision(3)}${suffix}`;
}

const shapeColumns: Array<Column<TensorRow>> = [
	{title: 'TENSOR', text: keyOf, style, minWidth: 28, shorten: shortenTensorNames},
	{title: 'DTYPE', text: ({dtype}) => dtype, dropOrder: 4},
	{title: 'SHAPE', text: ({shape}) => shape, dropOrder: 3},
	{title: 'PARAMS', text: ({size}) => formatCount(size), align: 'right', width: 6, dropOrder: 2},
];

const statisticsColumns: Array<Column<TensorRow>> = [
	{
		title: 'NORM',
		text: ({norm, nan}) => nan > 0 ? `${grouped(nan)} NaN` : formatNumber(norm, 4),
		style,
		align: 'right',
		width: 8,
	},
	{title: 'CHANGE', text: row => formatChange(changeOf(row)), align: 'right', width: 8, dropOrder: 1},
	{
		title: 'LARGEST',
		text: ({largest, inf}) => inf > 0 ? `${grouped(inf)} Inf` : formatNumber(largest, 3),
		style,
		align: 'right',
		width: 8,
		dropOrder: 5,
	},
];
