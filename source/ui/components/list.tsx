import {isDeepStrictEqual} from 'node:util';
import {Box, Text} from 'ink';
import {type PropsWithChildren, type ReactNode, memo} from 'react';
import {useLayout} from '../hooks/layout.js';
import type {ListState} from '../hooks/list.js';
import {type Column, columnGap, fitColumns} from '../layout/columns.js';
import {padCells} from '../layout/text.js';
import {type TextStyle, styles} from '../theme.js';
import {Panel} from './panel.js';
import {SearchBox, type SearchState} from './search.js';
import {Spread} from './text.js';

type Props<Item> = {
	list: ListState<Item>;
	columns: ReadonlyArray<Column<Item>>;
	width: number;
	/** Shown in place of the rows while there are none. */
	placeholder: string;
	/** A glyph between the cursor and the row. The list has room for one only if this is given. */
	markOf?: (item: Item) => RowMark | undefined;
	markWidth?: number;
	/** The colour of the row while the cursor is on it. */
	highlightOf?: (item: Item) => TextStyle;
};

export type RowMark = {glyph: string; style?: TextStyle};

type Cell = {text: string; width: number; align?: 'left' | 'right'; style?: TextStyle; keepsStyle?: boolean};

/** A table that fills the room that is left. It renders only the rows in view, and again only those that change. */
export function ListView<Item>(props: Props<Item>): ReactNode {
	const {list, columns, width, placeholder, markOf, markWidth = 1, highlightOf} = props;
	const {isSmall} = useLayout();
	const indent = markOf ? 2 + markWidth : 2;
	const noMark = {glyph: ' '.repeat(markWidth)};
	const fitted = fitColumns(columns, list.visible, width - indent - 1);
	const titles = fitted.map(({column, width}): Cell =>
		({text: column.title, width, align: column.align, style: styles.dim}));
	const cellsOf = (item: Item, index: number): Cell[] => fitted.map(({column: {align, style, keepsStyle}, ...each}) =>
		({text: each.texts[index]!, width: each.width, align, style: style?.(item), keepsStyle}));

	return (
		<Box flexDirection='column' flexGrow={1} flexBasis={0} width={width}>
			{!isSmall && <Row cells={titles} mark={markOf && noMark}/>}
			<Box ref={list.ref} flexDirection='column' flexGrow={1} flexBasis={0} overflowY='hidden'>
				{list.visible.length === 0 && <Box paddingLeft={indent}><Text dimColor>{placeholder}</Text></Box>}
				{list.visible.map((item, index) => {
					const row = {cells: cellsOf(item, index), mark: markOf && (markOf(item) ?? noMark)};
					return item === list.selected
						? <SelectedRow key={list.keyOf(item)} {...row} width={width} style={highlightOf?.(item)}/>
						: <Row key={list.keyOf(item)} {...row}/>;
				})}
			</Box>
		</Box>
	);
}

type RowProps = {cells: Cell[]; mark: RowMark | undefined};

const indentFor = (mark: RowMark | undefined): number => 2 + (mark?.glyph.length ?? 0);

const Row = memo(({cells, mark}: RowProps) => (
	<Box height={1} flexShrink={0}>
		<Box width={indentFor(mark)} flexShrink={0} paddingLeft={1}>
			{mark && <Text {...mark.style}>{mark.glyph}</Text>}
		</Box>
		{cells.map(({text, width, align, style}, index) => (
			<Box
				key={index}
				width={width}
				marginLeft={index === 0 ? 0 : columnGap}
				flexShrink={0}
				justifyContent={align === 'right' ? 'flex-end' : 'flex-start'}
			>
				<Text wrap='truncate' {...style}>{text}</Text>
			</Box>
		))}
	</Box>
), isDeepStrictEqual);

// Ink inverts only text, so this row is one text from edge to edge. Without styles, the arrow shows the cursor.
function SelectedRow({cells, mark, width, style}: RowProps & {width: number; style?: TextStyle}): ReactNode {
	const rest = width - cells.reduce((sum, cell) => sum + cell.width + columnGap, indentFor(mark) - columnGap);
	const highlight = {inverse: true, ...style};
	return (
		<Box height={1} flexShrink={0}>
			<Text wrap='truncate'>
				<Text {...highlight}>▸</Text>
				{mark && <Text {...(mark.style ?? highlight)}>{mark.glyph}</Text>}
				{cells.map((cell, index) => (
					<Text key={index}>
						<Text {...highlight}>{' '.repeat(index === 0 ? 1 : columnGap)}</Text>
						<Text {...(cell.keepsStyle ? cell.style : highlight)}>
							{padCells(cell.text, cell.width, cell.align)}
						</Text>
					</Text>
				))}
				<Text {...highlight}>{' '.repeat(Math.max(0, rest))}</Text>
			</Text>
		</Box>
	);
}

type PanelProps = PropsWithChildren<{
	title: string;
	/** Shown at the right of the title, where there is a border. */
	corner?: string;
	search: SearchState;
	markCount: number;
	/** A few words each on the order and the position. */
	summary: Array<string | false>;
}>;

/** The frame of a main list, two cells wider than it, with the filter and a summary at the bottom. */
export function ListPanel({title, corner, search, markCount, summary, children}: PanelProps): ReactNode {
	const {width, height, hasBorders} = useLayout();
	const filter = search.isActive && <SearchBox search={search} width={Math.floor(width / 2)}/>;
	const marks = markCount > 0 && `${markCount} marked`;
	// A narrow line has room for only one fact beside the filter.
	const wanted = width < 60 && (filter || marks) ? [marks || summary.at(-1)] : [marks, ...summary];
	const facts = wanted.filter(Boolean).join(' · ');
	const footnote = facts !== '' && <Text dimColor>{facts}</Text>;

	if (hasBorders) {
		const heading = <Text {...styles.heading}>{title}</Text>;
		const note = corner && <Text dimColor>{corner}</Text>;
		return <Panel title={heading} corner={note} footer={filter} footnote={footnote} paddingX={0}>{children}</Panel>;
	}

	return (
		<Box flexDirection='column' flexGrow={1} flexBasis={0} paddingX={1}>
			{children}
			{(search.isActive || markCount > 0 || height >= 14) && <Spread left={filter} right={footnote}/>}
		</Box>
	);
}
