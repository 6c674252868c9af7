// Tells a save from a run, and from what is left of a save. Pruning a save as a run would delete some ranks' files.
import {isDcpFile} from '../formats/dcp/files.js';
import {standardEntry} from '../formats/hf/files.js';
import {entriesInAsync, realPathAsync, unlessGone} from '../storage/async-files.js';
import {FileError} from '../core/errors.js';
import {basename, dirname, join, relative, sep} from '../storage/location.js';
import type {DirectoryEntry} from '../storage/storage.js';
import {roleBy} from '../formats/roles.js';
import {copierFiles} from './half-copied.js';
import {takeInventory} from './inventory.js';
import {mayBeSaveFile, parseSaveName} from './names.js';
import {trainers} from './table.js';

// As deep as step_5/policy/weights/iter_0000000/tokenizer.
const deepestPart = 5;

/** The save that `directory` is or lies inside, with links resolved. Undefined for a run, and for anything else. */
export async function findSaveAround(directory: string): Promise<string | undefined> {
	const real = await realPathAsync(directory);
	let found: string | undefined;
	for (let path = real, depth = 0; depth <= deepestPart && path !== dirname(path); path = dirname(path), depth++) {
		// eslint-disable-next-line no-await-in-loop
		const entries = await entriesOf(path, {mayBeClosed: depth > 0});
		// A directory that merely has a model in it may hold runs too, as a project's does.
		const encloses = depth === 0 || parseSaveName(basename(path)).isExact || isPartName(relative(path, real));
		// eslint-disable-next-line no-await-in-loop
		found = encloses && await isSave(path, entries) ? path : found;
	}

	return found;
}

async function entriesOf(directory: string, {mayBeClosed}: {mayBeClosed: boolean}): Promise<DirectoryEntry[]> {
	try {
		return await unlessGone(entriesInAsync(directory)) ?? [];
	} catch (error) {
		if (mayBeClosed && error instanceof FileError && ['EACCES', 'EPERM'].includes(error.code)) {
			return [];
		}

		throw error;
	}
}

function isPartName(name: string): boolean {
	const [first = ''] = name.split(sep);
	const rules = trainers.flatMap(({folders = [], opaqueFolders = []}) => [...folders, ...opaqueFolders]);
	return roleBy(rules, first) !== undefined || /^(?:global_step\d+|rank_\d+|zero)$/.test(first);
}

const tensorFile = /\.(?:pt|pth|bin|ckpt|safetensors)(?:\.\w+)?$/;
const rankFile = /rank_?\d/;

async function isSave(directory: string, entries: DirectoryEntry[]): Promise<boolean> {
	const names = entries.map(({name}) => name);
	const own = parseSaveName(basename(directory));
	const parts = await Promise.all(names.filter(name => isPartName(name) && !parseSaveName(name).isExact)
		.slice(0, 8).map(async part => {
			const inner = await entriesOf(join(directory, part), {mayBeClosed: true});
			return inner.map(({name}) => `${part}/${name}`);
		}));
	const signed = trainers.filter(({signature}) => [...names, ...parts.flat()].some(name => signature?.test(name)));
	const isTrainers = signed.some(({savesModelDirectory}) => savesModelDirectory) || /^checkpoint[-_]#$/.test(own.series ?? '');

	const holdsSaves = entries.some(({name, kind}) => {
		const parsed = parseSaveName(name);
		const isTensors = mayBeSaveFile(name) || (parsed.kind === 'step' && tensorFile.test(name));
		if (parsed.number === undefined || name.startsWith('.') || (kind === 'file' && !isTensors)) {
			return false;
		}

		if (parsed.kind === 'numbered') {
			// The number in model_1.pt may be a rank, or count a script's models.
			return (kind === 'file' || parsed.isExact) && !own.isExact && signed.length === 0;
		}

		const isTag = isTrainers && /^global_step\d+$/.test(name);
		return !isTag && !(own.isExact && parsed.number === own.number) && !(name === 'iter_0000000' && isPartName(basename(directory)));
	});
	if (holdsSaves) {
		return false;
	}

	const hasTensors = names.some(name => tensorFile.test(name));
	const hasIndex = names.some(name => rankFile.test(name) || /^(?:manifest|(?:adapter_)?config)\.json$/.test(name));
	return signed.length > 0
		|| names.some(name => name.endsWith('.distcp') || (isDcpFile(name) && name !== '.metadata') || name === 'sharding_meta.json')
		|| (hasTensors && (hasIndex || own.isExact))
		|| (own.isExact && (parts.flat().length > 0 || standardEntry(names) !== undefined || (isTrainers && names.includes('latest'))));
}

/** Whether a directory has files, but none of any trainer or format. Pruning with `leaveUnknown` leaves such. */
export function holdsOnlyUnknownFiles(directory: string): boolean {
	const {base, files = []} = takeInventory(directory) ?? {};
	const names = files.map(({name}) => name);
	// A writer's temporary file shows a save that has begun.
	const hasBegun = copierFiles(names).length > 0 || names.some(name => /(?:^|\/)\.tmp|\.te?mp$/.test(name));
	return base === directory && files.length > 0 && !hasBegun && files.every(({role}) => role === 'stranger');
}
