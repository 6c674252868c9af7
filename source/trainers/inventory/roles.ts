// Walks a save, and gives each file its role.
import {namesIn} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import {isTrackerName} from '../names.js';
import {readTracker} from '../trackers.js';
import type {FileRole, FileRule, Trainer} from '../trainer.js';
import {carriedRecordName, readCarriedSizes} from './carried.js';
import {findFormatFiles, roleBy} from './format-files.js';
import {findModelFiles} from './model-files.js';
import {type Child, childrenOf, isFolder} from './tree.js';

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

const receipts = new Set(['avg_provenance.json', carriedRecordName]);
// No trainer nests its folders deeper, so this only ends a loop of links.
const deepestFolder = 6;

export function inventoryFile(child: Child, role: FileRole, isMarker = false): InventoryFile {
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
function everyFile(folder: Child, role: FileRole): InventoryFile[] {
	if (!isFolder(folder) || folder.isLink) {
		return [inventoryFile(folder, role)];
	}

	return below(folder.name, childrenOf(folder.path).flatMap(child => everyFile(child, role)));
}

/** The files of a save's directory, or of a folder that the save's trainers make in it. */
export function assignRoles(directory: string, trainers: Trainer[], depth = 0): InventoryFile[] {
	const children = childrenOf(directory);
	const names = children.map(({name}) => name);
	const fileNames = children.filter(child => !isFolder(child)).map(({name}) => name);
	const rulesFor = (key: 'files' | 'folders' | 'opaqueFolders'): FileRule[] =>
		trainers.flatMap(trainer => trainer[key] ?? []);
	const trainerFiles = rulesFor('files');

	const format = findFormatFiles(directory, fileNames, fileNames.filter(name => !roleBy(trainerFiles, name)));
	const model = findModelFiles(directory, names);
	const markers = new Set([...format.markers, ...trainers.flatMap(trainer => trainer.markers ?? [])]);
	// A tracker belongs to a save only if the folder that it names does, as with DeepSpeed under the Trainer.
	const tracked = new Map(fileNames.filter(name => isTrackerName(name)).map(name => {
		const candidates = readTracker(join(directory, name));
		return [name, candidates.find(candidate => names.includes(candidate))];
	}));

	const roleOfFile = (name: string): FileRole => format.roles.get(name)
		?? roleBy(trainerFiles, name)
		?? model.roles.get(name)
		?? (tracked.get(name) === undefined ? undefined : 'trainer-state')
		?? (receipts.has(name) ? 'receipt' : 'stranger');

	const filesOfFolder = (folder: Child): InventoryFile[] => {
		const {name, path} = folder;
		const moduleRole = model.folders.get(name);
		const facts = {name, inFolder: namesIn(path), inSave: names, hasOwnWeights: format.roles.size > 0};
		const isModel = (): boolean => trainers.some(trainer => trainer.isModelFolder?.(facts));
		const isTracked = [...tracked.values()].includes(name);
		const tensorRole = moduleRole ?? roleBy(rulesFor('folders'), name) ?? (isTracked || isModel() ? 'weights' : undefined);
		if (tensorRole === undefined || depth === deepestFolder) {
			const nestedRules: FileRule[] = [...format.nestedFiles, [/^additional_chat_templates\/[^/]+\.jinja$/, 'tokenizer']];
			return everyFile(folder, roleBy(rulesFor('opaqueFolders'), name) ?? 'stranger')
				.map(file => ({...file, role: format.roles.get(file.name) ?? roleBy(nestedRules, file.name) ?? file.role}));
		}

		const takesFolderRole = ({role}: InventoryFile): boolean => moduleRole ? role !== 'stranger' : role === 'weights';
		const files = assignRoles(path, trainers, depth + 1);
		return below(name, files.map(file => takesFolderRole(file) ? {...file, role: tensorRole} : file));
	};

	const files = children.flatMap(child =>
		isFolder(child) ? filesOfFolder(child) : inventoryFile(child, roleOfFile(child.name), markers.has(child.name)));
	return fileNames.includes(carriedRecordName) ? withCarried(directory, files) : files;
}

function withCarried(directory: string, files: InventoryFile[]): InventoryFile[] {
	const sizes = readCarriedSizes(directory);
	const wasCarried = ({name, role, size}: InventoryFile): boolean => role === 'stranger' && sizes.get(name) === size;
	return files.map(file => wasCarried(file) ? {...file, role: 'carried'} : file);
}
