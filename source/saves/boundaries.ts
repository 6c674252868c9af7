// Tells a save from a run, and from what is left of a save. Pruning a save as a run would delete some ranks' files.
import {FileError} from '../core/errors.js';
import {formats} from '../formats/index.js';
import {roleBy} from '../formats/roles.js';
import {entriesInAsync, realPathAsync, unlessGone} from '../storage/async-files.js';
import {entriesIn, isDirectory} from '../storage/files.js';
import {basename, dirname, join, relative, sep} from '../storage/location.js';
import type {DirectoryEntry} from '../storage/storage.js';
import {copierFiles} from './half-copied.js';
import {takeInventory} from './inventory.js';
import {isSavePart, mayBeSaveFile, parseSaveName, runFolderNames, isNumberedSaveFolder} from './names.js';
import {trainers, trainersOf} from './table.js';
import type {Trainer} from './trainer.js';
import {isMilestoneName} from './trainers/plain.js';

const signedBy = (names: string[]): Trainer[] =>
	trainers.filter(({signature}) => names.some(name => signature?.test(name)));

/** Whether a directory's entries include saves that are named for a step or an epoch. */
export function holdsNumberedSaves(directory: string, entries: DirectoryEntry[]): boolean {
	const names = entries.map(({name}) => name);
	const own = {...parseSaveName(basename(directory)), isExact: isNumberedSaveFolder(basename(directory))};
	// These look at every name, and the first entry of a run usually decides without them.
	let isSigned: boolean | undefined;
	let mayHoldTag: boolean | undefined;
	return entries.some(entry => {
		const {kind, number, series, isExact} = parseSaveName(entry.name);
		const isFile = entry.kind === 'file';
		if (number === undefined || entry.name.startsWith('.') || (isFile && !mayBeSaveFile(entry.name))) {
			return false;
		}

		if (kind === 'numbered') {
			// In a save, the number in model_1.pt is a rank or counts a script's models.
			isSigned ??= signedBy(names).length > 0;
			return (isFile || isExact) && !(isFile && (own.isExact || isSigned));
		}

		const isOwnStep = own.isExact && number === own.number;
		if (series === 'global_step#') {
			// DeepSpeed puts a global_stepN in each save of the trainer that drives it.
			mayHoldTag ??= trainersOf(basename(directory), names).some(({savesModelDirectory}) => savesModelDirectory);
			return !isOwnStep && !mayHoldTag;
		}

		return !isOwnStep && !(number === 0 && isSavePart(basename(directory)));
	});
}

/** For a search for runs. It is stricter about folders, since `lr1e-3_step100` and `model_7` may be runs themselves. */
export function holdsSaves(directory: string, entries: DirectoryEntry[]): boolean {
	const candidates = entries.filter(({name, kind}) =>
		kind === 'file' || mayBeSaveFile(name) || isNumberedSaveFolder(name));
	const isOverwritten = ({name}: DirectoryEntry): boolean =>
		mayBeSaveFile(name) && /\.ckpt$|^(?:ckpt|checkpoint|last|latest|best)\b/.test(name);
	return holdsNumberedSaves(directory, candidates)
		|| (entries.some(entry => isOverwritten(entry)) && !hasSaveFiles(directory, entries.map(({name}) => name)));
}

// A dataset's train.bin, or a user's embeddings.pt, is no model.
const modelFileName = /^(?:best|final|last|latest)|(?<![a-z])(?:ckpt|checkpoint|model|weights|net)(?![a-z])|\.pth$/i;

/** Whether a file is named as a loop names the one model that it keeps, such as `model.pt` or `best_model.pth`. */
export const isModelFile = ({name, kind}: DirectoryEntry): boolean =>
	kind !== 'directory' && mayBeSaveFile(name) && modelFileName.test(name);

/** Whether it holds numbered saves, directly or in a folder such as `checkpoints`. It may hold a final model too. */
export function isRunDirectory(path: string): boolean {
	return [path, ...runFolderNames().map(name => join(path, name))]
		.some(directory => isDirectory(directory) && holdsNumberedSaves(directory, entriesIn(directory)));
}

const tensorFile = /\.(?:pt|pth|bin|ckpt|safetensors)(?:\.\w+)?$/;
const signOfOneModel = /rank_?\d|^(?:manifest|(?:adapter_)?config)\.json$/;

/** Whether a file is named as a loop's best, last or final save. */
export const isMilestoneFile = (name: string): boolean =>
	tensorFile.test(name) && isMilestoneName(name.replace(tensorFile, ''));

/** `names` are a directory's entries, and perhaps those of the folders in it that trainers make. */
function hasSaveFiles(directory: string, names: string[]): boolean {
	const isExact = isNumberedSaveFolder(basename(directory));
	// A loop's best_model.pth is a save by itself, and a config.json beside it holds the run's settings.
	const hasTensors = names.some(name => tensorFile.test(name) && (isExact || !isMilestoneFile(name)));
	const isOfFormat = (name: string): boolean =>
		name !== 'manifest.json' && formats.some(({layout}) => layout?.signature.test(name));
	return signedBy(names).length > 0
		|| names.some(name => isOfFormat(basename(name)) && (isExact || !name.includes('/')))
		|| (hasTensors && (isExact || names.some(name => !name.includes('/') && signOfOneModel.test(name))));
}

/** Whether a directory has the files of one checkpoint or model, and no saves. */
export function holdsOneModel(directory: string, entries: DirectoryEntry[]): boolean {
	return hasSaveFiles(directory, entries.map(({name}) => name)) && !holdsNumberedSaves(directory, entries);
}

export function isPartName(name: string): boolean {
	const rules = trainers.flatMap(({folders = [], opaqueFolders = []}) => [...folders, ...opaqueFolders]);
	return roleBy(rules, name) !== undefined || isSavePart(name) || /^(?:global_step\d+|rank_\d+|zero)$/.test(name);
}

// As deep as step_5/policy/weights/iter_0000000/tokenizer.
const deepestPart = 5;
const partsListed = 8;

/** The save that `directory` is or lies inside, with links resolved. Undefined for a run, and for anything else. */
export async function findSaveAround(directory: string): Promise<string | undefined> {
	const real = await realPathAsync(directory);
	const outward = [real];
	while (outward.length <= deepestPart) {
		outward.push(dirname(outward.at(-1)!));
	}

	// A directory that merely has a model in it may hold runs too, as a project's does.
	const candidates = outward.filter(path =>
		path === real || isNumberedSaveFolder(basename(path)) || isPartName(relative(path, real).split(sep)[0]!));
	const areSaves = await Promise.all(candidates.map(async path => isSave(path, {mayBeClosed: path !== real})));
	return candidates[areSaves.lastIndexOf(true)];
}

/** Whether a directory has the files of one save, at its top or in the folders that trainers make. */
export async function isSave(directory: string, {mayBeClosed}: {mayBeClosed: boolean}): Promise<boolean> {
	const entries = await entriesOf(directory, {mayBeClosed});
	if (holdsNumberedSaves(directory, entries)) {
		return false;
	}

	const names = entries.map(({name}) => name);
	const inParts = await Promise.all(names.filter(name => isPartName(name)).slice(0, partsListed).map(async part => {
		const inner = await entriesOf(join(directory, part), {mayBeClosed: true});
		return inner.map(({name}) => `${part}/${name}`);
	}));
	return hasSaveFiles(directory, [...names, ...inParts.flat()]);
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

/** Whether a directory has files, but none of any trainer or format. Pruning with `leaveUnknown` leaves such. */
export function holdsOnlyUnknownFiles(directory: string): boolean {
	const {base, files = []} = takeInventory(directory) ?? {};
	const names = files.map(({name}) => name);
	// A writer's temporary file shows a save that has begun.
	const hasBegun = parseSaveName(basename(directory)).kind === 'staging'
		|| copierFiles(names).length > 0
		|| names.some(name => /(?:^|\/)\.tmp|\.te?mp$/.test(name));
	return base === directory && files.length > 0 && !hasBegun && files.every(({role}) => role === 'stranger');
}
