import {stripVTControlCharacters} from 'node:util';
import cliTruncate from 'cli-truncate';
import stringWidth from 'string-width';
import wrapAnsi from 'wrap-ansi';
import {printable} from '../../text/format.js';
import {narrowText} from '../terminal/ascii.js';
import {type Style, plain} from './style.js';

export type Size = {width: number; height: number};

export function widthOf(text: string): number {
	const bare = stripVTControlCharacters(text);
	return narrowText.test(bare) ? bare.length : stringWidth(bare);
}

/** Cuts text that is too wide, and shows where. */
export function clip(text: string, width: number, position: 'start' | 'end' = 'end'): string {
	if (widthOf(text) <= width) {
		return text;
	}

	if (width > 1 && narrowText.test(text)) {
		return position === 'end' ? `${text.slice(0, width - 1)}…` : `…${text.slice(1 - width)}`;
	}

	return cliTruncate(text, Math.max(0, width), {position});
}

export function pad(text: string, width: number, isRight = false): string {
	const spaces = ' '.repeat(Math.max(0, width - widthOf(text)));
	return isRight ? spaces + text : text + spaces;
}

/** One text at each end of a line. */
export function spread(left: string, right: string, width: number): string {
	return right === '' ? left : pad(clip(left, width - widthOf(right) - 2), width - widthOf(right)) + right;
}

/** The first, and so the fullest, wording that fits; else the last. */
export function fitting(width: number, wordings: string[]): string {
	return wordings.find(wording => widthOf(wording) <= width) ?? wordings.at(-1)!;
}

/** A message from anywhere as lines, with control characters escaped. Lines after the first are indented past `lead`. */
export function paragraph(text: string, width: number, style: Style = plain, lead = ''): string[] {
	const room = Math.max(1, width - lead.length);
	const lines = text.split('\n').flatMap(line => wrapAnsi(printable(line), room, {hard: true}).split('\n'));
	return lines.map((line, index) => style((index === 0 ? lead : ' '.repeat(lead.length)) + line));
}

/** A message from anywhere on one line. */
export const oneLine = (text: string): string => printable(text.replaceAll(/(?<=[.:])\n\s*/g, ' '));

export const clamp = (value: number, least: number, most: number): number => Math.max(least, Math.min(most, value));

/** As `Math.max`, for more values than a call can take. 0 if there are none. */
export function largest(values: number[]): number {
	let most = 0;
	for (const value of values) {
		most = Math.max(most, value);
	}

	return most;
}
