import {Text} from 'ink';
import inkTable from 'ink-table';
import type {PropsWithChildren, ReactNode} from 'react';
import stringWidth from 'string-width';
import {largest} from '../../core/box.js';
import {printable} from '../../core/text.js';
import {useLayout} from '../hooks/layout.js';
import {padCells, truncate} from '../layout/text.js';

// The package is CommonJS, so its default export lies one level down.
class CompactTable extends inkTable.default<Record<string, string>> {
	// A rule between every two rows would double the table's height.
	override separator = () => <></>;
}

/** A table of a few rows. If it is too wide, its widest column is truncated. A small pane gets only the rows. */
export function SmallTable({titles, rows}: {titles: string[]; rows: string[][]}): ReactNode {
	const {contentWidth, hasBorders} = useLayout();
	if (rows.length === 0) {
		return undefined;
	}

	const texts = rows.map(row => row.map(cell => printable(cell)));
	const widths = titles.map((title, column) => largest(texts.map(row => stringWidth(row[column]!)), title.length));
	const tableWidth = widths.reduce((sum, width) => sum + width + (hasBorders ? 3 : 2), hasBorders ? 1 : -2);
	widths[widths.indexOf(largest(widths))]! -= Math.max(0, tableWidth - contentWidth);

	const cells = texts.map(row => row.map((text, column) => truncate(text, widths[column]!)));
	if (!hasBorders) {
		const lines = cells.map(row => row.map((text, column) => padCells(text, widths[column]!)).join('  '));
		return lines.map((line, index) => <Text key={index}>{line}</Text>);
	}

	// The ink-table package sizes a column by string length. Padding the titles makes that the width in cells.
	const columns = titles.map((title, column) => title.padEnd(widths[column]!));
	const data = cells.map(row => Object.fromEntries(columns.map((key, column) => [key, row[column]!])));
	return <CompactTable data={data} columns={columns} header={Title} cell={Cell} skeleton={Border}/>;
}

function Title({children}: PropsWithChildren): ReactNode {
	return <Text bold>{children}</Text>;
}

// The table pads by string length, which is too much for wide characters.
function Cell({children}: PropsWithChildren): ReactNode {
	const padded = children as string;
	return <Text>{padCells(padded.trimEnd(), padded.length)}</Text>;
}

function Border({children}: PropsWithChildren): ReactNode {
	return <Text dimColor>{children}</Text>;
}
