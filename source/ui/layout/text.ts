import cliTruncate from 'cli-truncate';
import stringWidth from 'string-width';
import {withFlags} from '../../api/define/command-line.js';
import {printable} from '../../core/text.js';

/** In terminal cells. */
export type CellSize = {width: number; height: number};

/** `least` wins if the two bounds cross. */
export const clamp = (value: number, least: number, most: number): number => Math.max(least, Math.min(most, value));

/** Cuts text that is too wide, and marks the cut with an ellipsis. */
export function truncate(text: string, width: number, position: 'start' | 'middle' | 'end' = 'end'): string {
	return stringWidth(text) <= width ? text : cliTruncate(text, Math.max(0, width), {position});
}

/** Like `padEnd` and `padStart`, but counts terminal cells. */
export function padCells(text: string, width: number, align: 'left' | 'right' = 'left'): string {
	const spaces = ' '.repeat(Math.max(0, width - stringWidth(text)));
	return align === 'right' ? spaces + text : text + spaces;
}

/** A message of several lines, with the options that it mentions as flags, and its control characters escaped. */
export const printableLines = (text: string): string =>
	withFlags(text).split('\n').map(line => printable(line)).join('\n');

/** The same on one line. */
export const oneLine = (text: string): string => printable(withFlags(text).replaceAll(/(?<=[.:])\n\s*/g, ' '));

/** A relative change as `+0.012%` or `-35%`. */
export function formatChange(change: number | undefined): string {
	if (change === undefined || !Number.isFinite(change)) {
		return '';
	}

	const percent = Math.abs(change) * 100;
	if (percent === 0) {
		return '0%';
	}

	const digits = percent >= 10 && percent < 1e5 ? percent.toFixed(0) : percent.toPrecision(2);
	return `${change > 0 ? '+' : '-'}${percent < 0.001 ? percent.toExponential(0) : digits}%`;
}
