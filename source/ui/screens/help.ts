import type {Status} from '../../runs/status.js';
import {glyphs} from '../../runs/wording.js';
import {
	accent, bold, plain, statusStyles,
} from '../draw/style.js';
import {pad, paragraph, widthOf} from '../draw/text.js';
import {type Binding, labelOf} from '../keymap.js';
import type {Screen} from '../screen.js';
import {pageScreen} from './pager.js';

const meanings: Array<[Status, string]> = [
	['writing', 'the trainer is saving it'],
	['stalled', 'unfinished, and no longer growing'],
	['husk', 'the trainer has removed its weights'],
	['unchecked', 'complete, but its bytes have not been read'],
	['queued', 'waits to be verified'],
	['verifying', 'being read now'],
	['ok', 'verified, by the evidence named'],
	['corrupt', 'a checksum or the metadata is wrong'],
	['non-finite', 'it holds a NaN'],
];

/** The keys of the screen that it was opened from. */
export function helpScreen(bindings: Binding[], withStates: boolean): Screen {
	const keys = bindings.map(({keys: all, help}) => [accent(all.map(key => labelOf(key)).join(' ')), help]);
	const states = meanings.map(([status, meaning]) => [statusStyles[status](`${glyphs[status]} ${status}`), meaning]);
	return pageScreen('help', width => ({lines: [...glossary(keys, width), ...(withStates ? ['', bold('States'), ...glossary(states, width)] : [])]}), () => '');
}

function glossary(entries: string[][], width: number): string[] {
	const indent = Math.max(...entries.map(([term]) => widthOf(term!))) + 2;
	return entries.flatMap(([term, text]) => paragraph(text!, width - indent, plain).map((line, index) => pad(index === 0 ? term! : '', indent) + line));
}
