import {isDeepStrictEqual} from 'node:util';
import {LimitError, corrupt, incomplete} from '../../core/errors.js';
import {limits, requireWithin} from '../../core/limits.js';
import {readHead} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';

const quoteOrConstant = /\\.|"|-?Infinity|NaN/gs;
const stringOrPunctuation = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]/g;
// The first letters of NaN or Infinity, where a value belongs, at the end of the text.
const truncatedConstant = /[:,[]\s{0,80}(?:Na?|-?I(?:n(?:f[int]{0,4})?)?)$/;

/** Reads a small UTF-8 file, without its byte order mark if it has one. */
export function readText(path: string): string {
	const file = describeFile(path);
	if (!file) {
		throw incomplete(path, 'is missing.');
	}

	requireWithin(path, 'bytes', file.size, limits.jsonBytes);
	return new TextDecoder().decode(readHead(file, file.size));
}

export const readJson = (path: string): unknown => parseJson(readText(path), path);

/** Parses JSON as Python writes it: `NaN` becomes null, and `Infinity` stays infinite. */
export function parseJson(text: string, path: string): unknown {
	const value = parseWithConstants(text, path);
	requireShallow(value, path);
	return value;
}

/** JSON.parse accepts any depth, but JSON.stringify would overflow the stack on the result. */
export function requireShallow(value: unknown, path: string, depth = 0): void {
	if (typeof value !== 'object' || value === null) {
		return;
	}

	if (depth >= limits.nesting) {
		throw new LimitError(corrupt(path, `nests its values more than ${limits.nesting} deep.`).problem);
	}

	for (const member of Object.values(value)) {
		requireShallow(member, path, depth + 1);
	}
}

function parseWithConstants(text: string, path: string): unknown {
	try {
		return JSON.parse(text);
	} catch {
		// Most files are strict JSON, so the slower search for Python's constants runs only after a failure.
	}

	const strict = replaceConstants(text);
	try {
		return JSON.parse(strict);
	} catch (error) {
		const {message} = error as SyntaxError;
		const position = Number(/position (\d+)/.exec(message)?.[1] ?? Number.NaN);
		const failedAtEnd = message.includes('end of JSON') || position >= strict.trimEnd().length;
		if (failedAtEnd || truncatedConstant.test(strict.slice(-100))) {
			throw incomplete(path, 'ends in the middle of its JSON. It was cut short.');
		}

		throw corrupt(path, `is not valid JSON: ${message}`);
	}
}

// Quotes are tracked one at a time, since a pattern for whole strings takes quadratic time on an unterminated one.
function replaceConstants(text: string): string {
	let isInString = false;
	return text.replaceAll(quoteOrConstant, found => {
		if (found === '"') {
			isInString = !isInString;
		}

		if (isInString) {
			return found;
		}

		return found === 'NaN' ? 'null' : found.replace('Infinity', '1e999');
	});
}

export function isRecord(value: unknown): value is Record<string, unknown> {
	return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** An object's members, or none if the value is anything else. */
export const asRecord = (value: unknown): Record<string, unknown> => isRecord(value) ? value : {};

/**
Splits a valid JSON object into its members, in order, and keeps each value as text.
Writing that text back preserves what JavaScript would lose: `1.0` as a float, NaN, and integers above 2^53.
*/
export function membersOf(text: string): Map<string, string> {
	const members = new Map<string, string>();
	let depth = 0;
	let key: string | undefined;
	let from = 0;
	for (const {0: found, index} of text.matchAll(stringOrPunctuation)) {
		if (depth === 1 && key === undefined && found.startsWith('"')) {
			key = JSON.parse(found) as string;
		} else if (depth === 1 && found === ':') {
			from = index + 1;
		} else if (depth === 1 && key !== undefined && (found === ',' || found === '}')) {
			members.set(key, text.slice(from, index).trim());
			key = undefined;
		}

		if (found === '{' || found === '[') {
			depth++;
		} else if (found === '}' || found === ']') {
			depth--;
		}
	}

	return members;
}

/** Formats an object whose values are JSON text already, with one member on each line. */
export function formatMembers(members: Iterable<[string, string]>, indent = ''): string {
	const lines = [...members].map(([key, text]) => `${indent}  ${JSON.stringify(key)}: ${text}`);
	return lines.length === 0 ? '{}' : `{\n${lines.join(',\n')}\n${indent}}`;
}

/**
A value as the JSON that takes the place of `old`. Whatever is equal keeps its old text, and a float stays one:
Python tells `6.0` from `6`, and some configs of transformers refuse the wrong type.
*/
export function replacementFor(old: string | undefined, value: unknown, indent = ''): string {
	const text = JSON.stringify(value);
	if (old === undefined) {
		return text;
	}

	if (isDeepStrictEqual(parseJson(old, 'A setting'), value)) {
		return old;
	}

	if (isRecord(value) && old.startsWith('{')) {
		const members = membersOf(old);
		return formatMembers(Object.entries(value)
			.filter(([, member]) => member !== undefined)
			.map(([key, member]) => [key, replacementFor(members.get(key), member, `${indent}  `)]), indent);
	}

	return /^-?\d+$/.test(text) && /^-?\d+[.e]/i.test(old) ? `${text}.0` : text;
}

/** A JSON object's text with some members replaced or added. One that is undefined in `changes` stays as it is. */
export function withMembers(text: string, changes: Record<string, unknown>): string {
	const members = membersOf(text);
	for (const [key, value] of Object.entries(changes)) {
		if (value !== undefined) {
			members.set(key, replacementFor(members.get(key), value, '  '));
		}
	}

	return `${formatMembers(members)}\n`;
}
