// Signs that a save is still being copied, or that its copy was interrupted. Such a save may well pass every checksum.
import {listSome} from '../text/format.js';
import {withByteSource} from '../storage/byte-source.js';
import {basename, dirname} from '../storage/location.js';
import {type Inventory, type InventoryFile, isTrainingState} from './inventory.js';

/** Each sign as a clause, such as `it lacks optimizer.pt, which the run's other saves have`. */
export function signsOfPartialCopy(save: Inventory, siblings: Inventory[]): string[] {
	const others = siblings.filter(({path, parts}) => path !== save.path && parts.length > 0);
	const temporary = copierFiles(save.files.map(({name}) => name));
	const missing = partsThatOthersHave(save, others);
	const holes = save.files.filter(file => isMostlyHole(file) && !isHoleInAll(file, others)).map(({name}) => name);

	const signs: string[] = [];
	if (temporary.length > 0) {
		signs.push(`it holds ${listSome(temporary, 2)}, which an unfinished copy leaves`);
	}

	if (missing.length > 0) {
		signs.push(`it lacks ${listSome(missing, 3)}, which the run's other saves have`);
	}

	if (holes.length > 0) {
		signs.push(`most of ${listSome(holes, 2)} was never written`);
	}

	return signs;
}

const dataExtension = String.raw`\.(?:pt|pth|bin|pkl|ckpt|safetensors|distcp|json|metadata)`;
const copierPatterns = [
	// The names of rsync, then of rclone and the AWS CLI, then of gsutil, AzCopy, and download managers.
	new RegExp(String.raw`^\..*${dataExtension}\.[A-Za-z\d]{6}$`),
	new RegExp(String.raw`\.partial$|${dataExtension}\.[A-Fa-f\d]{8}$`),
	/_\.gstmp$|^\.azDownload-|\.(?:part|filepart|crdownload|aria2|incomplete)$/,
	new RegExp(String.raw`${dataExtension}\.te?mp$`),
];

/** The temporary files of a copying tool among a save's relative names. */
export function copierFiles(names: string[]): string[] {
	const isInPartialDirectory = (name: string): boolean => /(?:^|\/)(?:\.rsync-partial|\.~tmp~)\//.test(name);
	return names.filter(name => isInPartialDirectory(name) || copierPatterns.some(pattern => pattern.test(basename(name))));
}

/** A part is a role in a folder, so that saves with other step numbers or other counts of shards compare as equal. */
function partsOf({files}: Inventory): Map<string, string> {
	const needed = files.filter(({role}) => role === 'weights' || isTrainingState(role));
	return new Map(needed.map(({name, role}) => [`${dirname(name).replaceAll(/\d+/g, '#')} ${role}`, name]));
}

function partsThatOthersHave(save: Inventory, others: Inventory[]): string[] {
	const own = partsOf(save);
	const [first, ...rest] = others.map(other => partsOf(other));
	const common = [...first ?? []].filter(([part]) => rest.every(parts => parts.has(part)));
	return common.filter(([part]) => !own.has(part)).map(([, name]) => name);
}

// Below this, a filesystem may keep the data in the inode, and allocate nothing.
const smallestHole = 16_384;
const samples = 32;
const sampleBytes = 256;

/** Whether less than half of a file has space on the disk. That is a hole, or else the filesystem compresses it. */
export function isSparse({size, allocatedBytes}: {size: number; allocatedBytes: number | undefined}): boolean {
	return size >= smallestHole && allocatedBytes !== undefined && allocatedBytes < size / 2;
}

/** A hole reads as zeros, and a compressed file does not. */
export function isMostlyHole(file: Pick<InventoryFile, 'path' | 'size' | 'allocatedBytes' | 'role'>): boolean {
	if (!isSparse(file) || (file.role !== 'weights' && file.role !== 'optimizer')) {
		return false;
	}

	const stride = Math.floor(file.size / samples);
	const blocks = withByteSource({path: file.path, size: file.size}, source =>
		Array.from({length: samples}, (_, index) => source.read(index * stride, sampleBytes)));
	return blocks.filter(block => block.every(byte => byte === 0)).length > samples / 2;
}

// A compressing filesystem also stores real zeros as a hole, but then it does so in every save.
function isHoleInAll({name}: InventoryFile, others: Inventory[]): boolean {
	return others.length > 0 && others.every(({files}) => files.some(file => file.name === name && isMostlyHole(file)));
}
