import path from 'node:path';
import {UserError} from '../../checkpoint/errors.js';
import {compareNaturally, listSome} from '../../text/format.js';
import {isDirectory, isFile, listDirectory} from '../../storage/files.js';

export const latestName = 'manifest-latest.json';

export const isManifestName = (name: string): boolean => /^manifest-[\w.-]+\.json$/.test(name);

/** The paths of a repository's versions, oldest first. `manifest-latest.json` repeats one of them, so it is left out. */
export function listManifests(repository: string): string[] {
	const directory = path.join(repository, 'manifests');
	return (isDirectory(directory) ? listDirectory(directory) : []).filter(name => isManifestName(name)).toSorted(compareNaturally).map(name => path.join(directory, name));
}

export const isRepository = (names: string[], directory: string): boolean => names.includes(latestName) || (names.includes('manifests') && listManifests(directory).length > 0);

export function repositoryOf(manifest: string): string {
	const directory = path.dirname(manifest);
	return path.basename(directory) === 'manifests' ? path.dirname(directory) : directory;
}

/** The manifest of this file name, or else the latest. */
export function chooseManifest(repository: string, name?: string): string {
	const all = listManifests(repository);
	const latest = path.join(repository, latestName);
	if (name === undefined) {
		return isFile(latest) ? latest : all.at(-1) ?? latest;
	}

	const chosen = [...all, latest].find(file => [path.basename(file), path.relative(repository, file)].includes(name) && isFile(file));
	if (chosen === undefined) {
		throw new UserError('uncoded', `${repository} has no manifest ${name}. The newest are ${listSome(all.map(file => path.basename(file)).toReversed())}.`);
	}

	return chosen;
}
