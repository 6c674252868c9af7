// What the plugin beside this file bundles into Ink. Each function gives the same result as the one it stands in for.
import * as ansi from '@alcalzone/ansi-tokenize';
import graphemeWidth from 'string-width';

/** A `Map` that starts afresh when it is full. A frame or two then refills it with what is on the screen. */
export class BoundedCache extends Map {
	set(key, value) {
		if (this.size >= 2000) {
			this.clear();
		}

		return super.set(key, value);
	}
}

// eslint-disable-next-line no-control-regex
const styleCode = /(\u001B\[\d+m)/g;

// ASCII and the glyphs that the app draws with. Each takes one cell, so such text need not be split into graphemes.
const narrowText = /^[ -~·×Δ…‹›←-↓∅─-◦★✔✖\u2800-\u28FF]*$/;

export default function stringWidth(text) {
	const bare = text.replaceAll(styleCode, '');
	return narrowText.test(bare) ? bare.length : graphemeWidth(text);
}

const tokensOfCode = new Map();

/** The cells of a line. Neighbours of one style share their array of styles. */
export function styledCharsOf(line) {
	if (!narrowText.test(line.replaceAll(styleCode, ''))) {
		return ansi.styledCharsFromTokens(ansi.tokenize(line));
	}

	const cells = [];
	let styles = [];
	for (const [index, part] of line.split(styleCode).entries()) {
		if (index % 2 === 0) {
			for (const value of part) {
				cells.push({value, styles});
			}
		} else {
			tokensOfCode.set(part, tokensOfCode.get(part) ?? ansi.tokenize(part));
			styles = ansi.reduceAnsiCodesIncremental(styles, tokensOfCode.get(part));
		}
	}

	return cells;
}

/** Works out escape codes only where the style changes, rather than between every two cells. */
export function styledCharsToString(cells) {
	let text = '';
	let current = [];
	for (const {value, styles} of [...cells, {value: '', styles: []}]) {
		if (styles !== current && styles.length + current.length > 0) {
			text += ansi.ansiCodesToString(ansi.diffAnsiCodes(current, styles));
		}

		text += value;
		current = styles;
	}

	return text;
}
