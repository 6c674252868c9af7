// Walks a save, and gives each file its role.
import {namesIn} from '../../storage/files.js';
import {join, basename} from '../../storage/location.js';
import {isTrackerName, isNamedAsSave} from '../names.js';
import {readTracker} from '../trackers.js';
import type {Trainer} from '../trainer.js';
import {stateFilesIn} from '../../formats/energon/files.js';
import {weightFilesIn} from '../../formats/hf/choose-weights.js';
import {standardEntry} from '../../formats/hf/files.js';
import {formats} from '../../formats/index.js';
import {type FileRole, type FileRule, isTrainingState, roleBy} from '../../formats/roles.js';
import {carriedRecordName, readCarriedSizes} from './carried.js';
import {type ModelFiles, findModelFiles, chatTemplates} from './model-files.js';
import {type DirectoryChild, childrenOf, isFolder} from './tree.js';

export type InventoryFile = {
	/** Relative to the inventory's `base`, at any depth. */
	name: string;
	path: string;
	size: number;
	/** The mtime, in milliseconds. */
	modifiedAt: number;
	/** The space that it takes on a disk. */
	allocatedBytes: number | undefined;
	role: FileRole;
	/** Without its markers, no trainer takes what is left of a directory for a save. */
	isMarker: boolean;
	isLink: boolean;
};

const receipts = new Set(['avg_provenance.json', 'merge_provenance.json', carriedRecordName]);
// No trainer nests its folders deeper, so this only ends a loop of links.
const deepestFolder = 6;

export function inventoryFile(child: DirectoryChild, role: FileRole, isMarker = false): InventoryFile {
	const {name, path, isLink, stats} = child;
	const isFile = stats?.kind === 'file';
	return {
		name,
		path,
		size: isFile ? stats.size : 0,
		modifiedAt: stats?.modifiedAt ?? 0,
		allocatedBytes: stats?.disk?.allocatedBytes,
		role: isFile ? role : 'stranger',
		isMarker,
		isLink,
	};
}

const below = (folder: string, files: InventoryFile[]): InventoryFile[] =>
	files.map(file => ({...file, name: `${folder}/${file.name}`}));

/** Every file below a folder, with one role. A link is not followed, since it may lead to a whole dataset. */
function everyFile(folder: DirectoryChild, role: FileRole): InventoryFile[] {
	if (!isFolder(folder) || folder.isLink) {
		return [inventoryFile(folder, role)];
	}

	return below(folder.name, childrenOf(folder.path).flatMap(child => everyFile(child, role)));
}

/** The files of a save's directory, or of a folder that the save's trainers make in it. */
export function assignRoles(directory: string, trainers: Trainer[], depth = 0): InventoryFile[] {
	const children = childrenOf(directory);
	const layout = findLayout(directory, children, trainers);
	const markers = new Set([...layout.format.markers, ...trainers.flatMap(trainer => trainer.markers ?? [])]);
	const files = children.flatMap(child => isFolder(child)
		? filesOfFolder(child, layout, depth)
		: inventoryFile(child, roleOfFile(child.name, layout), markers.has(child.name)));
	const isSave = depth === 0 && isNamedAsSave(basename(directory));
	const own = isSave ? withWrittenTogether(files, trainers[0]!.filesIfWrittenTogether ?? []) : files;
	return withoutEdited(layout.names.includes(carriedRecordName) ? withCarried(directory, own) : own);
}

/** All that gives roles to the entries of one directory. */
type Layout = {
	names: string[];
	trainers: Trainer[];
	trainerFiles: FileRule[];
	format: FormatFiles;
	model: ModelFiles;
	/** The folder that each tracker file names. DeepSpeed's `latest` lies inside a save of the Trainer's. */
	tracked: Map<string, string>;
};

function findLayout(directory: string, children: DirectoryChild[], trainers: Trainer[]): Layout {
	const names = children.map(({name}) => name);
	const fileNames = children.filter(child => !isFolder(child)).map(({name}) => name);
	const trainerFiles = trainers.flatMap(({files}) => files ?? []);
	const format = findFormatFiles(directory, fileNames, fileNames.filter(name => !roleBy(trainerFiles, name)));

	const tracked = new Map<string, string>();
	for (const tracker of fileNames.filter(name => isTrackerName(name))) {
		const folder = readTracker(join(directory, tracker)).find(name => names.includes(name));
		if (folder !== undefined) {
			tracked.set(tracker, folder);
		}
	}

	return {names, trainers, trainerFiles, format, model: findModelFiles(directory, names), tracked};
}

type FormatFiles = {roles: Map<string, FileRole>; nestedFiles: FileRule[]; markers: string[]};

/** A directory has one format, and one set of weights. `others` are the names that no trainer's rule matches. */
function findFormatFiles(directory: string, names: string[], others: string[]): FormatFiles {
	const layouts = formats.flatMap(({layout}) => layout ?? []);
	for (const {signature, files, indexedFiles, nestedFiles = [], markers = []} of layouts) {
		const named = (name: string) => [roleBy(files, name) ?? []].flat().map(role => [name, role] as const);
		const isThere = names.some(name => signature.test(name));
		const roles = isThere ? [...indexedFiles?.(directory, names) ?? [], ...names.flatMap(name => named(name))] : [];
		if (roles.length > 0) {
			return {roles: new Map(roles), nestedFiles, markers};
		}
	}

	const states = standardEntry(others) ? [] : stateFilesIn(others, directory).map(file => basename(file));
	const rest = others.filter(name => !states.includes(name));
	const roles = new Map<string, FileRole>([
		...weightFilesIn(directory, rest, isNamedAsSave(basename(directory))).map(name => [name, 'weights'] as const),
		...states.map(name => [name, 'dataloader'] as const),
	]);
	return {roles, nestedFiles: [], markers: []};
}

function roleOfFile(name: string, {format, trainerFiles, model, tracked}: Layout): FileRole {
	if (tracked.has(name)) {
		return 'trainer-state';
	}

	const role = format.roles.get(name) ?? roleBy(trainerFiles, name) ?? model.roles.get(name);
	return role ?? (receipts.has(name) ? 'receipt' : 'stranger');
}

function filesOfFolder(folder: DirectoryChild, layout: Layout, depth: number): InventoryFile[] {
	const {trainers, format, model} = layout;
	const moduleRole = model.folders.get(folder.name);
	const folderRole = depth < deepestFolder ? moduleRole ?? roleOfPart(folder, layout) : undefined;
	if (folderRole === undefined) {
		const opaqueRole = roleBy(trainers.flatMap(({opaqueFolders}) => opaqueFolders ?? []), folder.name);
		const rules = [...format.nestedFiles, chatTemplates];
		return everyFile(folder, opaqueRole ?? 'stranger')
			.map(file => ({...file, role: format.roles.get(file.name) ?? roleBy(rules, file.name) ?? file.role}));
	}

	// In an optimizer's folder, what looks like weights is optimizer state. In a module's, all is the module.
	const takesFolderRole = (role: FileRole): boolean => moduleRole ? role !== 'stranger' : role === 'weights';
	const files = assignRoles(folder.path, trainers, depth + 1);
	return below(folder.name, files.map(file => takesFolderRole(file.role) ? {...file, role: folderRole} : file));
}

/** The role of the tensors in a folder, if it is a part of the save that is laid out like a save itself. */
function roleOfPart({name, path}: DirectoryChild, {names, trainers, format, tracked}: Layout): FileRole | undefined {
	const role = roleBy(trainers.flatMap(({folders}) => folders ?? []), name);
	if (role) {
		return role;
	}

	const facts = {name, inFolder: namesIn(path), inSave: names, hasOwnWeights: format.roles.size > 0};
	const isModel = [...tracked.values()].includes(name) || trainers.some(trainer => trainer.isModelFolder?.(facts));
	return isModel ? 'weights' : undefined;
}

function withCarried(directory: string, files: InventoryFile[]): InventoryFile[] {
	const sizes = readCarriedSizes(directory);
	const wasCarried = ({name, role, size}: InventoryFile): boolean => role === 'stranger' && sizes.get(name) === size;
	return files.map(file => wasCarried(file) ? {...file, role: 'carried'} : file);
}

// The files of one save or copy are written within this time of its last tensors.
const sameWriteMilliseconds = 60_000;

function withWrittenTogether(files: InventoryFile[], rules: FileRule[]): InventoryFile[] {
	const weights = files.filter(({role}) => role === 'weights');
	const isTogether = ({role, size, modifiedAt}: InventoryFile): boolean => role === 'stranger' && size > 0
		&& weights.some(file => Math.abs(file.modifiedAt - modifiedAt) <= sameWriteMilliseconds);
	return files.map(file => {
		const role = roleBy(rules, file.name);
		return role && isTogether(file) ? {...file, role} : file;
	});
}

/** A model card or a carried file that was written after the checkpoint holds somebody's own work. */
function withoutEdited(files: InventoryFile[]): InventoryFile[] {
	const mayBeEdited = ({name, role}: InventoryFile): boolean => name === 'README.md' || role === 'carried';
	const saved = files.filter(({role}) => role === 'weights' || isTrainingState(role));
	const isEdited = (file: InventoryFile): boolean => mayBeEdited(file) && saved.length > 0
		&& saved.every(({modifiedAt}) => file.modifiedAt > modifiedAt + sameWriteMilliseconds);
	return files.map(file => isEdited(file) ? {...file, role: 'stranger'} : file);
}
