import {dim} from './style.js';
import {
	type Size, clip, pad, widthOf,
} from './text.js';

/** The texts set into a panel's border: at the top left and right, and at the bottom left and right. */
export type Labels = {title: string; corner?: string; footer?: string; footnote?: string};

/** Whether a terminal has cells to spare for borders. */
export const hasRoomForPanels = ({width, height}: Size): boolean => width >= 60 && height >= 20;

/** Puts a border around lines, and fills it out to `size`. */
export function panel({title, corner, footer, footnote}: Labels, lines: string[], {width, height}: Size): string[] {
	const side = dim('│');
	const body = Array.from({length: height - 2}, (_, row) => side + pad(clip(lines[row] ?? '', width - 2), width - 2) + side);
	return [dim('╭') + rule(width - 2, title, corner) + dim('╮'), ...body, dim('╰') + rule(width - 2, footer, footnote) + dim('╯')];
}

export const indent = (lines: string[]): string[] => lines.map(line => ` ${line}`);

function rule(width: number, left = '', right = ''): string {
	const end = right === '' ? '' : ` ${clip(right, width - 8)} `;
	const start = left === '' ? '' : ` ${clip(left, width - 5 - widthOf(end))} `;
	return dim('─') + start + dim('─'.repeat(Math.max(0, width - 2 - widthOf(start) - widthOf(end)))) + end + dim('─');
}
