import stringWidth from 'string-width';
import {largest} from '../../core/box.js';
import {printable} from '../../core/text.js';
import type {TextStyle} from '../theme.js';
import {truncate} from './text.js';

export type Column<Item> = {
	title: string;
	/** Plain text. Control characters are escaped here. */
	text: (item: Item) => string;
	style?: (item: Item) => TextStyle;
	/** It is not inverted under the cursor, since its shades would then read the wrong way round. */
	keepsStyle?: boolean;
	align?: 'left' | 'right';
	/** Without it, the column is as wide as its widest cell. A right-aligned one also grows: no number is cut. */
	width?: number;
	/** It shrinks to this width before any column is dropped. */
	minWidth?: number;
	/** How its cells are made to fit. By default they lose their ends. */
	shorten?: (texts: string[], width: number) => string[];
	/** When room is short, the column with the highest is dropped first. One without is never dropped. */
	dropOrder?: number;
};

type FittedColumn<Item> = {column: Column<Item>; width: number; texts: string[]};

export const columnGap = 2;
const narrowestColumn = 6;

const keepStarts = (texts: string[], width: number): string[] => texts.map(text => truncate(text, width));

/** For names whose ends tell them apart, such as `checkpoint-1200`. */
export const keepEnds = (texts: string[], width: number): string[] => texts.map(text => truncate(text, width, 'start'));

/** Chooses the columns that fit in `width`, and gives the text of each for `items`. */
export function fitColumns<Item>(
	columns: ReadonlyArray<Column<Item>>,
	items: readonly Item[],
	width: number,
): Array<FittedColumn<Item>> {
	let kept = columns.map(column => {
		const texts = items.map(item => printable(column.text(item)));
		const widest = largest([column.title, ...texts].map(text => stringWidth(text)));
		const wanted = column.align === 'right' ? Math.max(widest, column.width ?? 0) : column.width ?? widest;
		return {column, texts, wanted, width: Math.min(wanted, column.minWidth ?? wanted)};
	});
	const spare = (): number => width + columnGap - kept.reduce((sum, each) => sum + each.width + columnGap, 0);

	const droppable = columns.filter(({dropOrder}) => dropOrder !== undefined);
	for (const dropped of droppable.toSorted((a, b) => b.dropOrder! - a.dropOrder!)) {
		if (spare() < 0) {
			kept = kept.filter(({column}) => column !== dropped);
		}
	}

	for (const each of kept.filter(({column}) => column.minWidth !== undefined)) {
		each.width = Math.min(each.wanted, Math.max(narrowestColumn, each.width + spare()));
	}

	return kept.map(({column, texts, width}) => {
		const {shorten = keepStarts} = column;
		return {column, width, texts: shorten(texts.map(text => text.trimEnd()), width)};
	});
}

/** Lowest first. Items without a number come last. */
export function sortedBy<Item>(items: readonly Item[], numberOf: (item: Item) => number | undefined): Item[] {
	const keyed = items.map(item => ({item, number: numberOf(item) ?? Number.NaN}));
	const numbered = keyed.filter(({number}) => !Number.isNaN(number)).toSorted((a, b) => a.number - b.number);
	return [...numbered, ...keyed.filter(({number}) => Number.isNaN(number))].map(({item}) => item);
}
