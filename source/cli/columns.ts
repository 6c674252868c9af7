import {eastAsianWidth} from 'get-east-asian-width';
import {printable} from '../core/text.js';

/** Lines up rows in columns, by their width on a terminal. The columns listed in `numeric` are aligned to the right. */
export function columns(rows: string[][], numeric: number[] = []): string[] {
	const table = rows.map(row => row.map(cell => printable(cell)).map(text => ({text, width: widthOf(text)})));
	const columnWidths: number[] = [];
	for (const row of table) {
		for (const [column, {width}] of row.entries()) {
			columnWidths[column] = Math.max(columnWidths[column] ?? 0, width);
		}
	}

	return table.map(row => {
		const cells = row.map(({text, width}, column) => {
			const padding = ' '.repeat(columnWidths[column]! - width);
			return numeric.includes(column) ? padding + text : text + padding;
		});
		return cells.join('  ').trimEnd();
	});
}

// The app's string-width also knows joined emoji, but takes longer to load than `inspect` takes to run.
function widthOf(text: string): number {
	if (/^[ -~]*$/.test(text)) {
		return text.length;
	}

	let width = 0;
	for (const character of text.replaceAll(/[\p{Mn}\p{Me}\p{Cf}]/gu, '')) {
		width += eastAsianWidth(character.codePointAt(0)!);
	}

	return width;
}
