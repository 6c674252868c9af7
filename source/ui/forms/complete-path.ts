import {resolvePath} from '../../watch/jobs/option-values.js';
import {entriesInAsync, statAsync} from '../../storage/async-files.js';
import {join} from '../../storage/location.js';
import {compareNaturally} from '../../core/text.js';

/** Extends a path as far as the directories that match it agree, as a shell does. */
export async function completePath(text: string): Promise<{text: string; candidates: string[]}> {
	const parent = text.slice(0, text.lastIndexOf('/') + 1);
	// A directory that cannot be listed has nothing to offer.
	const candidates = await directoriesIn(parent, text.slice(parent.length)).catch(() => []);
	return {text: candidates.length === 0 ? text : parent + commonStart(candidates), candidates};
}

async function directoriesIn(parent: string, start: string): Promise<string[]> {
	const directory = resolvePath(parent);
	const entries = await entriesInAsync(directory);
	const matches = entries.filter(({name}) => name.startsWith(start) && (start !== '' || !name.startsWith('.')));
	const names = await Promise.all(matches.map(async ({name, kind}) => {
		const target = kind === 'link' ? await statAsync(join(directory, name), {followsLinks: true}) : {kind};
		return target?.kind === 'directory' ? `${name}/` : undefined;
	}));
	return names.filter(name => name !== undefined).toSorted(compareNaturally);
}

function commonStart([first = '', ...others]: string[]): string {
	let common = '';
	for (const character of first) {
		const longer = common + character;
		if (!others.every(other => other.startsWith(longer))) {
			break;
		}

		common = longer;
	}

	return common;
}
