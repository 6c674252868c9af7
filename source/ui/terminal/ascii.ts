import process from 'node:process';
import stringWidth from 'string-width';

// Each stands in for the glyph above it.
const glyphs = '◌▲∅○◦◐✔✖▸●·…█■▁▂▃▄▅▆▇─│┌┐└┘├┤┬┴┼↑↓←→‹›×┃╭╮╰╯';
const letters = '~!0o.%+x>*-~##_.,-=+*-|+++++++++^v<><>x|++++';

const standIns = new Map([...glyphs].map((glyph, index) => [glyph, letters[index]!]));

/** Every character of it takes one cell. */
export const narrowText = new RegExp(`^[ -~${glyphs}]*$`);

export function supportsUnicode(environment = process.env): boolean {
	const locale = ['LC_ALL', 'LC_CTYPE', 'LANG'].map(name => environment[name]).find(Boolean);
	return /utf-?8/i.test(locale ?? '');
}

/** The same line in ASCII, and as wide. */
export function toAscii(line: string): string {
	return line.replaceAll(/\P{ASCII}/gu, character => standIns.get(character) ?? '?'.repeat(stringWidth(character)));
}
