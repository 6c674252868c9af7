import {latestName} from '../formats/forge/repository.js';
import {entriesInAsync, statAsync, unlessGone} from '../storage/async-files.js';
import {basename, dirname, join} from '../storage/location.js';
import type {DirectoryEntry} from '../storage/storage.js';
import {compareNaturally} from '../core/text.js';
import {
	type SaveName, groupSaveFiles, isModelPart, mayBeSaveFile, parseSaveName, trainerSeries,
} from '../saves/names.js';

/** Something in a run's directory that may be a checkpoint, going by names alone. */
export type Entry = Omit<SaveName, 'kind'> & {
	name: string;
	path: string;
	/** `manifest` is a version in a forge repository. */
	kind: SaveName['kind'] | 'manifest';
	isLink: boolean;
	/** The trainer wrote it as it went. It is not a link, a copy, an export or a second model. */
	isInSeries: boolean;
	/** The names of the files beside it that belong to the same save, such as its optimizer's. */
	companions: string[];
};

export async function listEntries(root: string): Promise<Entry[]> {
	return entriesAmong(root, await listRunChildren(root));
}

/** What a run's directory holds, or for a forge repository its `manifests`. */
export async function listRunChildren(root: string): Promise<DirectoryEntry[]> {
	const children = await entriesInAsync(root);
	if (!listsForgeRepository(children)) {
		return children;
	}

	const manifests = await unlessGone(entriesInAsync(join(root, 'manifests'))) ?? [];
	return manifests.map(({name, kind}) => ({name: `manifests/${name}`, kind}));
}

export function entriesAmong(root: string, children: DirectoryEntry[]): Entry[] {
	if (children[0]?.name.startsWith('manifests/')) {
		return versionsAmong(root, children);
	}

	const visible = children.filter(({name}) => !name.startsWith('.') && !isModelPart(name));
	const groups = groupSaveFiles(visible.filter(({kind}) => kind !== 'directory').map(({name}) => name));
	const companions = new Set([...groups.values()].flat());
	const saves = visible.filter(({name, kind}) => !companions.has(name) && (kind !== 'file' || mayBeSaveFile(name)));
	const ownSeries = new Set(trainerSeries(saves.map(({name}) => name)));
	return saves.map(({name, kind}) => {
		const parsed = parseSaveName(name);
		return {
			...parsed,
			name,
			path: join(root, name),
			isLink: kind === 'link',
			isInSeries: kind !== 'link' && parsed.kind !== 'staging' && ownSeries.has(parsed.series ?? ''),
			companions: groups.get(name) ?? [],
		};
	});
}

/** The entry for one path, even if a listing of its directory would leave it out. */
export async function entryAt(path: string): Promise<Entry> {
	const name = basename(path);
	const siblings = await listEntries(dirname(path)).catch(() => []);
	const listed = siblings.find(entry => entry.path === path || entry.companions.includes(name));
	if (listed) {
		return listed;
	}

	const stats = await statAsync(path, {followsLinks: false});
	return {...parseSaveName(name), name, path, isLink: stats?.kind === 'link', isInSeries: false, companions: []};
}

export function listsForgeRepository(children: DirectoryEntry[]): boolean {
	return children.some(({name}) => name === latestName);
}

function versionsAmong(repository: string, manifests: DirectoryEntry[]): Entry[] {
	const names = manifests.map(({name}) => basename(name)).filter(name => /^manifest-[\w.-]+\.json$/.test(name));
	return names.toSorted(compareNaturally).map(name => ({
		name,
		path: join(repository, 'manifests', name),
		kind: 'manifest',
		number: undefined,
		series: undefined,
		isExact: false,
		isLink: false,
		isInSeries: false,
		companions: [],
	}));
}
