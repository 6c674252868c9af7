import {corrupt, incomplete} from '../checkpoint/errors.js';
import {limits, requireWithin} from '../checkpoint/limits.js';
import {readHead} from '../storage/byte-source.js';
import {describeFile} from '../storage/files.js';

const quoteOrConstant = /\\.|"|-?Infinity|NaN/gs;
const token = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]/g;

/** A small text file, less its byte order mark. */
export function readText(path: string): string {
	const file = describeFile(path);
	if (!file) {
		throw incomplete(path, 'is missing.');
	}

	requireWithin(path, 'bytes', file.size, limits.jsonBytes);
	return readHead(file, file.size).toString().replace(/^\uFEFF/, '');
}

export const readJson = (path: string): unknown => parseJson(readText(path), path);

/** Parses JSON as Python writes it: `NaN` becomes null, and `Infinity` stays infinite. */
export function parseJson(text: string, path: string): unknown {
	const value = parseLeniently(text, path);
	requireShallow(value, path);
	return value;
}

/** JSON.parse takes any depth, but whatever prints the value again would overflow the stack. */
export function requireShallow(value: unknown, path: string, depth = 0): void {
	if (typeof value !== 'object' || value === null) {
		return;
	}

	if (depth >= limits.nesting) {
		throw corrupt(path, `nests its values more than ${limits.nesting} deep.`);
	}

	for (const member of Object.values(value)) {
		requireShallow(member, path, depth + 1);
	}
}

function parseLeniently(text: string, path: string): unknown {
	try {
		return JSON.parse(text);
	} catch {
		// Most files are strict JSON, so only the others pay for the search.
	}

	// A pattern for whole strings would take quadratic time on one that never ends.
	let isInString = false;
	const strict = text.replaceAll(quoteOrConstant, found => {
		isInString = isInString !== (found === '"');
		if (isInString) {
			return found;
		}

		return found === 'NaN' ? 'null' : found.replace('Infinity', '1e999');
	});
	try {
		return JSON.parse(strict);
	} catch (error) {
		const {message} = error as SyntaxError;
		const position = Number(/position (\d+)/.exec(message)?.[1] ?? Number.NaN);
		const isCut = message.includes('end of JSON') || position >= strict.trimEnd().length || /[:,[]\s{0,80}(?:Na?|-?I(?:n(?:f[int]{0,4})?)?)$/.test(strict.slice(-100));
		throw isCut ? incomplete(path, 'ends in the middle of its JSON. It was cut short.') : corrupt(path, `is not valid JSON: ${message}`);
	}
}

export const isRecord = (value: unknown): value is Record<string, unknown> => typeof value === 'object' && value !== null && !Array.isArray(value);

/** An object's members, or none if the value is anything else. */
export const asRecord = (value: unknown): Record<string, unknown> => isRecord(value) ? value : {};

/**
The members of a valid JSON object, in order, each as its own text.
Writing these back keeps what JavaScript would lose: `1.0` as a float, NaN, and integers past 2^53.
*/
export function membersOf(text: string): Map<string, string> {
	const members = new Map<string, string>();
	let depth = 0;
	let key: string | undefined;
	let from = 0;
	for (const {0: found, index} of text.matchAll(token)) {
		if (depth === 1 && key === undefined && found.startsWith('"')) {
			key = JSON.parse(found) as string;
		} else if (depth === 1 && found === ':') {
			from = index + 1;
		} else if (depth === 1 && key !== undefined && (found === ',' || found === '}')) {
			members.set(key, text.slice(from, index).trim());
			key = undefined;
		}

		depth += Number(found === '{' || found === '[') - Number(found === '}' || found === ']');
	}

	return members;
}

/** An object from members that are JSON text already, one to a line. */
export function formatMembers(members: Iterable<[string, string]>, indent = ''): string {
	const lines = [...members].map(([key, text]) => `${indent}  ${JSON.stringify(key)}: ${text}`);
	return lines.length === 0 ? '{}' : `{\n${lines.join(',\n')}\n${indent}}`;
}

/** A JSON object's text with some members replaced or added. */
export function withMembers(text: string, changes: Record<string, unknown>): string {
	const members = membersOf(text);
	for (const [key, value] of Object.entries(changes)) {
		members.set(key, JSON.stringify(value));
	}

	return `${formatMembers(members)}\n`;
}
