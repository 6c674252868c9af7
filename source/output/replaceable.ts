// What --overwrite may delete: one checkpoint or export in which every file has a role, and nothing else.
import {describeFile, listDirectory, readFile} from '../storage/files.js';
import {basename, dirname} from '../storage/location.js';
import {listSome} from '../core/text.js';
import {type InventoryFile, strangersOf, takeInventory} from '../saves/inventory.js';
import {locateCheckpoint} from '../saves/open.js';

const largestComparedFile = 64 * (2 ** 20);
const namesShown = 5;

/** Why a directory with something in it may not be replaced, if so. `inputs` are the files that the job reads. */
export function whyNotReplaceable(directory: string, inputs: string[]): string | undefined {
	const names = listDirectory(directory);
	// Asked first, since the inventory would walk the whole of a directory that may be somebody's home.
	const format = locateCheckpoint(directory)?.format;
	if (format === undefined || format === 'forge') {
		return format ? 'it is a forge repository' : `it holds ${listSome(names, namesShown)}`;
	}

	const inventory = takeInventory(directory)!;
	if (inventory.parts.length === 0) {
		return 'its checkpoint lies elsewhere';
	}

	const occupied = new Set(inventory.files.map(({name}) => name.split('/')[0]));
	const ownCards = inventory.files.filter(file => isHandWrittenCard(file));
	const strangers = [
		...[...strangersOf(inventory), ...ownCards].filter(file => !isCopyOfInput(file, inputs)).map(({name}) => name),
		...names.filter(name => !occupied.has(name)).map(emptyFolder => `${emptyFolder}/`),
	];
	return strangers.length > 0 ? `it also holds ${listSome(strangers, namesShown)}` : undefined;
}

/** Why a file may not be replaced by an output that is one file, if so. */
export function whyFileNotReplaceable(file: string): string | undefined {
	const located = locateCheckpoint(file);
	if (located === undefined) {
		return 'it is in no format that ckptop reads';
	}

	return located.path === file && located.format !== 'forge' ? undefined : `it is a part of ${dirname(file)}`;
}

// PEFT ends its model card with its version, and sentence-transformers with a comment.
const generatedCard = /^---\r?\n[^]*(?:\n- PEFT \S+|\n-->)$/;

function isHandWrittenCard({name, path, role}: InventoryFile): boolean {
	return basename(name) === 'README.md' && role === 'module' && !generatedCard.test(readFile(path).toString().trim());
}

/**
Exports of ckptop 0.1 do not list the files that they carried over from their input. Such a file is known by being the
same, byte for byte, as one that this job reads, so deleting it loses nothing.
*/
function isCopyOfInput({name, path, size, isLink}: InventoryFile, inputs: string[]): boolean {
	const isComparable = !isLink && size <= largestComparedFile;
	const candidates = isComparable ? inputs.filter(input => basename(input) === basename(name)) : [];
	return describeFile(path) !== undefined
		&& candidates.some(input => describeFile(input)?.size === size && readFile(input).equals(readFile(path)));
}
