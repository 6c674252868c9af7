// The arithmetic of the charts: which glyph goes in which cell.
import type {CurvePoint} from '../../runs/logs/run-log.js';
import {type CellSize, clamp} from './text.js';

export type Extent = {least: number; most: number};

const levels = [...'▁▂▃▄▅▆▇█'];

/** The block that fills `fraction` of a cell's height. */
export function levelGlyph(fraction: number): string {
	return levels[clamp(Math.floor((fraction || 0) * levels.length), 0, levels.length - 1)]!;
}

/** How many of a bar's cells are filled. Anything above zero fills at least one. */
export function filledCells(fraction: number, width: number): number {
	return clamp(Math.round((fraction || 0) * width), fraction > 0 ? 1 : 0, width);
}

export function extentOf(values: Iterable<number>): Extent {
	const range = {least: Infinity, most: -Infinity};
	for (const value of values) {
		range.least = Math.min(range.least, value);
		range.most = Math.max(range.most, value);
	}

	return range;
}

// The other curves are unreadable once they have less than this share of the chart's height.
const leastShareOfHeight = 1 / 3;

/** The range of several curves, less the tops of a minority that would press all the others flat. */
export function extentWithoutOutliers(curves: ReadonlyArray<readonly CurvePoint[]>): Extent {
	const extents = curves.filter(({length}) => length > 0).map(points => extentOf(points.map(([, value]) => value)));
	const {least} = extentOf(extents.map(extent => extent.least));
	const tops = extents.map(({most}) => most).toSorted((a, b) => a - b).slice(Math.floor(extents.length / 2));
	const isFarBelowNext = (top: number, index: number): boolean =>
		top > least && top - least < leastShareOfHeight * ((tops[index + 1] ?? top) - least);
	return {least, most: tops.find((top, index) => isFarBelowNext(top, index)) ?? tops.at(-1) ?? -Infinity};
}

/** Where a value lies in a range, from 0 to 1. */
export function fractionIn({least, most}: Extent, value: number): number {
	return most === least ? 0.4 : (value - least) / (most - least);
}

export const isInRange = ({least, most}: Extent, value: number): boolean => value >= least && value <= most;

/** The column of a chart in which a step is drawn. */
export const columnOf = (steps: Extent, step: number, width: number): number =>
	Math.floor(Math.round(fractionIn(steps, step) * ((width * 2) - 1)) / 2);

const rowsPerValueLabel = 4;

/** The value to write beside each row of a chart: the highest, the lowest, and some between. Most rows have none. */
export function valueRows({least, most}: Extent, height: number): Array<number | undefined> {
	const values = Array.from<number | undefined>({length: height});
	if (least > most) {
		return values;
	}

	const gaps = Math.max(1, Math.floor((height - 1) / rowsPerValueLabel));
	for (let gap = gaps; gap >= 0; gap--) {
		const row = Math.round(gap * (height - 1) / gaps);
		// The ends lie on the outermost dots, and the other labels are for the middle of their rows.
		const depth = row === 0 || gap === gaps ? Math.sign(row) : ((row * 4) + 1.5) / ((height * 4) - 1);
		values[row] = depth === 1 ? least : most - (depth * (most - least));
	}

	return values;
}

/** A line of round steps, each centred on its column. */
export function stepLabels(steps: Extent, width: number): string {
	const {least, most} = steps;
	const roughInterval = Math.max(1, (most - least) * (String(most).length + 6) / width);
	const power = 10 ** Math.floor(Math.log10(roughInterval));
	const interval = power * ([1, 2, 5].find(factor => factor * power >= roughInterval) ?? 10);
	let line = '';
	for (let step = Math.ceil(least / interval) * interval; step <= most; step += interval) {
		const label = String(step);
		const start = clamp(columnOf(steps, step, width) - Math.floor(label.length / 2), 0, width - label.length);
		line = line === '' || start > line.length ? line.padEnd(start) + label : line;
	}

	return line;
}

/** At most `count` values, each the most or the least of a stretch of neighbours, so that no spike or dip is lost. */
export function downsample(values: readonly number[], count: number, keep: keyof Extent): number[] {
	const length = Math.min(count, values.length);
	const edge = (index: number): number => Math.floor(index * values.length / length);
	return Array.from({length}, (_, index) => extentOf(values.slice(edge(index), edge(index + 1)))[keep]);
}

/** Neighbouring cells of a chart's line that belong to one curve. */
type Stretch = {text: string; curve: number};

// A braille character is two dots wide and four high. These are the bits of its dots, by row and column.
const dotBits = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];
const firstBraille = 0x28_00;

type Dot = [x: number, y: number];

/** `crossings` counts the curves that pass through it. */
type Cell = {column: number; dots: number; curve: number; crossings: number; label?: string};

// A curve is labelled about once in this many columns.
const labelSpacing = 36;
/** In heights of the chart. */
const farthestAbove = 10;

/** `labels` has a character for each curve that is to bear one. */
type PlotMarks = {labels?: ReadonlyArray<string | undefined>; cursor?: CurvePoint};

/**
Draws curves as lines of braille dots. A cell that several curves cross belongs to the last of them. Where a curve is
above the range, arrows on the top line stand for it.
*/
export function plotCurves(
	curves: ReadonlyArray<readonly CurvePoint[]>,
	ranges: {x: Extent; y: Extent},
	{width, height}: CellSize,
	{labels = [], cursor}: PlotMarks = {},
): Stretch[][] {
	const rows = Array.from({length: height}, () =>
		Array.from({length: width}, (_, column): Cell => ({column, dots: 0, curve: -1, crossings: 0})));
	const dotOf = ([x, y]: CurvePoint): Dot => [
		Math.round(fractionIn(ranges.x, x) * ((width * 2) - 1)),
		// A line is walked dot by dot, so one that leaves the chart must end somewhere.
		Math.round((1 - Math.min(fractionIn(ranges.y, y), farthestAbove)) * ((height * 4) - 1)),
	];
	const paths = curves.map((points, curve) => {
		const path: Cell[] = [];
		for (const [x, y] of dotsAlong(points.map(point => dotOf(point)))) {
			const cell = rows[Math.max(0, y >> 2)]![x >> 1]!;
			// An arrow never covers a line.
			if (cell.curve !== curve && (y >= 0 || cell.dots === 0)) {
				Object.assign(cell, {dots: 0, curve, crossings: cell.crossings + 1});
				path.push(cell);
			}

			cell.dots |= y < 0 ? 0 : dotBits[y % 4]![x % 2]!;
		}

		return path;
	});

	for (const [curve, label] of [...labels.entries()].toReversed()) {
		if (label !== undefined) {
			placeLabels(paths[curve]!, {curve, label}, (curve + 0.5) / curves.length);
		}
	}

	if (cursor && isInRange(ranges.x, cursor[0])) {
		drawCursor(rows, dotOf(cursor));
	}

	return rows.map(cells => joinCells(cells));
}

/** A vertical line behind the curves, with a dot on the point. It belongs to no curve. */
function drawCursor(rows: Cell[][], [x, y]: Dot): void {
	for (const [row, cells] of rows.entries()) {
		const cell = cells[x >> 1]!;
		const isOnPoint = Math.max(0, y >> 2) === row;
		if (isOnPoint || cell.dots === 0) {
			Object.assign(cell, {label: isOnPoint ? '●' : '│', curve: -1});
		}
	}
}

/** Labels each section of a path where the fewest other curves cross it. `phase` staggers the curves' labels. */
function placeLabels(path: Cell[], owner: Pick<Cell, 'curve' | 'label'>, phase: number): void {
	const {least, most} = extentOf(path.map(({column}) => column));
	const sections = Math.max(1, Math.round((most - least) / labelSpacing));
	const length = (most - least + 1) / sections;
	for (let section = 0; section < sections; section++) {
		const start = least + (section * length);
		const costOf = ({column, crossings}: Cell): number =>
			crossings + (Math.abs(column - start - (phase * length)) / length);
		const free = path.filter(({column, label}) => !label && column >= start && column < start + length);
		Object.assign(free.toSorted((a, b) => costOf(a) - costOf(b))[0] ?? {}, owner);
	}
}

function * dotsAlong(corners: Dot[]): Generator<Dot> {
	for (const [index, [toX, toY]] of corners.entries()) {
		const [fromX, fromY] = corners[Math.max(0, index - 1)]!;
		const steps = Math.max(1, Math.abs(toX - fromX), Math.abs(toY - fromY));
		for (let step = 1; step <= steps; step++) {
			const along = step / steps;
			yield [Math.round(fromX + ((toX - fromX) * along)), Math.round(fromY + ((toY - fromY) * along))];
		}
	}
}

function joinCells(cells: Cell[]): Stretch[] {
	const stretches: Stretch[] = [];
	for (const {dots, curve, label} of cells) {
		const withoutDots = curve === -1 ? ' ' : '↑';
		const text = label ?? (dots === 0 ? withoutDots : String.fromCodePoint(firstBraille + dots));
		const last = stretches.at(-1);
		if (last && (text === ' ' || last.curve === curve)) {
			last.text += text;
		} else {
			stretches.push({text, curve});
		}
	}

	return stretches;
}
