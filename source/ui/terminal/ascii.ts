import process from 'node:process';
import stringWidth from 'string-width';

// Each letter stands in for the glyph above it.
const glyphs = '◌▲∅○◦◐✔✖▸▾●·…█■▁▂▃▄▅▆▇░▒▓─│┌┐└┘├┤┬┴┼↑↓←→‹›×╭╮╰╯★';
const letters = '~!0o.%+x>v*-~##_.,-=+*:+*-|+++++++++^v<><>x++++*';

const standIns = new Map([...glyphs].map((glyph, index) => [glyph, letters[index]!]));
const braille = /[\u2800-\u28FF]/;

export function supportsUnicode(environment = process.env): boolean {
	const locale = ['LC_ALL', 'LC_CTYPE', 'LANG'].map(name => environment[name]).find(Boolean);
	return /utf-?8/i.test(locale ?? '');
}

/** The same text in ASCII, with every character in the same column. */
export function toAscii(text: string): string {
	return text.replaceAll(/\P{ASCII}/gu, character =>
		braille.test(character) ? '*' : standIns.get(character) ?? '?'.repeat(stringWidth(character)));
}
