import {printable} from '../../text/format.js';
import {type Style, dim} from './style.js';
import {
	clip, largest, pad, widthOf,
} from './text.js';

export type Column<Item> = {
	title: string;
	/** Plain text, which is escaped here. */
	cell: (item: Item) => string;
	style?: (item: Item) => Style;
	/** Numbers have a fixed width, and are aligned to the right. */
	width?: number;
	/** Text is as wide as its cells, but gives way down to this before any column is dropped. */
	least?: number;
	/** The end of a name says more than its start. */
	cut?: 'start' | 'end';
	/** The highest is dropped first, and one without never. */
	dropOrder?: number;
};

export type Layout<Item> = {header: string; line: (item: Item, isPlain?: boolean) => string};

const gap = '  ';

/** Fits columns to a width, so that nothing wraps. `items` are those whose text should fit. */
export function layOut<Item>(all: Array<Column<Item>>, items: Item[], width: number): Layout<Item> {
	let columns = all.map(column => {
		const wanted = column.width ?? largest([column.title.length, ...items.map(item => widthOf(printable(column.cell(item))))]);
		return {...column, wanted, room: Math.min(wanted, column.least ?? wanted)};
	});
	const spare = (): number => width - columns.reduce((sum, {room}) => sum + room + gap.length, -gap.length);

	for (const dropped of columns.filter(({dropOrder}) => dropOrder !== undefined).toSorted((a, b) => b.dropOrder! - a.dropOrder!)) {
		columns = spare() < 0 ? columns.filter(column => column !== dropped) : columns;
	}

	for (const column of columns) {
		column.room = column.least === undefined ? column.room : Math.max(6, Math.min(column.wanted, column.room + spare()));
	}

	const place = (text: string, column: typeof columns[number]): string => pad(clip(text.trimEnd(), column.room, column.cut), column.room, column.width !== undefined);
	return {
		header: dim(columns.map(column => place(column.title, column)).join(gap).trimEnd()),
		line: (item, isPlain) => columns.map(column => {
			const text = place(printable(column.cell(item)), column);
			return isPlain ? text : column.style?.(item)(text) ?? text;
		}).join(gap),
	};
}
