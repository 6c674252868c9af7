import fs from 'node:fs';
import path from 'node:path';
import {compareNaturally} from '../../text/format.js';
import {resolvePath} from '../../jobs/option-values.js';

/** Extends a path as far as the directories that match it agree, as a shell does. */
export function completePath(text: string): {text: string; candidates: string[]} {
	const parent = text.slice(0, text.lastIndexOf('/') + 1);
	const start = text.slice(parent.length);
	const candidates = text === '' ? [] : directoriesIn(resolvePath(parent), start);
	const [first = '', ...others] = candidates;
	const characters = [...first];
	const differsAt = characters.findIndex((_, index) => others.some(other => !other.startsWith(characters.slice(0, index + 1).join(''))));
	return {text: candidates.length === 0 ? text : parent + characters.slice(0, differsAt === -1 ? undefined : differsAt).join(''), candidates};
}

function directoriesIn(directory: string, start: string): string[] {
	try {
		return fs.readdirSync(directory, {withFileTypes: true})
			.filter(({name}) => name.startsWith(start) && (start !== '' || !name.startsWith('.')))
			.filter(entry => entry.isDirectory() || (entry.isSymbolicLink() && fs.existsSync(`${path.join(directory, entry.name)}/`)))
			.map(({name}) => `${name}/`)
			.toSorted(compareNaturally);
	} catch {
		return [];
	}
}
