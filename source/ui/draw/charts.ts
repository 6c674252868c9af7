import {type Style, accent, dim} from './style.js';
import {type Size, clamp} from './text.js';

const levels = [...'▁▂▃▄▅▆▇█'];

/** In squares, since full blocks on neighbouring lines would run together. */
export function bar(fraction: number, width: number, style: Style = accent): string {
	const filled = clamp(Math.round((fraction || 0) * width), fraction > 0 ? 1 : 0, width);
	return style('■'.repeat(filled)) + dim('·'.repeat(Math.max(0, width - filled)));
}

/** The glyph as high as `fraction` of a cell. */
export const level = (fraction: number): string => levels[clamp(Math.floor((fraction || 0) * levels.length), 0, levels.length - 1)]!;

/** The whole series in at most `width` cells. A cell that stands for several values shows the highest, so no spike is lost. */
export function sparkline(values: number[], width: number): string {
	const cells = squeeze(values, width, Math.max);
	const [least, most] = [Math.min(...cells), Math.max(...cells)];
	return cells.map(value => level(most === least ? 0.4 : (value - least) / (most - least))).join('');
}

/** As `sparkline`, several lines high. A short series is widened to fill it. */
export function chart(values: number[], {width, height}: Size): string[] {
	const cells = values.length < width ? Array.from({length: width}, (_, cell) => values[Math.floor(cell * values.length / width)]!) : squeeze(values, width, Math.max);
	const [least, most] = [Math.min(...cells), Math.max(...cells)];
	const eighths = cells.map(value => 1 + Math.round((most === least ? 0.4 : (value - least) / (most - least)) * ((height * levels.length) - 1)));
	const cell = (filled: number): string => levels[Math.min(filled, levels.length) - 1] ?? ' ';
	return Array.from({length: height}, (_, row) => eighths.map(total => cell(total - ((height - 1 - row) * levels.length))).join(''));
}

export function squeeze(values: number[], width: number, choose: (...values: number[]) => number): number[] {
	const cells = Math.min(width, values.length);
	const edge = (cell: number): number => Math.floor(cell * values.length / cells);
	return Array.from({length: cells}, (_, cell) => choose(...values.slice(edge(cell), edge(cell + 1))));
}
