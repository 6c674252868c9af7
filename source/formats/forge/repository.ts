import {UserError} from '../../core/errors.js';
import {isDirectory, isFile, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {compareNaturally, listSome} from '../../core/text.js';

export const latestName = 'manifest-latest.json';

export const isManifestName = (name: string): boolean => /^manifest-[\w.-]+\.json$/.test(name);

/** The paths of a repository's manifests, oldest first. `manifest-latest.json` repeats one, so it is left out. */
function listManifests(repository: string): string[] {
	const directory = path.join(repository, 'manifests');
	const names = (isDirectory(directory) ? listDirectory(directory) : []).filter(name => isManifestName(name));
	return names.toSorted(compareNaturally).map(name => path.join(directory, name));
}

export function isRepository(names: string[], directory: string): boolean {
	return names.includes(latestName) || (names.includes('manifests') && listManifests(directory).length > 0);
}

export function repositoryOf(manifest: string): string {
	const directory = path.dirname(manifest);
	return path.basename(directory) === 'manifests' ? path.dirname(directory) : directory;
}

/** The path of the manifest called `name`, or else of the latest. */
export function chooseManifest(repository: string, name?: string): string {
	const all = listManifests(repository);
	const latest = path.join(repository, latestName);
	if (name === undefined) {
		return isFile(latest) ? latest : all.at(-1) ?? latest;
	}

	const isNamed = (file: string): boolean => path.basename(file) === name || path.relative(repository, file) === name;
	const chosen = [...all, latest].find(file => isNamed(file) && isFile(file));
	if (chosen === undefined) {
		const newest = listSome(all.map(file => path.basename(file)).toReversed());
		const message = `${repository} has no manifest ${name}. The newest are ${newest}.`;
		throw new UserError('not-found', message, {path: repository, manifest: name});
	}

	return chosen;
}
