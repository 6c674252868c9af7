import {Text, renderToString} from 'ink';
import inkTable from 'ink-table';
import type {PropsWithChildren, ReactElement} from 'react';
import {printable} from '../../text/format.js';
import {bold, dim} from './style.js';
import {clip} from './text.js';

// It is CommonJS, so its default export lies one level down.
const Table = inkTable.default;

const drawn = new Map<string, string[]>();

/** A small bordered table. The widest column gives way if it does not fit. */
export function drawTable(titles: string[], rows: string[][], width: number): string[] {
	if (rows.length === 0) {
		return [];
	}

	const key = JSON.stringify([titles, rows, width]);
	if (!drawn.has(key)) {
		drawn.delete(drawn.size < 8 ? key : [...drawn.keys()][0]!);
		drawn.set(key, render(titles, rows.map(row => row.map(cell => printable(cell))), width));
	}

	return drawn.get(key)!;
}

function Cell({children}: PropsWithChildren): ReactElement {
	return <Text>{children}</Text>;
}

function render(titles: string[], rows: string[][], width: number): string[] {
	const widths = titles.map((title, index) => Math.max(title.length, ...rows.map(row => row[index]!.length)));
	const excess = Math.max(0, widths.reduce((sum, each) => sum + each + 3, 1) - width);
	const widest = widths.indexOf(Math.max(...widths));
	const data = rows.map(row => Object.fromEntries(titles.map((title, index) => [title, index === widest ? clip(row[index]!, widths[index]! - excess) : row[index]])));
	const text = renderToString(<Table data={data} columns={titles} header={Cell} cell={Cell} skeleton={Cell}/>, {columns: width + excess + 1});
	// A rule between every two rows would double its height.
	const lines = text.split('\n').filter((line, index) => index <= 2 || !line.startsWith('├'));
	return lines.map((line, index) => line.replaceAll(/([─│┌┐└┘├┤┬┴┼]+)([^─│┌┐└┘├┤┬┴┼]*)/g, (_, rule: string, cell: string) => dim(rule) + (index === 1 ? bold(cell) : cell)));
}
