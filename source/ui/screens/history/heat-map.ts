// The arithmetic of the heat map: a line of shades for each layer or tensor, with the saves from left to right.
import type {History} from '../../../runs/history/schema.js';
import {type Range, downsample, fractionIn, rangeOf} from '../../layout/plot.js';

/** A layer, which has tensors, or one of those. */
export type HeatRow = Omit<History['layers'][number], 'tensors'> & {tensors?: HeatRow[]};

export type Measure = 'change' | 'norm';

// Shades rather than colours, so that it reads the same without colour.
const shades = [...'░▒▓█'];
const zero = '·';
const unknown = ' ';
const widestSave = 8;

export const legends: Record<Measure, string> = {
	change: `${zero} still  ${shades.join('')} more change of the norm per step, on a log scale`,
	norm: `${zero} zero  ${shades.join('')} from each row's lowest norm to its highest`,
};

const valuesOf = (row: HeatRow, measure: Measure): number[] =>
	(measure === 'norm' ? row.norms : row.changes).map(value => value === null ? Number.NaN : Math.abs(value));

function logRangeOf(values: number[]): Range {
	return rangeOf(values.filter(value => value > 0).map(value => Math.log(value)));
}

/** How many cells the saves take, given the room. */
export function heatWidth(saveCount: number, room: number): number {
	return saveCount >= room ? room : saveCount * Math.min(widestSave, Math.floor(room / saveCount));
}

/** Returns the function that draws a row. Changes share one scale, so that the rows can be compared. */
export function createHeatScale(rows: readonly HeatRow[], measure: Measure, width: number): (row: HeatRow) => string {
	const sharedRange = measure === 'change' ? logRangeOf(rows.flatMap(row => valuesOf(row, measure))) : undefined;

	return row => {
		const values = valuesOf(row, measure);
		const range = sharedRange ?? logRangeOf(values);
		// Where saves share a cell it shows the largest, and one that was not measured never hides the others.
		const cells = downsample(values.map(value => Number.isNaN(value) ? -1 : value), width, 'most');
		return cells.map(value => shadeOf(value, range).repeat(width / cells.length)).join('');
	};
}

function shadeOf(value: number, range: Range): string {
	if (value <= 0) {
		return value === 0 ? zero : unknown;
	}

	return shades[Math.min(shades.length - 1, Math.floor(fractionIn(range, Math.log(value)) * shades.length))]!;
}
