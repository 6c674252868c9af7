import {quote} from 'shlex';
import {printable} from './text.js';

/** A line that a shell turns back into these words, and that is safe to print. */
export const shellLine = (words: readonly string[]): string => words.map(word => quoteWord(word)).join(' ');

function quoteWord(word: string): string {
	if (printable(word) === word) {
		return quote(word);
	}

	// Plain quotes would have to hold the control characters themselves.
	const escaped = [...word].map(character => escapeForDollarQuotes(character));
	return `$'${escaped.join('')}'`;
}

function escapeForDollarQuotes(character: string): string {
	if (printable(character) === character) {
		return character.replace(/['\\]/, String.raw`\$&`);
	}

	const bytes = [...new TextEncoder().encode(character)];
	return bytes.map(byte => `\\${byte.toString(8).padStart(3, '0')}`).join('');
}
